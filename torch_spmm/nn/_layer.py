"""What the layers share: a prepared matrix, a bias and an activation."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .. import _checkpoint
from .._layouts import check_tensor
from .._prepared import PreparedMatrix, setting_up

_ACTIVATIONS = (None, "relu", "gelu")


class MatrixLayer(torch.nn.Module):
    bias: Tensor | None

    def __init__(self, matrix: PreparedMatrix, bias: Tensor | None, activation: str | None) -> None:
        super().__init__()
        name = type(self).__name__
        if activation not in _ACTIVATIONS:
            raise ValueError(
                f"{name}: expected activation in {_ACTIVATIONS}, but got {activation!r}"
            )
        if bias is not None:
            check_tensor(name, "bias", bias)
            if bias.dim() != 1:
                raise RuntimeError(
                    f"{name}: expected bias to be a vector, but got shape {tuple(bias.shape)}"
                )
            with setting_up():
                bias = bias.detach().to(matrix.device, matrix.dtype, copy=True)
        self.matrix = matrix
        self.activation = activation
        self.register_buffer("bias", bias)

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
        values = _checkpoint.checked_arrays(state, prefix + "matrix.", self.matrix.shape).values
        if self.bias is None:
            return
        key = prefix + "bias"
        bias = _checkpoint.fetch(state, key)
        is_right = bias.shape == self.bias.shape and bias.is_floating_point()
        expected = f"{len(self.bias)} floating-point numbers"
        _checkpoint.require(is_right, key, expected, _checkpoint.describe(bias))
        wanted, found = (f"{each.dtype} on {each.device}" for each in (values, bias))
        _checkpoint.require(not assigns or found == wanted, key, wanted, found)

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
