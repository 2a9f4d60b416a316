"""The parameters and the rule of neurons, as the private operators take them."""

from typing import NamedTuple

from torch import Tensor

Parameters = dict[str, Tensor | float]


class Dynamics(NamedTuple):
    """csrc/kernels/neuron/model.h names the parameters."""

    parameters: Parameters
    reset: str
    timing: str
    inclusive: bool = False

    def arguments(self) -> tuple[str, list[Tensor], list[float], str, str, bool]:
        tensors = {k: v for k, v in self.parameters.items() if isinstance(v, Tensor)}
        numbers = {k: v for k, v in self.parameters.items() if not isinstance(v, Tensor)}
        names = " ".join([*tensors, *numbers])
        return names, [*tensors.values()], [*numbers.values()], *self[1:]
