"""Layers of leaky integrate-and-fire neurons."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._csr_arrays import CsrArrays, check_tensor, checked_csr, is_sparse
from .._origin import origin_of, tied
from .._prepared import Options, PreparedMatrix
from .._stored import matrices, pickles
from .._stored.state_dicts import State
from .._tensors import describe, setting_up
from ._dense_state import DenseStateLayer

_OPTIONS = ("alpha", "offset", "v_reset", "reset", "timing", "inclusive", "counts")
_DEFAULTS = {each.name: each.default_value for each in torch.ops.spmm.lif.default._schema.arguments}
_EVENTS = Options(False, False, width=1)  # the kernel needs no tasks or blocks


def _check_values(caller: str, name: str, tensor: Tensor) -> None:
    is_right = (tensor >= 0) & (tensor <= 1) if name == "beta" else ~tensor.isnan()
    if not is_right.all():
        expected = "from 0 to 1" if name == "beta" else "to be a number"
        raise ValueError(f"{caller}: expected {name} {expected}, but got {tensor[~is_right][0]}")


class _Neurons(DenseStateLayer):
    _weights: ClassVar[tuple[str, ...]] = ("beta", "threshold", "bias")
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
        self._rule, self._origin = rule, origin_of(like, *values.values())
        tensors = [each for each in (like, *values.values()) if isinstance(each, Tensor)]
        device = tensors[0].device if tensors else None
        dtype = torch.promote_types(tensors[0].dtype, torch.float32) if tensors else None
        for key, value in values.items():
            with setting_up():
                tensor = (
                    value if value is None else torch.as_tensor(value, dtype=dtype, device=device)
                )
                self.register_buffer(key, tensor if tensor is None else tensor.detach().clone())
            if tensor is not None and not tensor.is_meta:
                _check_values(name, key, tensor)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> DenseStateLayer:
        """Parameters stay as wide as the membranes: in bfloat16 a decay of 0.999 would be 1."""
        wide = self.beta, self.threshold, self.bias

        def moved(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            is_too_narrow = result.element_size() < 4 and any(tensor is each for each in wide)
            return tensor.to(result.device) if is_too_narrow else result

        return super()._apply(moved, recurse)

    def _checked_state(self, state: State, prefix: str, assigns: bool) -> dict[str, Tensor]:
        stored = super()._checked_state(state, prefix, assigns)
        for name in stored.keys() & set(_Neurons._weights):
            _check_values(f"torch_spmm: the checkpoint's '{prefix}{name}'", name, stored[name])
        return stored

    def _result_options(self) -> dict[str, object]:
        return {name: self._rule.get(name, _DEFAULTS[name]) for name in _OPTIONS}

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value!r}" for key, value in self._rule.items())

    def __getstate__(self) -> dict[str, object]:
        return pickles.of_neurons(self, self._arguments())

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._restore(pickles.read_neurons(state))
        pickles.finish(self, state)

    def _arguments(self) -> dict[str, object]:
        """The arguments that would construct an equal layer."""
        return {**self._own(), **self._rule}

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
            x, tied(self.beta, self._origin), self.threshold, state, bias=self.bias, **self._rule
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

    _weights = (*_Neurons._weights, "weight")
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
                f"but got {describe(weight)}"
            )
        super().__init__({"beta": beta, "threshold": threshold, "bias": bias}, weight, rule)
        with setting_up():
            dense = None if is_sparse(weight) else self._arranged("weight", weight.detach())
        self.register_buffer("weight", dense)
        self.matrix = None
        if dense is None:
            arrays = checked_csr("RecurrentLIF", "weight", weight)
            self.matrix = PreparedMatrix(arrays, len(weight), _EVENTS)

    def forward(
        self, x: Tensor, state: Sequence[Tensor] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        op, weight = torch.ops.spmm.recurrent_lif.default, [self.weight]
        if self.matrix is not None:
            op, weight = torch.ops.spmm.recurrent_lif_arrays.default, [*self.matrix._arrays()]
        beta = tied(self.beta, self._origin)
        result: tuple[Tensor, list[Tensor]] = op(
            x, *weight, beta, self.threshold, state, bias=self.bias, **self._rule
        )
        return result

    def _checked_state(self, state: State, prefix: str, assigns: bool) -> dict[str, Tensor]:
        stored = super()._checked_state(state, prefix, assigns)
        if self.matrix is not None and matrices.is_stored(state, prefix + "matrix."):
            matrices.checked(state, prefix + "matrix.", self.matrix.shape)
        return stored

    def _arguments(self) -> dict[str, object]:
        sparse = {} if self.matrix is None else {"weight": tuple(self.matrix._arrays())}
        return super()._arguments() | sparse

    def _restore(self, arguments: dict[str, Any]) -> None:
        weight = arguments["weight"]
        if not isinstance(weight, tuple):
            return RecurrentLIF.__init__(self, **arguments)
        arrays = CsrArrays(*weight)
        size = len(arrays.crow) - 1
        if not arrays.values.is_meta:
            torch.ops.spmm._csr_validate(arrays.crow, arrays.col, size, "RecurrentLIF")
        options = {key: value for key, value in arguments.items() if key != "weight"}
        RecurrentLIF.__init__(self, arrays.values.new_empty(0, 0), **options)
        self.weight, self.matrix = None, PreparedMatrix(arrays, size, _EVENTS)
