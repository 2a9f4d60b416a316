"""The linear layers and 1x1 convolutions of a spiking model."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ..nn import SpikeLinear
from ..nn._layer import current, parameters_of

_CONVOLUTIONS = (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)


class PointwiseConv(Module):
    """A 1x1 convolution as a linear layer over the channels, for any leading dimensions."""

    def __init__(self, linear: SpikeLinear, stride: tuple[int, ...]) -> None:
        super().__init__()
        self.linear, self.stride = linear, stride

    @property
    def weight(self) -> Tensor:
        return self.linear.weight[(...,) + (None,) * len(self.stride)]

    @property
    def bias(self) -> Tensor | None:
        return self.linear.bias

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:  # noqa: ANN401
        """Also takes the state of the convolution that it replaced."""
        for name in ("weight", "bias"):
            if isinstance(state_dict.get(prefix + name), Tensor):
                stored = state_dict.pop(prefix + name)
                state_dict[f"{prefix}linear.{name}"] = stored.flatten(min(stored.dim() - 1, 1))
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def forward(self, input: Tensor) -> Tensor:
        channels = -len(self.stride) - 1
        places: tuple[Any, ...] = (..., *(slice(None, None, step) for step in self.stride))
        result: Tensor = self.linear(input[places].movedim(channels, -1))
        return result.movedim(-1, channels).contiguous()


def is_synapse(module: Module) -> bool:
    return isinstance(module, (torch.nn.Linear, *_CONVOLUTIONS))


def is_stock(module: Module) -> bool:
    """PyTorch's own class, or SpikingJelly's wrapper of it, which only adds a step mode."""
    kind = type(module)
    if kind.__module__.startswith("spikingjelly.activation_based.layer"):
        return kind.__bases__[0] is getattr(torch.nn, kind.__name__, None)
    return kind is getattr(torch.nn, kind.__name__, None)


def obstacle(module: Module, parent: Module) -> str | None:
    if not is_stock(module):
        return f"it is a {type(module).__name__} that may do more than PyTorch's layer"
    if isinstance(parent, torch.nn.TransformerEncoderLayer):
        return "its parent reads the weight without calling the layer"
    if isinstance(module, _CONVOLUTIONS):
        is_padded = not isinstance(module.padding, str) and any(module.padding)
        if set(module.kernel_size) != {1} or module.groups != 1 or is_padded:
            return "it is not a plain 1x1 convolution"
    weight = current(module, "weight")
    return "it has no weights" if weight is None or weight.is_meta or not weight.numel() else None


def converted(module: Module) -> Module:
    if not isinstance(module, _CONVOLUTIONS):
        return SpikeLinear(*parameters_of("SpikeLinear", module)).train(module.training)  # type: ignore[arg-type]
    weight = current(module, "weight")
    assert weight is not None
    linear = SpikeLinear(weight.flatten(1), current(module, "bias"))
    return PointwiseConv(linear, module.stride).train(module.training)
