"""Converts a model's pruned linear layers."""

from collections.abc import Sequence
from functools import partial

import torch
from torch.nn import Module

from .._inspect import explain
from ..nn import SparseLinear
from ..nn._layer import current, has_hooks
from .walker import Decision, Report, Survey, check_model, convert

_BATCHES = (1, 16, 256, 4096)


def _obstacle(linear: Module, survey: Survey) -> str | None:
    if not isinstance(linear, torch.nn.Linear):
        return "its weight is tied to a module that is not a linear layer"
    if survey.is_read_by_parent(linear):
        return "its parent reads the weight without calling the layer"
    if type(linear) is not torch.nn.Linear or "forward" in vars(linear):
        return f"it is a {type(linear).__name__} that may do more than nn.Linear"
    if has_hooks(linear):
        return "it has forward hooks"
    if linear.weight.is_meta or linear.weight.numel() == 0:
        return "it has no weights"
    return "its bias is tied to another module" if len(survey.owners(linear.bias)) > 1 else None


def _gaining_batches(layer: SparseLinear, batches: Sequence[int]) -> list[int]:
    def gains(batch: int) -> bool:
        x = layer.matrix.values.new_empty(batch, layer.in_features)
        return explain(layer, x).kernel not in ("dense", "split")

    return [batch for batch in batches if gains(batch)]


class _Rule:
    """Decides once for all the layers that share a weight, which go on sharing one matrix."""

    def __init__(self, batches: Sequence[int], allow_dense: bool) -> None:
        self._batches, self._allow_dense = batches, allow_dense
        self._decided: dict[Module, Decision] = {}

    def __call__(self, layer: Module, survey: Survey) -> Decision | None:
        if not isinstance(layer, torch.nn.Linear):
            return None
        if layer not in self._decided:
            stored = layer._parameters.get("weight_orig", layer._parameters.get("weight"))
            tied = survey.owners(stored) or [layer]
            obstacle = next(filter(None, (_obstacle(each, survey) for each in tied)), None)
            layers, reason = ([], obstacle) if obstacle else self._converted(tied)
            self._decided |= dict.fromkeys(tied, Decision(reason))
            for old, new in zip(tied, layers, strict=False):
                self._decided[old] = Decision(reason, partial(new.train, old.training))
        return self._decided[layer]

    @torch.no_grad()
    def _converted(self, tied: Sequence[Module]) -> tuple[list[SparseLinear], str]:
        """A new layer for each of the tied ones, or none at all; and the reason to report."""
        weight, *others = (current(linear, "weight") for linear in tied)
        assert weight is not None
        if not all(other is not None and torch.equal(other, weight) for other in others):
            return [], "it shares its weight with a layer that is pruned differently"
        density = int(weight.count_nonzero()) / weight.numel()
        trial = SparseLinear(weight, current(tied[0], "bias")) if density <= 0.5 else None
        gaining = _gaining_batches(trial, self._batches) if trial else []
        if trial is None or not gaining:
            return [], f"with {density:.1%} kept, the dense product is as fast"
        matrix = (trial if self._allow_dense else SparseLinear(weight, allow_dense=False)).matrix
        layers = [SparseLinear(matrix, current(linear, "bias")) for linear in tied]
        return (
            layers,
            f"{density:.1%} kept, expected to gain at batch {', '.join(map(str, gaining))}",
        )


def sparsify(
    model: torch.nn.Module,
    *,
    batch: int | None = None,
    allow_dense: bool = True,
    report: Report = print,
) -> torch.nn.Module:
    """Replaces, in place, each ``nn.Linear`` that would gain by ``nn.SparseLinear``.

    The gain is judged for the layer's present device and dtype, and for ``batch`` rows of input
    (tokens, in a transformer), or else for any of 1, 16, 256 and 4096. ``report`` gets a line for
    each layer that holds real work, with the reason, and one with the share left. Tied layers
    share one matrix; a layer that is tied to anything else stays as it is.
    Returns the model.
    """
    if batch is not None and batch < 1:
        raise ValueError(f"torch_spmm.sparsify: expected a positive batch, but got {batch}")
    check_model("torch_spmm.sparsify", model)
    return convert(model, [_Rule(_BATCHES if batch is None else (batch,), allow_dense)], report)
