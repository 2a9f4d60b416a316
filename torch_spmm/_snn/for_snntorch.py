"""snnTorch's Leaky and RLeaky."""

from typing import Any

import snntorch
import torch
from torch import Tensor
from torch.nn import Module

from ..nn import LIF, RecurrentLIF
from ..nn._layer import current, has_hooks
from .synapses import is_stock


def _rule(neuron: Any) -> dict[str, Any]:  # noqa: ANN401
    reset = neuron.reset_mechanism
    if reset == "zero" and isinstance(neuron, snntorch.RLeaky):
        reset = "refractory"  # unlike Leaky, it also drops that step's input
    return {"reset": reset, "timing": "delayed" if neuron.reset_delay else "corrected"}


def _step(neuron: Any, x: Tensor, mem: Tensor | None) -> Tensor:  # noqa: ANN401
    if mem is not None:
        neuron.mem = mem
    state = [neuron.mem] if neuron.mem.shape == x.shape else None
    spikes, (neuron.mem,) = torch.ops.spmm.lif.default(
        x[None], neuron.beta.clamp(0, 1), neuron.threshold, state, **_rule(neuron)
    )
    fired: Tensor = spikes[0]
    return fired


def _returned(neuron: Any, spikes: Tensor) -> Tensor | tuple[Tensor, Tensor]:  # noqa: ANN401
    return spikes if neuron.init_hidden and not neuron.output else (spikes, neuron.mem)


def _check_hidden(neuron: Any, *given: Tensor | None) -> None:  # noqa: ANN401
    if neuron.init_hidden and any(each is not None for each in given):
        raise TypeError("expected no state as an argument, as the neuron has init_hidden=True")


class Leaky(snntorch.Leaky):  # type: ignore[misc]
    """One kernel for each step."""

    def forward(self, input_: Tensor, mem: Tensor | None = None) -> Tensor | tuple[Tensor, Tensor]:
        _check_hidden(self, mem)
        return _returned(self, _step(self, input_, mem))


class RLeaky(snntorch.RLeaky):  # type: ignore[misc]
    """The recurrent layer, and then one kernel."""

    spk: Tensor

    def forward(
        self, input_: Tensor, spk: Tensor | None = None, mem: Tensor | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        _check_hidden(self, spk, mem)
        last = self.spk if spk is None else spk
        last = last if last.shape == input_.shape else torch.zeros_like(input_)
        self.spk = _step(self, input_ + self.recurrent(last), mem)
        return _returned(self, self.spk)


_OURS: dict[type, type[Module]] = {
    snntorch.Leaky: Leaky,
    snntorch.RLeaky: RLeaky,
    Leaky: Leaky,
    RLeaky: RLeaky,
}


def is_neuron(module: Module) -> bool:
    return isinstance(module, snntorch.SpikingNeuron)


def obstacle(neuron: Any) -> str | None:  # noqa: ANN401
    if type(neuron) not in _OURS:
        return f"{type(neuron).__name__} is neither Leaky nor RLeaky"
    if neuron.inhibition or neuron.state_quant or bool((neuron.graded_spikes_factor != 1).any()):
        return "it has inhibition, a quantised state or graded spikes"
    probe = torch.tensor([-1, -1e-3, 0, 1e-3, 1], device=neuron.threshold.device).repeat(20)
    if not torch.equal(neuron.spike_grad(probe) != 0, probe > 0):
        return "its spike function is not a step"
    return None


def for_sequences(neuron: Any) -> Module | None:  # noqa: ANN401
    values = neuron.beta.detach().clamp(0, 1), neuron.threshold
    if isinstance(neuron, snntorch.Leaky):
        return LIF(*values, **_rule(neuron))
    linear = neuron.recurrent
    if not (isinstance(linear, torch.nn.Linear) and is_stock(linear)) or has_hooks(linear):
        return None
    weight = current(linear, "weight")
    assert weight is not None
    return RecurrentLIF(weight.t(), *values, bias=current(linear, "bias"), **_rule(neuron))


def swap(neuron: Module) -> None:
    """It stays the same object, which snnTorch's list of neurons holds."""
    neuron.__class__ = _OURS[type(neuron)]
