"""SpikingJelly's LIF, parametric LIF and IF nodes, and its linear layers and convolutions."""

from collections.abc import Callable
from typing import Any

import torch
from spikingjelly.activation_based import layer as layers
from spikingjelly.activation_based import neuron as nodes
from torch import Tensor
from torch.nn import Module

from ...nn._layer import has_hooks
from . import synapses
from .convolution import Convolution
from .dynamics import Dynamics, Parameters
from .fusions import fire
from .neuron import Neuron, is_step
from .synapses import Pointwise, Synapse


class _Node(Neuron):
    v: Tensor | float
    v_threshold: float
    v_reset: float | None
    step_mode: str
    surrogate_function: Any
    _memories_rv: dict[str, Any]  # what `reset` restores

    def _leak_and_alpha(self) -> tuple[Tensor | float, Tensor | float]:
        raise NotImplementedError

    def _settings(self) -> tuple[object, ...]:
        function = self.surrogate_function
        is_hooked = isinstance(function, Module) and has_hooks(function)
        about_spikes = function, getattr(function, "spiking", True), is_hooked
        are_numbers = not any(isinstance(e, Tensor) for e in (self.v_threshold, self.v_reset))
        precision = getattr(self, "_neuron_precision", None)
        return are_numbers, self.store_v_seq, precision, *about_spikes

    def _known_obstacle(self) -> str | None:
        are_numbers, stores, precision, function, _, is_hooked = self._settings()
        if stores:
            return "it stores its membrane at every step"
        if not are_numbers or precision is not None:
            return "it has a tensor as its threshold or reset value, or a precision of its own"
        if is_hooked:
            return "its spike function has hooks"
        is_plain = is_step(function, at_zero=True)  # type: ignore[arg-type]
        return None if is_plain else "its spike function is not a step"

    def _firing_input(self) -> Tensor:
        return torch.as_tensor(self.v_threshold / self._leak_and_alpha()[1])

    def _spikes_by(self, forward: Callable[[Tensor], Any], x: Tensor) -> Tensor:
        self._backend = "torch"  # the others, in releases that have them, need a GPU
        self.v = float(torch.as_tensor(self.v).mean())
        self.step_mode = "s"
        first = [forward(step) for step in x[:8]]
        self.step_mode = "m"
        return torch.stack([*first, *forward(x[8:])])

    def _lif(self, x: Tensor, v: Tensor | float) -> list[Tensor]:
        (leak, alpha), v_reset = self._leak_and_alpha(), self.v_reset or 0.0
        parameters: Parameters = {"beta": 1 - leak, "alpha": alpha, "threshold": self.v_threshold}
        if v_reset != 0:
            parameters |= {"offset": leak * v_reset, "v_reset": v_reset}
        reset = "subtract" if self.v_reset is None else "zero"
        if isinstance(v, Tensor):
            state = [v if v.device == x.device else v.to(x.device)]
        else:
            wide = torch.promote_types(x.dtype, torch.float32)
            state = (
                [] if v == v_reset else [torch.full(x.shape[1:], v, dtype=wide, device=x.device)]
            )
        return fire(x, state, Dynamics(parameters, reset, "immediate", True), hides_state=True)

    def _by_kernel(self, x: Tensor) -> Tensor:
        steps = x if self.step_mode == "m" else x.unsqueeze(0)
        if isinstance(self.v, Tensor) and self.v.shape != steps.shape[1:]:
            # Releases differ in whether they then broadcast the membrane or forget it.
            return super(Neuron, self).forward(x)  # type: ignore[no-any-return]
        spikes, self.v = self._lif(steps, self.v)
        return spikes if self.step_mode == "m" else spikes.squeeze(0)

    def fuses(self) -> bool:
        return not isinstance(self._memories_rv["v"], Tensor)

    def run(self, x: Tensor, state: list[Tensor] | None) -> tuple[Any, list[Tensor]]:
        spikes, v = self._lif(x, self._memories_rv["v"] if state is None else state[0])
        return spikes, [v]

    def held_state(self) -> list[Tensor]:
        return [torch.as_tensor(self.v).clone()]  # `reset` may write into it

    def hold_state(self, state: list[Tensor]) -> None:
        (self.v,) = state

    def rest(self) -> None:
        self.reset()  # type: ignore[operator]


class LIFNode(_Node, nodes.LIFNode):  # type: ignore[misc]
    tau: float

    def _leak_and_alpha(self) -> tuple[float, float]:
        return 1 / self.tau, 1 / self.tau if self.decay_input else 1.0


class ParametricLIFNode(_Node, nodes.ParametricLIFNode):  # type: ignore[misc]
    w: Tensor

    def _leak_and_alpha(self) -> tuple[Tensor, Tensor | float]:
        leak = self.w.to(torch.promote_types(self.w.dtype, torch.float32)).sigmoid()
        return leak, leak if self.decay_input else 1.0


class IFNode(_Node, nodes.IFNode):  # type: ignore[misc]
    def _leak_and_alpha(self) -> tuple[float, float]:
        return 0.0, 1.0


class Linear(Synapse, layers.Linear): ...  # type: ignore[misc]


class Conv1d(Pointwise, layers.Conv1d): ...  # type: ignore[misc]


class Conv2d(Pointwise, layers.Conv2d): ...  # type: ignore[misc]


class Conv3d(Pointwise, layers.Conv3d):  # type: ignore[misc]
    _GAIN = synapses.Conv3d._GAIN


class WideConv1d(Convolution, layers.Conv1d): ...  # type: ignore[misc]


class WideConv2d(Convolution, layers.Conv2d): ...  # type: ignore[misc]


SUBCLASSES = [
    *(LIFNode, ParametricLIFNode, IFNode),
    *(Linear, Conv1d, Conv2d, Conv3d, WideConv1d, WideConv2d),
]
