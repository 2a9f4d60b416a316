"""snnTorch's Leaky, Lapicque and Synaptic, and the recurrent RLeaky and RSynaptic."""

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
from .dynamics import Dynamics, Parameters
from .fusions import fire
from .neuron import Neuron, is_step

# The constructor binds one of these methods, and it alone decides the delayed reset: a
# `reset_mechanism` that is assigned or loaded later does not change it.
_RESETS = {"_base_sub": "subtract", "_base_zero": "zero", "_base_int": "none"}


def spike(shifted: Tensor) -> Tensor:
    """Replaces snnTorch's spike functions, which are closures, and so cannot be pickled."""
    fired: Tensor = surrogate.atan()(shifted)
    return fired.to(shifted.dtype)


class _Neuron(Neuron):
    # Our name for what the class does with reset_mechanism="zero". Only Leaky keeps that step's
    # input.
    _ZERO_RESET = "refractory"
    _VARIABLES: tuple[str, ...] = ("mem",)  # in the kernel's order; snnTorch's is the reverse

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
        switches = self.reset_mechanism, self._delays_reset(), self.inhibition, self.state_quant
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

    def _delays_reset(self) -> object:
        return self.reset_delay

    def _decays(self, x: Tensor) -> Parameters:
        return {"beta": self.beta.clamp(0, 1)}

    def _dynamics(self, x: Tensor, more: Parameters) -> Dynamics:
        reset = _RESETS[self.state_function.__func__.__name__]
        parameters = self._decays(x) | {"threshold": self.threshold} | more
        timing = "delayed" if self._delays_reset() else "corrected"
        return Dynamics(parameters, self._ZERO_RESET if reset == "zero" else reset, timing)

    def _fire(self, x: Tensor, state: list[Tensor]) -> list[Tensor]:
        return fire(x, state, self._dynamics(x, {"gain": self.graded_spikes_factor}))

    def _sequence(
        self, x: Tensor, state: list[Tensor] | None, more: Parameters, *weight: Tensor
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """The spikes, the state, and with output=True each variable at every step."""
        dynamics, traced = self._dynamics(x, more), len(self._VARIABLES) if self.output else 0
        spikes, *rest = torch.ops.spmm._neurons.default(
            x, state or [], *dynamics.arguments(), [], weight, 1, "spikes", traced
        )
        return spikes, rest[: len(rest) - traced], rest[::-1][:traced]

    def _step(self, x: Tensor, *given: Tensor | None) -> Tensor:
        """`given` has the variables that were passed as arguments."""
        pairs = zip(self._VARIABLES, given, strict=True)
        held = [getattr(self, name) if each is None else each for name, each in pairs]
        if all(each.shape != x.shape for each in held):
            held = []
        state = [each if each.shape == x.shape else torch.zeros_like(x) for each in held]
        spikes, *reached = self._fire(x.unsqueeze(0), state)
        _Neuron.hold_state(self, reached)
        return spikes.squeeze(0)

    def _returned(self, spikes: Tensor) -> Tensor | tuple[Tensor, ...]:
        is_hidden = self.init_hidden and not self.output
        return spikes if is_hidden else (spikes, *_Neuron.held_state(self)[::-1])

    def _check_hidden(self, *given: Tensor | None) -> None:
        if self.init_hidden and any(each is not None for each in given):
            raise TypeError("expected no state as an argument, as the neuron has init_hidden=True")

    def fuses(self) -> bool:
        return True

    def run(self, x: Tensor, state: list[Tensor] | None) -> tuple[Any, list[Tensor]]:
        if not self.output:
            spikes, *reached = self._fire(x, state or [])
            return spikes, reached
        spikes, reached, traces = self._sequence(x, state, {"gain": self.graded_spikes_factor})
        return (spikes, *traces), reached

    def held_state(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._VARIABLES]

    def hold_state(self, state: list[Tensor]) -> None:
        for name, value in zip(self._VARIABLES, state, strict=True):
            setattr(self, name, value)

    def rest(self) -> None:
        self.reset_mem()  # type: ignore[operator]


class _Plain(_Neuron):
    def _by_kernel(self, input_: Tensor, mem: Tensor | None = None) -> Any:  # noqa: ANN401
        self._check_hidden(mem)
        return self._returned(self._step(input_, mem))


class _Synaptic(_Neuron):
    _VARIABLES = ("mem", "syn")

    alpha: Tensor

    def _firing_input(self) -> Tensor:
        return super()._firing_input() + torch.zeros_like(self.alpha)

    def _decays(self, x: Tensor) -> Parameters:
        return super()._decays(x) | {"synapse": self.alpha.clamp(0, 1)}


class _Recurrent(_Neuron):
    spk: Tensor
    recurrent: Any

    @staticmethod
    def _stand_ins(layer: Any) -> dict[int, Module]:  # noqa: ANN401
        return {id(layer.recurrent): torch.nn.Tanh()}

    def _step_after(self, x: Tensor, spk: Tensor | None, *given: Tensor | None) -> Any:  # noqa: ANN401
        self._check_hidden(spk, *given)
        last = self.spk if spk is None else spk
        last = last if last.shape == x.shape else torch.zeros_like(x)
        self.spk = self._step(x + self.recurrent(last), *given)
        return self._returned(self.spk)

    def fuses(self) -> bool:
        linear = self.recurrent
        is_plain = type(linear) is synapses.Linear and "weight" in linear._parameters
        return is_plain and not has_hooks(linear) and self.graded_spikes_factor.dim() <= 1

    def run(self, x: Tensor, state: list[Tensor] | None) -> tuple[Any, list[Tensor]]:
        weight = (self.recurrent.weight * self.graded_spikes_factor).t().to(x.dtype)
        bias = {} if self.recurrent.bias is None else {"bias": self.recurrent.bias}
        spikes, reached, traces = self._sequence(x, state, bias, weight)
        spikes = spikes.mul_(self.graded_spikes_factor)
        return (spikes, *traces) if traces else spikes, reached

    def held_state(self) -> list[Tensor]:
        mem, *others = super().held_state()
        return [mem, self.spk != 0, *others]

    def hold_state(self, state: list[Tensor]) -> None:
        mem, fired, *others = state
        super().hold_state([mem, *others])
        self.spk = fired * self.graded_spikes_factor


class Leaky(_Plain, snntorch.Leaky):  # type: ignore[misc]
    _ZERO_RESET = "zero"


class Lapicque(_Plain, snntorch.Lapicque):  # type: ignore[misc]
    R: Tensor
    C: Tensor
    time_step: Tensor

    def _delays_reset(self) -> object:
        return True

    def _firing_input(self) -> Tensor:
        return self.threshold * self.C / self.time_step + torch.zeros_like(self.R)

    def _decays(self, x: Tensor) -> Parameters:
        beta = 1 - self.time_step / (self.R * self.C)
        # A step longer than R * C makes it negative, which the operator refuses in a scalar.
        return {
            "beta": torch.atleast_1d(beta) if x.dim() > 1 else beta,
            "alpha": self.time_step / self.C,
        }


class Synaptic(_Synaptic, snntorch.Synaptic):  # type: ignore[misc]
    def _by_kernel(
        self, input_: Tensor, syn: Tensor | None = None, mem: Tensor | None = None
    ) -> Any:  # noqa: ANN401
        self._check_hidden(syn, mem)
        return self._returned(self._step(input_, mem, syn))


class RLeaky(_Recurrent, snntorch.RLeaky):  # type: ignore[misc]
    def _by_kernel(
        self, input_: Tensor, spk: Tensor | None = None, mem: Tensor | None = None
    ) -> Any:  # noqa: ANN401
        return self._step_after(input_, spk, mem)


class RSynaptic(_Recurrent, _Synaptic, snntorch.RSynaptic):  # type: ignore[misc]
    def _by_kernel(
        self,
        input_: Tensor,
        spk: Tensor | None = None,
        syn: Tensor | None = None,
        mem: Tensor | None = None,
    ) -> Any:  # noqa: ANN401
        return self._step_after(input_, spk, mem, syn)


SUBCLASSES = [Leaky, Lapicque, Synaptic, RLeaky, RSynaptic]
