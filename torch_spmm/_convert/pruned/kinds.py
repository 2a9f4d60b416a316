"""The classes of dense layer that have a sparse stand-in, and the way there and back."""

import importlib
import sys
import weakref
from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.utils import parametrize

from ..._prepared.weight import PackedWeight
from ..._stored import user_attributes
from ..._tensors import setting_up
from ...nn import SparseLinear
from ...nn._stand_ins import SparseConv1D, SparseConv2d
from . import masks

# The module and name of each one's dense class. Transformers may not be there.
STAND_INS: dict[type[SparseLinear], tuple[str, str]] = {
    SparseLinear: ("torch.nn", "Linear"),
    SparseConv1D: ("transformers.pytorch_utils", "Conv1D"),
    SparseConv2d: ("torch.nn", "Conv2d"),
}
_TENSORS = ("weight", "bias")
_OURS = ("activation", "_origin", "_unpacked", "_is_channels_last", "_were_frozen")
_ACTIVATIONS = {"relu": torch.nn.ReLU, "gelu": torch.nn.GELU}
_STATE_HOOKS = (
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)


def _dense_class(stand_in: type[SparseLinear]) -> type[Module]:
    module, name = STAND_INS[stand_in]
    found: type[Module] = getattr(importlib.import_module(module), name)
    return found


def stand_in_for(layer: Module) -> type[SparseLinear] | None:
    """For a layer of one of the dense classes, or of a subclass."""
    loaded = (each for each, (module, _) in STAND_INS.items() if module in sys.modules)
    return next((each for each in loaded if isinstance(layer, _dense_class(each))), None)


def difference(layer: Module) -> str | None:
    """Why the stand-in of its class might not do what this layer does."""
    stand_in, kind = stand_in_for(layer), parametrize.type_before_parametrizations(layer)
    assert stand_in is not None
    if kind is not (dense := _dense_class(stand_in)):
        return f"it is a {kind.__name__} that may do more than {dense.__name__}"
    if isinstance(layer, torch.nn.Conv2d):
        is_padded = not isinstance(layer.padding, str) and any(layer.padding)
        if tuple(layer.kernel_size) != (1, 1) or layer.groups != 1 or is_padded:
            return "it is not a 1x1 convolution in one group and with no padding"
    if "forward" in vars(layer):
        return "its forward was replaced, as by a device map over several devices"
    if masks.has_other_parametrizations(layer):
        return "it has a parametrization that is not a pruning mask"
    if any(getattr(layer, name) for name in _STATE_HOOKS):
        return "it has hooks on its state dict"
    if layer._modules.keys() - {"parametrizations"}:
        return "it has submodules"
    taken = [name for name in ("activation", "format", "matrix", "options") if hasattr(layer, name)]
    return f"it has an attribute '{taken[0]}', as the sparse layer does" if taken else None


def _hand_over(old: Module, new: Module, without: Collection[str]) -> None:
    """The old layer's mode, attributes and hooks, and any further tensors."""
    user_attributes.restore(new, user_attributes.of(old, without))
    new.training = old.training


def sparse_twin(dense: Module, weight: PackedWeight, bias: Tensor | None) -> SparseLinear:
    """The stand-in for a layer that has no `difference`, and no forward hooks but pruning's."""
    stand_in = stand_in_for(dense)
    assert stand_in is not None
    layer = stand_in._sharing(weight, bias)
    of_masks = (key for name in _TENSORS for key in masks.masked(dense).get(name, []))
    sizes = "in_features", "out_features"
    _hand_over(
        dense, layer, (*_TENSORS, *of_masks, *sizes, "parametrizations", "_forward_pre_hooks")
    )
    stored = {name: each for name in _TENSORS if (each := masks.stored(dense, name)) is not None}
    layer._were_frozen = tuple(name for name, each in stored.items() if not each.requires_grad)
    if isinstance(layer, SparseConv2d):
        layer._is_channels_last = is_channels_last(dense)
    return layer


def is_channels_last(layer: Module) -> bool:
    """Of a convolution. Its 1x1 filters count as contiguous either way, so the strides tell."""
    weight = masks.stored(layer, "weight")
    return weight is not None and weight.layout == torch.strided and weight.stride(-1) > 1


class Restorer:
    """Makes the dense layers of one model, where those that shared a tensor go on sharing it."""

    def __init__(self) -> None:
        self._made: dict[int, Parameter] = {}  # by id, as the packed weights are to be freed

    def __call__(self, layer: SparseLinear) -> Module:
        kind = _dense_class(type(layer))
        dense = kind.__new__(kind)
        Module.__init__(dense)
        sizes = () if kind is torch.nn.Linear else ("in_features", "out_features")
        _hand_over(layer, dense, (*_TENSORS, *_OURS, *sizes))
        for hook in dense._load_state_dict_pre_hooks.values():
            if getattr(hook, "with_module", False):
                hook.module = weakref.ref(dense)  # type: ignore[attr-defined]
        for name in _TENSORS:
            if name in layer._parameters:
                dense.register_parameter(name, self._parameter(layer, name))
            else:  # a pruning hook sets it
                setattr(dense, name, getattr(layer, name))
        if layer.activation is None:
            return dense
        return torch.nn.Sequential(dense, _ACTIVATIONS[layer.activation]()).train(layer.training)

    def _parameter(self, layer: SparseLinear, name: str) -> Parameter | None:
        old = layer._parameters[name]
        if old is None or (name == "weight" and not isinstance(old, PackedWeight)):
            return old
        needs_grad = name not in layer._were_frozen
        if name == "bias":
            old.requires_grad = needs_grad
            return old
        if id(old) not in self._made:
            is_last = getattr(layer, "_is_channels_last", False)
            order = torch.channels_last if is_last else torch.contiguous_format
            with setting_up():
                self._made[id(old)] = Parameter(old.clone(memory_format=order), needs_grad)
        return self._made[id(old)]
