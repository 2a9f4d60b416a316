"""The linear layers and 1x1 convolutions of a spiking model."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ..._stored import spiking as stored
from ...nn import SpikeLinear
from ...nn._paths import HasPaths
from ..walker import Decision, Survey
from .kinds import operators_are_watched

_CONVOLUTIONS = (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)


def _obstacle(layer: Any, survey: Survey) -> str | None:  # noqa: ANN401
    if survey.is_read_by_parent(layer):
        return "its parent reads the weight without calling the layer"
    if isinstance(layer, _CONVOLUTIONS):
        is_padded = not isinstance(layer.padding, str) and any(layer.padding)
        if set(layer.kernel_size) != {1} or layer.groups != 1 or is_padded:
            return "it is not a plain 1x1 convolution"
    return "it has no weights" if layer.weight.is_meta or not layer.weight.numel() else None


class Synapse(HasPaths):
    """Goes before a linear layer or a 1x1 convolution, and multiplies by `spike_mm`.

    The weight stays as it lies in memory, so that every view of it and every write into it holds.
    """

    paths = SpikeLinear.paths

    @classmethod
    def decide(cls, layer: Module, survey: Survey) -> Decision:
        if obstacle := _obstacle(layer, survey):
            return Decision(obstacle)
        owners = [owner for each in layer.parameters() for owner in survey.owners(each)]
        is_own = all(isinstance(owner, type(layer)) for owner in owners)
        return Decision("faster on many spikes at once", partial(cls.adopt, layer, is_own))

    @classmethod
    def adopt(cls, layer: Any, is_own: bool = True) -> Module:  # noqa: ANN401
        """Freezes it, unless another kind of layer shares its parameters."""
        layer.__class__ = cls
        return layer.requires_grad_(False) if is_own else layer  # type: ignore[no-any-return]

    def _multiply(self, spikes: Tensor, weight: Tensor) -> Tensor:
        path = None if self._path in (None, "auto") else self._path
        result: Tensor = torch.ops.spmm._spike_product.default(
            spikes, weight.t(), self.bias, "none", path
        )
        return result

    def forward(self, input: Tensor) -> Tensor:
        if input.layout != torch.strided or operators_are_watched():
            spikes = input if input.is_floating_point() else input.to(self.weight.dtype)
            return super().forward(spikes)  # type: ignore[no-any-return]
        if not isinstance(self, _CONVOLUTIONS):
            return self._multiply(input, self.weight)
        channels = -len(self.stride) - 1
        places: tuple[Any, ...] = (..., *(slice(None, None, step) for step in self.stride))
        result = self._multiply(input[places].movedim(channels, -1), self.weight.flatten(1))
        return result.movedim(-1, channels).contiguous()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:  # noqa: ANN401
        stored.upgrade_synapse(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *rest)


class Linear(Synapse, torch.nn.Linear): ...  # type: ignore[misc]


class Conv1d(Synapse, torch.nn.Conv1d): ...


class Conv2d(Synapse, torch.nn.Conv2d): ...


class Conv3d(Synapse, torch.nn.Conv3d): ...


SUBCLASSES: dict[type, type[Synapse]] = {
    ours.__bases__[1]: ours for ours in (Linear, Conv1d, Conv2d, Conv3d)
}
