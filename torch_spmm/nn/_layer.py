"""What the layers share: a prepared matrix, a bias and an activation."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from .._csr_arrays import check_tensor
from .._origin import Origin, origin_of, tied
from .._prepared import PreparedMatrix
from .._stored import state_dicts
from .._tensors import describe, setting_up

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


class MatrixLayer(torch.nn.Module):
    bias: Tensor | None
    _origin: Origin | None = None  # of the bias

    def __init__(
        self,
        matrix: PreparedMatrix,
        bias: Tensor | None,
        activation: str | None,
        bias_size: int | None = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        self.matrix = matrix
        self.activation = checked_activation(name, activation)
        self.register_buffer("bias", checked_bias(name, bias, matrix.values, bias_size))
        self._origin = origin_of(bias)

    def _tied_bias(self) -> Tensor | None:
        bias = self.bias
        return bias if self._origin is None or bias is None else tied(bias, self._origin)

    def refresh(self) -> None:
        """Packs the matrix again. A write straight into its buffers needs this."""
        self.matrix.refresh()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "MatrixLayer":
        with setting_up():
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _check_state(self, state: Mapping[str, object], prefix: str, assigns: bool) -> None:
        known = {*self._parameters, *self._buffers, *self._modules}
        known -= {"bias"} if self.bias is None else set()
        names = {key.removeprefix(prefix).split(".")[0] for key in state if key.startswith(prefix)}
        if extra := sorted(names - known - {"_extra_state"}):
            raise RuntimeError(
                f"torch_spmm: expected only {sorted(known)} under the checkpoint's '{prefix}', "
                f"but got {extra}. Load dense weights before converting a model."
            )
        if not names & {"matrix", "bias"}:
            return
        values = state_dicts.checked_arrays(state, prefix + "matrix.", self.matrix.shape).values
        if self.bias is None:
            return
        key = prefix + "bias"
        bias = state_dicts.fetch(state, key)
        is_right = bias.shape == self.bias.shape and bias.is_floating_point()
        expected = f"{len(self.bias)} floating-point numbers"
        state_dicts.require(is_right, key, expected, describe(bias))
        wanted, found = (f"{each.dtype} on {each.device}" for each in (values, bias))
        state_dicts.require(not assigns or found == wanted, key, wanted, found)

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, object],
        prefix: str,
        local_metadata: Mapping[str, object],
        *rest: Any,  # noqa: ANN401
    ) -> None:
        """Checks all of the layer's part first, so that a damaged one changes nothing."""
        self._check_state(state_dict, prefix, bool(local_metadata.get("assign_to_params_buffers")))
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest)
