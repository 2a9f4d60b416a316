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
from .convolution import GAIN, Convolution, uses_tf32
from .kinds import operators_are_watched
from .maps import Maps


class Synapse(HasPaths):
    """Goes before a layer that can multiply by `spike_mm`.

    The weight stays as it lies in memory, so that every view of it and every write into it holds.
    """

    paths = SpikeLinear.paths
    _GAIN = "faster on many spikes at once"

    @classmethod
    def decide(cls, layer: Any, survey: Survey) -> Decision:  # noqa: ANN401
        if survey.is_read_by_parent(layer):
            return Decision("its parent reads the weight without calling the layer")
        if layer.weight.is_meta or not layer.weight.numel():
            return Decision("it has no weights")
        owners = [owner for each in layer.parameters() for owner in survey.owners(each)]
        is_own = all(isinstance(owner, type(layer)) for owner in owners)
        return Decision(cls._GAIN, partial(cls.adopt, layer, is_own))

    @classmethod
    def adopt(cls, layer: Any, is_own: bool = True) -> Module:  # noqa: ANN401
        """Freezes it, unless another kind of layer shares its parameters."""
        layer.__class__ = cls
        return layer.requires_grad_(False) if is_own else layer  # type: ignore[no-any-return]

    def _multiply(self, spikes: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        path = None if self._path in (None, "auto") else self._path
        result: Tensor = torch.ops.spmm._spike_product.default(
            spikes, weight.t(), bias, "none", path
        )
        return result

    def _as_float(self, spikes: Tensor) -> Tensor:
        return spikes if spikes.is_floating_point() else spikes.to(self.weight.dtype)

    def forward(self, input: Tensor) -> Tensor:
        if input.layout != torch.strided or operators_are_watched():
            return super().forward(self._as_float(input))  # type: ignore[no-any-return]
        return self._multiply(input, self.weight, self.bias)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:  # noqa: ANN401
        stored.upgrade_synapse(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *rest)


class Pointwise(Synapse, Convolution):
    """Goes before a 1x1 convolution. Only a path that was chosen for it takes `spike_mm`."""

    _GAIN = GAIN

    def forward(self, input: Tensor) -> Tensor:
        """Every dimension before the channels counts as the batch."""
        leading = input.dim() - self.weight.dim()
        if leading <= 0:
            return self._conv_forward(self._as_float(input), self.weight, self.bias)
        result = self.forward(input.flatten(0, leading))
        return result.view(*input.shape[: leading + 1], *result.shape[1:])

    def _takes_spike_mm(self, weight: Tensor) -> bool:
        """Its tensor cores follow the setting for matrices, which may allow more than cuDNN's."""
        if self._path in (None, "auto", "dense") or not self.is_pointwise():
            return False
        if self._path != "events" and weight.is_cuda and weight.dtype == torch.float32:
            if torch.compiler.is_compiling():
                return False
            if uses_tf32("matmul") and not uses_tf32("conv"):
                return False
        return not operators_are_watched()

    def _undeferred(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not self._takes_spike_mm(weight):
            return super()._undeferred(input, weight, bias)
        channels = -len(self.stride) - 1
        places: tuple[Any, ...] = (..., *(slice(None, None, step) for step in self.stride))
        result = self._multiply(input[places].movedim(channels, -1), weight.flatten(1), bias)
        return result.movedim(-1, channels).contiguous()

    def _of_maps(
        self, source: Maps, pixels: list[int], weight: Tensor, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor | None]:
        if not self._takes_spike_mm(weight):
            return super()._of_maps(source, pixels, weight, dtype)
        spikes = self._visited(source.held(torch.uint8), pixels)
        return self._multiply(spikes, weight.flatten(1), None), None


class Linear(Synapse, torch.nn.Linear): ...  # type: ignore[misc]


class Conv1d(Pointwise, torch.nn.Conv1d): ...


class Conv2d(Pointwise, torch.nn.Conv2d): ...


class Conv3d(Pointwise, torch.nn.Conv3d):
    _GAIN = "faster on few spikes, once it is calibrated"


SUBCLASSES: dict[type, type[Synapse]] = {
    ours.__bases__[1]: ours for ours in (Linear, Conv1d, Conv2d, Conv3d)
}
