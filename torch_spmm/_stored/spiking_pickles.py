"""Migrates the pickles of spiking models that were converted in format 1.

Each class here has the name that those pickles give, and turns itself into its successor.
"""

import importlib
from typing import Any

import torch
from torch.nn import Module

from .._convert.spiking import sequence, synapses

_ADAPTERS = {
    "Leaky": "for_snntorch",
    "RLeaky": "for_snntorch",
    "LIFNode": "for_spikingjelly",
    "IFNode": "for_spikingjelly",
}


class Stepwise(Module):
    """It held a layer that was left, which now stands in the Sequential itself."""

    layer: Module
    is_multi_step: bool


class SpikingSequential(Module):
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        left = {name: each for name, each in self._modules.items() if isinstance(each, Stepwise)}
        self._modules.update({name: each.layer for name, each in left.items()})
        is_multi_step = any(each.is_multi_step for each in left.values())
        vars(self).update(stepwise=not is_multi_step, from_rest=is_multi_step)
        self.__class__ = sequence.SpikingSequential  # type: ignore[assignment]


class PointwiseConv(Module):
    """It held a SpikeLinear over the channels, and a stride."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        linear, stride = state["_modules"].pop("linear"), state["stride"]
        kind = getattr(torch.nn, f"Conv{len(stride)}d")
        blank = kind(linear.in_features, linear.out_features, 1, stride, bias=False, device="meta")
        super().__setstate__(vars(blank) | state)  # type: ignore[no-untyped-call]
        self.weight = torch.nn.Parameter(linear.weight.contiguous()[(...,) + (None,) * len(stride)])
        self.register_parameter(
            "bias", None if linear.bias is None else torch.nn.Parameter(linear.bias)
        )
        synapses.SUBCLASSES[kind].adopt(self).path = linear.path


def __getattr__(name: str) -> type:
    """The neurons hold what they held, and have only moved."""
    if name not in _ADAPTERS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    adapter = importlib.import_module(f"{sequence.__package__}.{_ADAPTERS[name]}")
    return getattr(adapter, name)  # type: ignore[no-any-return]
