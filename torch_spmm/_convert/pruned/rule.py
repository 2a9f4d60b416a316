"""The walker's rule for pruned layers: which to leave, and what to put in the place of the rest."""

import gc
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.utils import parametrize
from torch.sparse import SparseSemiStructuredTensor

from ..._csr_arrays import is_sparse
from ..._prepared import Options, plan
from ..._prepared.storage import Storage
from ..._prepared.weight import PackedWeight, as_matrix, source_of
from ..._tensors import DTYPES, setting_up
from ...nn import SparseLinear
from ...nn._layer import current, has_hooks
from ...nn._stand_ins import SparseConv2d
from ..walker import Decision, Survey
from . import gain, kinds, masks, memory

_MOST_GARBAGE = 1 << 28  # bytes
_FEW_ROWS = 32  # past them, PyTorch's 2:4 product is faster than the dense one that we judge by


def _obstacle(layer: Module, stand_in: type[SparseLinear], survey: Survey) -> str | None:
    if kinds.stand_in_for(layer) is not stand_in:
        return f"its weight is tied to a module of another kind, {type(layer).__name__}"
    if survey.is_read_by_parent(layer):
        return "its parent reads the weight without calling the layer"
    if (difference := kinds.difference(layer)) is not None:
        return difference
    if has_hooks(layer) or not masks.masked(layer).keys() <= {"weight", "bias"}:
        return "it has forward hooks"
    weight = masks.stored(layer, "weight")
    if weight is None:
        return "its weight is not a parameter"
    if weight.is_meta or weight.numel() == 0:
        return "it has no weights"
    is_plain = type(weight) in (torch.nn.Parameter, Tensor)
    if not is_plain and not isinstance(weight, SparseSemiStructuredTensor):
        return f"its weight is a {type(weight).__name__}"
    if weight.dtype not in DTYPES:
        return f"its weight is of {weight.dtype}"
    if weight.device.type not in ("cpu", "cuda"):
        return f"its weight is on {weight.device}"
    is_bias_tied = len(survey.owners(masks.stored(layer, "bias"))) > 1
    return "its bias is tied to another module" if is_bias_tied else None


class Rule:
    """Decides once for all the layers that share a weight, which go on sharing one."""

    def __init__(self, batch: int | None, allow_dense: bool) -> None:
        self._batch, self._allow_dense = batch, allow_dense
        self._decided: dict[Module, Decision] = {}
        self._garbage = 0

    def __call__(self, layer: Module, survey: Survey) -> Decision | None:
        if isinstance(layer, SparseLinear):
            return Decision("it was sparse already", lambda: layer)
        if (stand_in := kinds.stand_in_for(layer)) is None:
            return None
        if layer not in self._decided:
            self._collect_garbage(layer)
            tied = survey.owners(masks.stored(layer, "weight")) or [layer]
            obstacles = filter(None, (_obstacle(each, stand_in, survey) for each in tied))
            with setting_up():
                obstacle = next(obstacles, None)
                weight, reason = (None, obstacle) if obstacle else self._packed(tied, stand_in)
                for each in tied:
                    if each is layer or kinds.stand_in_for(each) is not None:
                        self._decided[each] = _decision(each, weight, reason)
        return self._decided.pop(layer)

    def _collect_garbage(self, layer: Module) -> None:
        """A parametrized layer refers to itself, so only the collector frees it."""
        if self._garbage > _MOST_GARBAGE:
            gc.collect()
            self._garbage = 0
        self._garbage += memory.of_model(layer) if parametrize.is_parametrized(layer) else 0

    def _packed(
        self, tied: Sequence[Module], stand_in: type[SparseLinear]
    ) -> tuple[PackedWeight | None, str]:
        """The new weight, if the layers gain by it; and the reason to report."""
        weight, *others = (current(layer, "weight") for layer in tied)
        assert weight is not None
        if not all(each is not None and (each is weight or each.equal(weight)) for each in others):
            return None, "it shares its weight with a layer that is pruned differently"
        before, dense_bytes = memory.of_tensor(weight), weight.numel() * weight.element_size()
        if isinstance(weight, SparseSemiStructuredTensor):
            if (self._batch or 0) > _FEW_ROWS:
                return None, "at that batch, PyTorch's own 2:4 product is as fast"
            weight = weight.to_dense()
        is_convolution = stand_in is SparseConv2d
        use = gain.Use(self._batch, is_convolution, kinds.is_channels_last(tied[0]))
        options = Options(True, self._allow_dense, use.usual_rows, is_weight=True)
        matrix = as_matrix(weight.detach(), stand_in._pose)
        source = source_of(matrix if is_sparse(matrix) else matrix.contiguous(), options)
        density = source.nnz / weight.numel()
        # PyTorch's sparse layouts always lose to ours, even where that is the dense one.
        is_hopeless = density > gain.MOST_MEMORY and not is_sparse(weight)
        layouts = ("dense",) if is_hopeless else plan.choose(source)
        if layouts == ("dense",) and not is_sparse(weight):
            return None, f"with {density:.1%} kept, the dense layer is the best"
        packed = PackedWeight.parameter(Storage(*plan.pack(source, layouts)), pose=stand_in._pose)
        speeds, after = gain.speeds(packed._storage, use), memory.of_tensor(packed)
        verdict = gain.verdict(speeds, after / dense_bytes, use)
        if is_sparse(weight):
            verdict = "faster than a sparse tensor" + " and smaller" * (after < before)
        elif verdict is not None and after >= before:  # of a semi-structured weight
            verdict = "faster" if "faster" in verdict else None
        times = ", ".join(f"{speed:.1f}x at {name}" for name, speed in speeds.items())
        figures = f"{memory.change(before, after)}; expected speed {times}"
        if verdict is None:
            return None, f"with {density:.1%} kept, it would gain too little: {figures}"
        return packed, f"{density:.1%} kept, {verdict}: {figures}"


def _decision(layer: Module, weight: PackedWeight | None, reason: str) -> Decision:
    if weight is None:
        return Decision(reason)
    twin = kinds.sparse_twin(layer, weight, current(layer, "bias"))
    return Decision(reason, lambda: twin)
