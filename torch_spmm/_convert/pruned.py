"""Converts a model's pruned linear layers."""

import copy
from collections.abc import Sequence
from functools import partial

import torch
from torch.nn import Module

from .._card import card_of
from .._csr_arrays import is_sparse
from .._prepared import plan
from .._prepared.source import row_ranges
from .._prepared.storage import Storage
from .._tensors import DTYPES
from ..nn import SparseLinear
from ..nn._layer import checked_bias, current, has_hooks
from .walker import Decision, Report, Survey, check_model, convert

_BATCHES = (1, 16, 256, 4096)
_LEAST_GAIN = 1.1  # the cost models are no more precise
_MOST_MEMORY = 0.85  # of the dense layer's; past it, any gain is not from the zeros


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
    if type(linear.weight) not in (torch.nn.Parameter, torch.Tensor):
        return f"its weight is a {type(linear.weight).__name__}"
    if linear.weight.dtype not in DTYPES:
        return f"its weight is of {linear.weight.dtype}"
    return "its bias is tied to another module" if len(survey.owners(linear.bias)) > 1 else None


def _count_kept(weight: torch.Tensor) -> int:
    """In slabs, as counting takes eight bytes for each element on a GPU."""
    ranges = row_ranges((weight.shape[0], weight.shape[1]))
    return int(sum(weight[first : first + rows].count_nonzero() for first, rows in ranges))


def _expected(storage: Storage, batches: Sequence[int]) -> tuple[dict[int, float], float]:
    """By batch, the speed over that of `nn.Linear`; and the share of its memory."""
    form, dtype, card = storage.form, storage.values.dtype, card_of(storage.values)
    dense = plan.form_of(form.shape, form.options, form.nnz, {"dense": {}})
    without_our_kernels, speeds = card._replace(generation=0), {}
    for batch in batches:
        time, size = plan.cost(form, dtype, card, batch)
        dense_time, dense_size = plan.cost(dense, dtype, without_our_kernels, batch)
        speeds[batch] = dense_time / time
    return speeds, size / dense_size


class _Rule:
    """Decides once for all the layers that share a weight, which go on sharing one."""

    def __init__(self, batch: int | None, allow_dense: bool) -> None:
        self._batch, self._allow_dense = batch, allow_dense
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
        if not all(
            other is not None and (other is weight or other.equal(weight)) for other in others
        ):
            return [], "it shares its weight with a layer that is pruned differently"
        kept = weight._nnz() if is_sparse(weight) else _count_kept(weight)
        density, biases = kept / weight.numel(), [current(linear, "bias") for linear in tied]
        as_fast = f"with {density:.1%} kept, the dense product is as fast"
        if density > 0.5:
            return [], as_fast
        layer = SparseLinear(weight, allow_dense=self._allow_dense, batch=self._batch)
        storage = layer.weight._storage  # type: ignore[attr-defined]
        speeds, share = _expected(storage, _BATCHES if self._batch is None else (self._batch,))
        if max(speeds.values()) < _LEAST_GAIN or share > _MOST_MEMORY:
            return [], as_fast
        layers = [copy.deepcopy(layer, {id(layer.weight): layer.weight}) for _ in tied]
        for each, bias in zip(layers, biases, strict=True):
            each.bias = checked_bias("sparsify", bias, weight, len(weight))
        times = ", ".join(f"{speed:.1f}x at batch {each}" for each, speed in speeds.items())
        return layers, f"{density:.1%} kept in {share:.2f} of the memory; expected speed {times}"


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
    share one weight; a layer that is tied to anything else stays as it is.
    Returns the model.
    """
    if batch is not None and batch < 1:
        raise ValueError(f"torch_spmm.sparsify: expected a positive batch, but got {batch}")
    check_model("torch_spmm.sparsify", model)
    return convert(model, [_Rule(batch, allow_dense)], report)
