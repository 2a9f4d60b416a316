"""Converts a model's pruned linear layers."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import torch

from ._inspect import explain
from .nn import SparseLinear
from .nn._layer import current, has_hooks

_BATCHES = (1, 16, 256, 4096)


def _stored_weight(module: torch.nn.Module) -> int:
    return id(module._parameters.get("weight_orig", module._parameters.get("weight")))


def _obstacle(linear: torch.nn.Linear, parents: Sequence[torch.nn.Module]) -> str | None:
    if any(isinstance(each, torch.nn.TransformerEncoderLayer) for each in parents):
        return "its parent reads the weight without calling the layer"
    if type(linear) is not torch.nn.Linear or "forward" in vars(linear):
        return f"it is a {type(linear).__name__} that may do more than nn.Linear"
    if has_hooks(linear):
        return "it has forward hooks"
    if linear.weight.is_meta or linear.weight.numel() == 0:
        return "it has no weights"
    return None


def _gaining_batches(layer: SparseLinear, batches: Sequence[int]) -> list[int]:
    def gains(batch: int) -> bool:
        x = layer.matrix.values.new_empty(batch, layer.in_features)
        return explain(layer, x).kernel not in ("dense", "split")

    return [batch for batch in batches if gains(batch)]


def _convert(
    tied: Sequence[torch.nn.Linear], batches: Sequence[int], allow_dense: bool
) -> tuple[list[SparseLinear], str]:
    """Layers that share one matrix, or none; and what to report."""
    weight, *others = (current(linear, "weight") for linear in tied)
    assert weight is not None
    if not all(other is not None and torch.equal(other, weight) for other in others):
        return [], "left: it shares its weight with a layer that is pruned differently"
    density = int(weight.count_nonzero()) / weight.numel()
    first = SparseLinear.from_dense(tied[0]) if density <= 0.5 else None
    gaining = _gaining_batches(first, batches) if first else []
    if first is None or not gaining:
        return [], f"left: with {density:.1%} kept, the dense product is as fast"
    if not allow_dense:
        first = SparseLinear.from_dense(tied[0], allow_dense=False)
    with torch.no_grad():
        rest = [SparseLinear(first.matrix, current(e, "bias")).train(e.training) for e in tied[1:]]
    sizes = ", ".join(map(str, gaining))
    return [first, *rest], f"converted: {density:.1%} kept, expected to gain at batch {sizes}"


def sparsify(
    model: torch.nn.Module,
    *,
    batch: int | None = None,
    allow_dense: bool = True,
    report: Callable[[str], object] | None = print,
) -> torch.nn.Module:
    """Replaces, in place, each ``nn.Linear`` that would gain by ``nn.SparseLinear``.

    The gain is judged for the layer's present device and dtype, and for ``batch`` rows of input
    (tokens, in a transformer), or else for any of 1, 16, 256 and 4096. ``report`` gets a line for
    each linear layer, which says what was done and why. Tied layers share one matrix; a layer that
    is tied to anything else stays as it is. Returns the model.
    """
    if batch is not None and batch < 1:
        raise ValueError(f"torch_spmm.sparsify: expected a positive batch, but got {batch}")
    holder = torch.nn.ModuleDict({"model": model})  # so that the model itself can be replaced
    places = defaultdict(list)
    for parent in holder.modules():
        for name, child in parent._modules.items():
            places[child].append((parent, name))
    owners = defaultdict(list)
    for module in model.modules():
        for parameter in module.parameters(recurse=False):
            owners[id(parameter)].append(module)

    outcomes: dict[torch.nn.Module, str] = {}
    replacements: dict[torch.nn.Module, SparseLinear] = {}
    linears = {
        name: each for name, each in model.named_modules() if isinstance(each, torch.nn.Linear)
    }
    for linear in linears.values():
        if linear in outcomes:
            continue
        sharing = owners[_stored_weight(linear)] or [linear]
        tied = [each for each in sharing if isinstance(each, torch.nn.Linear)]
        obstacles = [_obstacle(each, [parent for parent, _ in places[each]]) for each in tied]
        if len(tied) < len(sharing):
            obstacles.append("its weight is tied to a module that is not a linear layer")
        if any(each.bias is not None and len(owners[id(each.bias)]) > 1 for each in tied):
            obstacles.append("its bias is tied to another module")
        obstacle = next(filter(None, obstacles), None)
        batches = _BATCHES if batch is None else (batch,)
        layers, outcome = (
            ([], f"left: {obstacle}") if obstacle else _convert(tied, batches, allow_dense)
        )
        outcomes.update(dict.fromkeys(tied, outcome))
        replacements.update(zip(tied, layers, strict=False))

    for old, new in replacements.items():  # only now, so that an error leaves the model whole
        for parent, name in places[old]:
            setattr(parent, name, new)
    if report is not None:
        for name, linear in linears.items():
            report(f"{name or 'model'}: {outcomes[linear]}")
    return holder["model"]
