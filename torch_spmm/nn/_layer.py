"""What the layers share: reading an `nn.Linear`, a bias and an activation."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from .._csr_arrays import check_tensor
from .._tensors import setting_up

_ACTIVATIONS = (None, "relu", "gelu")


def current(linear: torch.nn.Module, name: str) -> Tensor | None:
    """A parameter as the next forward will see it: where a hook sets it, it is the last's."""
    computed: Tensor
    for hook in linear._forward_pre_hooks.values():
        if isinstance(hook, prune.BasePruningMethod) and hook._tensor_name == name:
            computed = hook.apply_mask(linear)
        elif isinstance(hook, WeightNorm) and hook.name == name:
            computed = hook.compute_weight(linear)
        elif isinstance(hook, SpectralNorm) and hook.name == name:
            computed = hook.compute_weight(linear, do_power_iteration=False)
        else:
            continue
        return computed
    value: Tensor | None = getattr(linear, name)
    return value


class OwnHook:
    """A hook of ours, which does not mind how a layer is called."""


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether it has forward hooks other than pruning's and ours."""
    if not module._forward_pre_hooks:
        return bool(module._forward_hooks)
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    return not all(isinstance(hook, prune.BasePruningMethod | OwnHook) for hook in hooks)


def parameters_of(name: str, linear: torch.nn.Linear) -> tuple[Tensor, Tensor | None]:
    """Detached: a layer that is made from another is independent of it, as a deep copy is."""
    if not isinstance(linear, torch.nn.Linear):
        raise TypeError(
            f"{name}.from_dense: expected an nn.Linear, but got {type(linear).__name__}"
        )
    weight, bias = current(linear, "weight"), current(linear, "bias")
    assert weight is not None
    return weight.detach(), None if bias is None else bias.detach()


def checked_activation(name: str, activation: str | None) -> str | None:
    if activation not in _ACTIVATIONS:
        raise ValueError(f"{name}: expected activation in {_ACTIVATIONS}, but got {activation!r}")
    return activation


def checked_bias(name: str, bias: Tensor | None, like: Tensor, size: int | None) -> Tensor | None:
    """A copy of the bias, with the device and dtype of `like`."""
    if bias is None:
        return None
    check_tensor(name, "bias", bias)
    if bias.dim() != 1:
        raise RuntimeError(
            f"{name}: expected bias to be a vector, but got shape {tuple(bias.shape)}"
        )
    if size not in (None, len(bias)):
        raise RuntimeError(f"{name}: expected a bias of {size} elements, but got {len(bias)}")
    with setting_up():
        return bias.detach().to(like.device, like.dtype, copy=True)


def frozen(value: Any) -> Any:  # noqa: ANN401
    """A plain tensor as a parameter on the same memory, which needs no gradient."""
    if not isinstance(value, Tensor) or isinstance(value, torch.nn.Parameter):
        return value
    return torch.nn.Parameter(value, requires_grad=False)
