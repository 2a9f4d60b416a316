"""Layers of leaky integrate-and-fire neurons."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _checkpoint
from .._layouts import check_tensor, is_sparse
from .._packing import Options
from .._prepared import PreparedMatrix, checked_csr, setting_up
from ._plain import FORMAT, PlainLayer

_OPTIONS = ("alpha", "offset", "v_reset", "reset", "timing", "inclusive", "counts")


class _Neurons(PlainLayer):
    beta: Tensor
    threshold: Tensor
    bias: Tensor | None

    def __init__(
        self, values: Mapping[str, Tensor | float | None], like: Tensor | None, rule: dict[str, Any]
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if unknown := sorted(rule.keys() - set(_OPTIONS)):
            raise TypeError(f"{name}: expected options among {_OPTIONS}, but got {unknown}")
        torch.ops.spmm.lif(torch.empty(0, device="cpu"), 1.0, 1.0, **rule)  # checks the options
        self.rule = rule
        tensors = [each for each in (like, *values.values()) if isinstance(each, Tensor)]
        device = tensors[0].device if tensors else None
        dtype = torch.promote_types(tensors[0].dtype, torch.float32) if tensors else None
        for key, value in values.items():
            with setting_up():
                tensor = (
                    value if value is None else torch.as_tensor(value, dtype=dtype, device=device)
                )
                self.register_buffer(key, tensor if tensor is None else tensor.detach().clone())
            if tensor is None or tensor.is_meta:
                continue
            is_right = (tensor >= 0) & (tensor <= 1) if key == "beta" else ~tensor.isnan()
            if not is_right.all():
                expected = "from 0 to 1" if key == "beta" else "to be a number"
                raise ValueError(
                    f"{name}: expected {key} {expected}, but got {tensor[~is_right][0]}"
                )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> PlainLayer:
        """Parameters stay as wide as the membranes: in bfloat16 a decay of 0.999 would be 1."""
        wide = self.beta, self.threshold, self.bias

        def moved(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            is_too_narrow = result.element_size() < 4 and any(tensor is each for each in wide)
            return tensor.to(result.device) if is_too_narrow else result

        return super()._apply(moved, recurse)

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value!r}" for key, value in self.rule.items())

    def __getstate__(self) -> dict[str, object]:
        arguments = {**self._own(), **self.rule}
        return {"format": FORMAT, "arguments": arguments, "training": self.training}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _checkpoint.require_format("format", state["format"], FORMAT)
        self._restore(state["arguments"])
        self.training = state["training"]

    def _restore(self, arguments: dict[str, Any]) -> None:
        raise NotImplementedError


class LIF(_Neurons):
    """All steps of ``torch.ops.spmm.lif``: ``spikes, state = layer(x, state=None)``.

    ``beta``, ``threshold`` and ``bias`` are numbers, or tensors that broadcast to a step of ``x``.
    ``rule`` takes the operator's other keyword options.
    """

    __module__ = "torch_spmm.nn"  # pickles name the public path

    def __init__(
        self,
        beta: Tensor | float,
        threshold: Tensor | float = 1.0,
        *,
        bias: Tensor | None = None,
        **rule: float | str | bool,
    ) -> None:
        super().__init__({"beta": beta, "threshold": threshold, "bias": bias}, None, rule)

    def forward(
        self, x: Tensor, state: Sequence[Tensor] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        result: tuple[Tensor, list[Tensor]] = torch.ops.spmm.lif.default(
            x, self.beta, self.threshold, state, bias=self.bias, **self.rule
        )
        return result

    def _restore(self, arguments: dict[str, Any]) -> None:
        LIF.__init__(self, **arguments)


class RecurrentLIF(_Neurons):
    """All steps of ``torch.ops.spmm.recurrent_lif``, called as :class:`LIF` is.

    ``weight[i, j]`` is what a spike of neuron ``i`` adds to the next input of neuron ``j``, so it
    is the transpose of an ``nn.Linear``'s. It is dense or in any sparse layout, and is copied.
    """

    __module__ = "torch_spmm.nn"

    weight: Tensor | None
    matrix: PreparedMatrix | None

    def __init__(
        self,
        weight: Tensor,
        beta: Tensor | float,
        threshold: Tensor | float = 1.0,
        *,
        bias: Tensor | None = None,
        **rule: float | str | bool,
    ) -> None:
        check_tensor("RecurrentLIF", "weight", weight)
        if (
            weight.dim() != 2
            or weight.shape[0] != weight.shape[1]
            or not weight.is_floating_point()
        ):
            raise RuntimeError(
                "RecurrentLIF: expected weight to be a square matrix of floating-point numbers, "
                f"but got {_checkpoint.describe(weight)}"
            )
        super().__init__({"beta": beta, "threshold": threshold, "bias": bias}, weight, rule)
        with setting_up():
            dense = None if is_sparse(weight) else self._arranged("weight", weight.detach())
        self.register_buffer("weight", dense)
        self.matrix = None
        if dense is None:
            arrays = checked_csr("RecurrentLIF", "weight", weight)
            self.matrix = PreparedMatrix(arrays, len(weight), Options(False, False, width=1))

    def forward(
        self, x: Tensor, state: Sequence[Tensor] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        op, weight = torch.ops.spmm.recurrent_lif.default, [self.weight]
        if self.matrix is not None:
            op, weight = torch.ops.spmm.recurrent_lif_arrays.default, [*self.matrix._arrays()]
        result: tuple[Tensor, list[Tensor]] = op(
            x, *weight, self.beta, self.threshold, state, bias=self.bias, **self.rule
        )
        return result

    def _checked_state(
        self, state: Mapping[str, object], prefix: str, assigns: bool
    ) -> dict[str, Tensor]:
        stored = super()._checked_state(state, prefix, assigns=False)
        if stored and self.matrix is not None:
            _checkpoint.checked_arrays(state, prefix + "matrix.", self.matrix.shape)
        return stored

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        if self.matrix is not None:
            state["arguments"]["weight"] = tuple(self.matrix._arrays())
        return state

    def _restore(self, arguments: dict[str, Any]) -> None:
        weight = arguments["weight"]
        if isinstance(weight, tuple):
            crow, col, values = weight
            shape = (len(crow) - 1,) * 2
            weight = torch.sparse_csr_tensor(crow, col, values, shape, check_invariants=False)
        RecurrentLIF.__init__(self, **(arguments | {"weight": weight}))
