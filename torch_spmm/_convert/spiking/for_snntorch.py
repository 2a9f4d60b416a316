"""snnTorch's Leaky and RLeaky."""

import inspect
from collections.abc import Callable
from typing import Any

import snntorch
import torch
from snntorch import surrogate
from torch import Tensor
from torch.nn import Module

from ...nn._layer import has_hooks
from . import synapses
from .neuron import Neuron, Rule, is_step

# The constructor binds one of these methods, and it alone decides the delayed reset: a
# `reset_mechanism` that is assigned or loaded later does not change it.
_RESETS = {"_base_sub": "subtract", "_base_zero": "zero", "_base_int": "none"}


def spike(shifted: Tensor) -> Tensor:
    """Replaces snnTorch's spike functions, which are closures, and so cannot be pickled."""
    fired: Tensor = surrogate.atan()(shifted)
    return fired.to(shifted.dtype)


class _Leaky(Neuron):
    _ZERO_RESET = "zero"  # our name for what the class does with reset_mechanism="zero"

    beta: Tensor
    threshold: Tensor
    graded_spikes_factor: Tensor
    mem: Tensor
    state_function: Any
    spike_grad: Any

    @classmethod
    def adopt(cls, layer: Any) -> Module:  # noqa: ANN401
        if "<" in getattr(layer.spike_grad, "__qualname__", ""):
            layer.spike_grad = spike
        vars(layer).pop("reset", None)  # the last step's resets, which the kernel does not give
        return super().adopt(layer)

    def _settings(self) -> tuple[object, ...]:
        switches = self.reset_mechanism, self.reset_delay, self.inhibition, self.state_quant
        return self.state_function, self.spike_grad, *switches

    def _known_obstacle(self) -> str | None:
        if self.inhibition or self.state_quant:
            return "it has inhibition or a quantised state"
        if not inspect.ismethod(self.state_function) or self.state_function.__name__ not in _RESETS:
            return "its state function was replaced"
        is_plain = is_step(self.spike_grad, at_zero=False)
        return None if is_plain else "its spike function is not a step"

    def _firing_input(self) -> Tensor:
        return self.threshold + torch.zeros_like(self.beta * self.graded_spikes_factor)

    def _spikes_by(self, forward: Callable[[Tensor], Any], x: Tensor) -> Tensor:
        outputs = (forward(step) for step in x)
        return torch.stack([each[0] if isinstance(each, tuple) else each for each in outputs])

    def _lif(
        self,
        x: Tensor,
        state: list[Tensor],
        *weight: Tensor,
        bias: Tensor | None = None,
        trace: bool,
    ) -> list[Tensor]:
        reset = _RESETS[self.state_function.__func__.__name__]
        timing = "delayed" if self.reset_delay else "corrected"
        rule = Rule(reset=self._ZERO_RESET if reset == "zero" else reset, timing=timing)
        operands = x, weight, self.beta.clamp(0, 1), self.threshold, state, bias
        gain = None if weight else self.graded_spikes_factor
        results: list[Tensor] = torch.ops.spmm._lif.default(*operands, *rule, False, gain, trace)
        return results

    def _step(self, x: Tensor, mem: Tensor | None) -> Tensor:
        mem = self.mem if mem is None else mem
        spikes, self.mem = self._lif(x[None], [mem] if mem.shape == x.shape else [], trace=False)
        return spikes[0]

    def _returned(self, spikes: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        return spikes if self.init_hidden and not self.output else (spikes, self.mem)

    def _check_hidden(self, *given: Tensor | None) -> None:
        if self.init_hidden and any(each is not None for each in given):
            raise TypeError("expected no state as an argument, as the neuron has init_hidden=True")

    def rest(self) -> None:
        self.reset_mem()  # type: ignore[operator]


class Leaky(_Leaky, snntorch.Leaky):  # type: ignore[misc]
    def _by_kernel(self, input_: Tensor, mem: Tensor | None = None) -> Any:  # noqa: ANN401
        self._check_hidden(mem)
        return self._returned(self._step(input_, mem))

    def fuses(self) -> bool:
        return True

    def run(self, x: Tensor, state: list[Tensor] | None) -> tuple[Any, list[Tensor]]:
        spikes, mem, *trace = self._lif(x, state or [], trace=bool(self.output))
        return (spikes, *trace) if trace else spikes, [mem]

    def held_state(self) -> list[Tensor]:
        return [self.mem]

    def hold_state(self, state: list[Tensor]) -> None:
        (self.mem,) = state


class RLeaky(_Leaky, snntorch.RLeaky):  # type: ignore[misc]
    _ZERO_RESET = "refractory"  # unlike Leaky, it also drops that step's input

    spk: Tensor
    recurrent: Any

    @staticmethod
    def _stand_ins(layer: Any) -> dict[int, Module]:  # noqa: ANN401
        return {id(layer.recurrent): torch.nn.Tanh()}

    def _by_kernel(
        self, input_: Tensor, spk: Tensor | None = None, mem: Tensor | None = None
    ) -> Any:  # noqa: ANN401
        self._check_hidden(spk, mem)
        last = self.spk if spk is None else spk
        last = last if last.shape == input_.shape else torch.zeros_like(input_)
        self.spk = self._step(input_ + self.recurrent(last), mem)
        return self._returned(self.spk)

    def fuses(self) -> bool:
        linear = self.recurrent
        is_plain = type(linear) is synapses.Linear and "weight" in linear._parameters
        return is_plain and not has_hooks(linear) and self.graded_spikes_factor.dim() <= 1

    def run(self, x: Tensor, state: list[Tensor] | None) -> tuple[Any, list[Tensor]]:
        weight = (self.recurrent.weight * self.graded_spikes_factor).t().to(x.dtype)
        spikes, mem, fired, *trace = self._lif(
            x, state or [], weight, bias=self.recurrent.bias, trace=bool(self.output)
        )
        spikes = spikes.mul_(self.graded_spikes_factor)
        return (spikes, *trace) if trace else spikes, [mem, fired]

    def held_state(self) -> list[Tensor]:
        return [self.mem, self.spk != 0]

    def hold_state(self, state: list[Tensor]) -> None:
        self.mem, fired = state
        self.spk = fired * self.graded_spikes_factor


SUBCLASSES: dict[type, type[Module]] = {snntorch.Leaky: Leaky, snntorch.RLeaky: RLeaky}
