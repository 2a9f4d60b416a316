"""Layers of leaky integrate-and-fire neurons."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._csr_arrays import CsrArrays, check_tensor, checked_csr, is_sparse
from .._origin import origin_of, tied
from .._prepared import PreparedMatrix
from .._stored import matrices, pickles, state_dicts
from .._stored.state_dicts import State
from .._tensors import describe, keeping_wide, setting_up
from ._dense_state import DenseStateLayer
from ._spike import fired_rows

_ARGUMENTS = torch.ops.spmm.lif.default._schema.arguments
_DEFAULTS = {each.name: each.default_value for each in _ARGUMENTS} | {"delay": 1}
# The operator takes a number or a tensor for each of these, and a layer holds a tensor.
_OPTIONAL = ("bias", *(each.name for each in _ARGUMENTS if str(each.type) == "Optional[Any]"))
_PARAMETERS = ("beta", "threshold", *_OPTIONAL)
_ALWAYS_SAVED = ("alpha", "offset", "v_reset", "reset", "timing", "inclusive", "counts")
_OPTIONS = (*_ALWAYS_SAVED, "events", "readout", "trace")

Option = Tensor | float | str | bool | None


class _Neurons(DenseStateLayer):
    _weights: ClassVar[tuple[str, ...]] = _PARAMETERS
    _options: ClassVar[tuple[str, ...]] = _OPTIONS
    beta: Tensor
    threshold: Tensor
    bias: Tensor | None

    def __init__(self, given: Mapping[str, Any], like: Tensor | None) -> None:
        super().__init__()
        name, known = type(self).__name__, (*_OPTIONAL, *self._options)
        if unknown := sorted(given.keys() - {"beta", "threshold", *known}):
            raise TypeError(f"{name}: expected options among {known}, but got {unknown}")
        self._rule = {k: v for k, v in given.items() if k in self._options and v is not None}
        values = {key: given.get(key) for key in _PARAMETERS}
        self._origin = origin_of(like, *values.values())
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
                torch.ops.spmm._check_neuron_parameter(name, key, tensor)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Those that are None stay last, as `torch.export` miscounts the ones after them."""
        super().register_buffer(name, tensor, persistent)
        for absent in [key for key, each in self._buffers.items() if each is None]:
            self._buffers[absent] = self._buffers.pop(absent)

    def _run(
        self, op: Callable[..., Any], x: Tensor, weight: Sequence[Tensor], state: object
    ) -> tuple[Tensor, list[Tensor]]:
        tensors = self._buffers | self._parameters
        given = {k: tensors[k] for k in (*_OPTIONAL, "delay") if tensors.get(k) is not None}
        beta = tied(self.beta, self._origin)
        result: tuple[Tensor, list[Tensor]] = op(
            x, *weight, beta, self.threshold, state, **given, **self._rule
        )
        return result

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> DenseStateLayer:
        wide = [getattr(self, name) for name in _PARAMETERS]
        return super()._apply(keeping_wide(wide, fn), recurse)

    def _checked_state(self, state: State, prefix: str, assigns: bool) -> dict[str, Tensor]:
        stored = state_dicts.checked_tensors(state, prefix, self._own() | {"delay": None})
        for name in stored.keys() & set(_PARAMETERS):
            caller = f"torch_spmm: the checkpoint's '{prefix}{name}'"
            torch.ops.spmm._check_neuron_parameter(caller, name, stored[name])
        return stored

    def _result_options(self) -> dict[str, object]:
        changed = {key: value for key, value in self._rule.items() if value != _DEFAULTS.get(key)}
        return {name: _DEFAULTS[name] for name in _ALWAYS_SAVED} | changed

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value!r}" for key, value in self._rule.items())

    def __getstate__(self) -> dict[str, object]:
        return pickles.of_neurons(self, self._weights, self._arguments())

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

    ``beta`` and ``threshold`` are numbers, or tensors that broadcast to a step of ``x``.
    ``rule`` takes the operator's other keywords.
    """

    __module__ = "torch_spmm.nn"  # pickles name the public path

    def __init__(
        self,
        beta: Tensor | float,
        threshold: Tensor | float = 1.0,
        *,
        bias: Tensor | None = None,
        **rule: Option,
    ) -> None:
        super().__init__({"beta": beta, "threshold": threshold, "bias": bias, **rule}, None)
        torch.ops.spmm.lif(torch.empty(0, device="cpu"), 1.0, 1.0, **self._rule)  # checks it

    def forward(
        self, x: Tensor, state: Sequence[Tensor] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        return self._run(torch.ops.spmm.lif.default, x, [], state)

    def _restore(self, arguments: dict[str, Any]) -> None:
        LIF.__init__(self, **arguments)


class RecurrentLIF(_Neurons):
    """All steps of ``torch.ops.spmm.recurrent_lif``, called as :class:`LIF` is.

    ``weight[i, j]`` is what a spike of neuron ``i`` adds to the next input of neuron ``j``, so it
    is the transpose of an ``nn.Linear``'s. It is dense or in any sparse layout, and is copied.
    ``delay`` is a number of steps, or beside a CSR weight a tensor with one for each entry.
    """

    __module__ = "torch_spmm.nn"

    _weights = (*_PARAMETERS, "weight", "delay")
    _options = (*_OPTIONS, "delay", "max_delay")
    weight: Tensor | None
    delay: Tensor | None
    matrix: PreparedMatrix | None

    def __init__(
        self,
        weight: Tensor,
        beta: Tensor | float,
        threshold: Tensor | float = 1.0,
        *,
        bias: Tensor | None = None,
        **rule: Option,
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
        if isinstance(rule.get("delay"), Tensor) and weight.layout != torch.sparse_csr:
            raise RuntimeError(
                "RecurrentLIF: expected a CSR weight beside a tensor of delays, which has one for "
                f"each entry, but got {weight.layout}"
            )
        held = checked_csr("RecurrentLIF", "weight", weight) if is_sparse(weight) else weight
        self._hold(held, weight, {"beta": beta, "threshold": threshold, "bias": bias, **rule})

    def _hold(self, weight: Tensor | CsrArrays, source: Tensor, given: dict[str, Any]) -> None:
        delays = given.pop("delay") if isinstance(given.get("delay"), Tensor) else None
        super().__init__(given, source)
        with setting_up():
            dense = (
                self._arranged("weight", weight.detach()) if isinstance(weight, Tensor) else None
            )
        self.register_buffer("weight", dense)
        self.register_buffer("delay", None)
        self.matrix = (
            None if isinstance(weight, Tensor) else fired_rows(weight, len(weight.crow) - 1)
        )
        rule = self._rule
        if delays is not None and not isinstance(weight, Tensor):
            longest = _longest_delay("RecurrentLIF", delays, len(weight.col), rule.get("max_delay"))
            with setting_up():
                self.delay = delays.to(source.device, torch.int32, copy=True)
            self._rule = rule | {"max_delay": longest}
            rule = {k: v for k, v in rule.items() if k != "max_delay"} | {"delay": longest}
        nothing = torch.empty(0, 0, device="cpu")
        torch.ops.spmm.recurrent_lif(nothing, nothing, 1.0, 1.0, **rule)  # checks it

    def forward(
        self, x: Tensor, state: Sequence[Tensor] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        if self.weight is not None:
            return self._run(torch.ops.spmm.recurrent_lif.default, x, [self.weight], state)
        assert self.matrix is not None
        arrays = self.matrix._arrays()
        return self._run(torch.ops.spmm.recurrent_lif_arrays.default, x, arrays, state)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> DenseStateLayer:
        """`Module.type` casts integers too."""
        delays = self.delay
        super()._apply(fn, recurse)
        if delays is not None and self.delay is not None and self.delay.dtype != delays.dtype:
            self.delay = delays.to(self.delay.device)
        return self

    def _checked_state(self, state: State, prefix: str, assigns: bool) -> dict[str, Tensor]:
        stored = super()._checked_state(state, prefix, assigns)
        if self.matrix is not None and matrices.is_stored(state, prefix + "matrix."):
            matrices.checked(state, prefix + "matrix.", self.matrix.shape)
        if self.delay is not None and (key := prefix + "delay") in state:
            delays, caller = state_dicts.fetch(state, key), f"torch_spmm: the checkpoint's '{key}'"
            _longest_delay(caller, delays, len(self.delay), self._rule["max_delay"])
        return stored

    def _arguments(self) -> dict[str, object]:
        sparse = {} if self.matrix is None else {"weight": tuple(self.matrix._arrays())}
        return sparse | super()._arguments()

    def _restore(self, arguments: dict[str, Any]) -> None:
        weight = arguments.pop("weight")
        if not isinstance(weight, tuple):
            return RecurrentLIF.__init__(self, weight, **arguments)
        arrays = CsrArrays(*weight)
        size = len(arrays.crow) - 1
        if not arrays.values.is_meta:
            torch.ops.spmm._csr_validate(arrays.crow, arrays.col, size, "RecurrentLIF")
        self._hold(arrays, arrays.values, arguments)


def _longest_delay(caller: str, delays: Tensor, entries: int, allowed: int | None) -> int:
    """Checks the delays of a weight's entries, and gives the longest that is allowed."""
    if delays.shape != (entries,) or delays.is_floating_point() or delays.is_complex():
        raise RuntimeError(
            f"{caller}: expected a whole number as the delay of each of the {entries} entries of "
            f"weight, but got {describe(delays)}"
        )
    least, most = (1, 1) if delays.is_meta or not entries else map(int, delays.aminmax())
    longest = most if allowed is None else allowed
    if least < 1 or most > longest:
        raise ValueError(
            f"{caller}: expected delays from 1 to {longest}, but got {least} to {most}"
        )
    return longest
