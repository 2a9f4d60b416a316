"""A Sequential that takes a whole sequence, layer by layer instead of step by step."""

import operator
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import Module

from ..nn import LIF, RecurrentLIF, SpikeLinear
from .synapses import PointwiseConv, is_stock

State = list[list[Tensor]]

_MODULES = torch.nn.modules
# In evaluation these treat each item of a batch on its own.
_ITEMWISE = (
    _MODULES.activation,
    _MODULES.conv,
    _MODULES.dropout,
    _MODULES.linear,
    _MODULES.pooling,
)


def _is_itemwise(module: Module) -> bool:
    if isinstance(module, torch.nn.Flatten):
        return type(module) is torch.nn.Flatten and module.start_dim >= 1
    if isinstance(module, _MODULES.batchnorm._BatchNorm):
        return is_stock(module) and module.track_running_stats and not module.training
    is_known = type(module).__module__ in {each.__name__ for each in _ITEMWISE}
    return is_known and not hasattr(module, "dim")  # a softmax may run over the batch


def takes_sequences(model: Module) -> bool:
    """Whether any part of it is in SpikingJelly's multi-step mode."""
    return any(
        getattr(each, "step_mode", None) == "m"
        or any(base.__name__ == "MultiStepModule" for base in type(each).__mro__)
        for each in model.modules()
    )


class Stepwise(Module):
    """Any other layer: on all steps as one batch where that is the same, else step by step."""

    def __init__(self, layer: Module, is_multi_step: bool) -> None:
        super().__init__()
        self.layer, self.is_multi_step = layer, is_multi_step

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_floating_point():
            x = x.to(next(self.layer.parameters(), torch.empty(0)).dtype)
        if self.is_multi_step:
            return self._call(x)
        if _is_itemwise(self.layer):
            result = self._call(x.flatten(0, 1))
            return result.reshape(*x.shape[:2], *result.shape[1:])
        if len(x) == 0:
            raise ValueError(
                f"expected at least one step for {type(self.layer).__name__}, "
                f"which runs step by step, but got shape {tuple(x.shape)}"
            )
        return torch.stack([self._call(step) for step in x])

    def rest(self) -> None:
        for module in self.layer.modules():
            for name in ("reset_mem", "reset"):  # snnTorch's and SpikingJelly's
                if callable(method := getattr(module, name, None)):
                    method()
                    break

    def _call(self, x: Tensor) -> Tensor:
        result = self.layer(x)
        first: Tensor = result[0] if isinstance(result, tuple) else result
        return first


def as_stage(layer: Module, is_multi_step: bool) -> Module:
    is_stage = isinstance(layer, SpikeLinear | PointwiseConv | LIF | RecurrentLIF | Stepwise)
    return layer if is_stage else Stepwise(layer, is_multi_step)


class SpikingSequential(Module):
    """``model(x)`` gives the last layer's output at every step of ``x``, starting from rest."""

    def __init__(self, stages: Mapping[str, Module]) -> None:
        super().__init__()
        for name, stage in stages.items():
            self.add_module(name, stage)

    def __len__(self) -> int:
        return len(self._modules)

    def __getitem__(self, index: int) -> Module | None:
        return list(self._modules.values())[operator.index(index)]

    def forward(self, x: Tensor) -> Tensor:
        return self.stream(x)[0]

    def stream(
        self, x: Tensor, state: Sequence[list[Tensor]] | None = None
    ) -> tuple[Tensor, State]:
        """One chunk of a longer sequence, and the state to pass with the next.

        A layer that was left keeps its own state, so with one only a single stream can be fed.
        """
        stages = list(self._modules.values())
        count = sum(isinstance(stage, LIF | RecurrentLIF) for stage in stages)
        if state is not None and len(state) != count:
            raise ValueError(
                f"expected the state of {count} layers of neurons, but got {len(state)}"
            )
        states: State = []
        for stage in stages:
            assert stage is not None
            if isinstance(stage, LIF | RecurrentLIF):
                x, reached = stage(x, None if state is None else state[len(states)])
                states.append(reached)
                continue
            if state is None and isinstance(stage, Stepwise):
                stage.rest()
            x = stage(x)
        return x, states
