"""Converts snnTorch and SpikingJelly models.

A converted layer is the same object with a subclass of its class. So it keeps its parameters,
hooks and keys, the libraries' helpers find it, and every call reads its present settings.
"""

import importlib
import sys
from functools import partial
from typing import Any

import torch
from torch.nn import Module

from ..walker import Decision, Report, Survey, check_model, convert
from . import synapses
from .copying import copied
from .kinds import is_a, is_stock
from .sequence import SpikingSequential

_CALLER = "torch_spmm.convert_snn"
_LIBRARIES = {"snntorch": "for_snntorch", "spikingjelly": "for_spikingjelly"}
_NEURONS = (("snntorch", "SpikingNeuron"), ("spikingjelly", "BaseNode"))


def _subclasses() -> dict[type, type[Module]]:
    """Our class for each that we convert. A library that was never imported has no layer here."""
    found: dict[type, type[Module]] = dict(synapses.SUBCLASSES)
    for library, adapter in _LIBRARIES.items():
        if library in sys.modules:
            found |= importlib.import_module(f"{__name__}.{adapter}").SUBCLASSES
    return found | {ours: ours for ours in found.values()}


def _rule(subclasses: dict[type, Any], layer: Module, survey: Survey) -> Decision | None:
    ours, name = subclasses.get(type(layer)), type(layer).__name__
    if ours is not None and "forward" in vars(layer):
        return Decision("its forward was replaced")
    if ours is not None:
        return ours.decide(layer, survey)  # type: ignore[no-any-return]
    if any(is_a(layer, *base) for base in _NEURONS):
        return Decision(f"no rule converts its class, {name}")
    is_ours = type(layer).__module__.startswith("torch_spmm.")
    is_part = is_a(layer, "spikingjelly", "SurrogateFunctionBase") or any(
        is_a(parent, *base) for parent, _ in survey.places[layer] for base in _NEURONS
    )
    is_container = layer._modules and not is_a(layer, "snntorch", "LeakyParallel")
    if is_stock(layer) or is_ours or is_part or is_container:
        return None
    return Decision(f"what its class, {name}, does is not known")


def convert_snn(
    model: Module,
    *,
    report: Report = print,
    inplace: bool = False,
    stepwise: bool | None = None,
    from_rest: bool = False,
) -> Module:
    """Converts the linear layers, 1x1 convolutions and neurons of a spiking model, and returns it.

    An ``nn.Sequential`` gives a new module that takes a whole ``[T, B, ...]`` sequence from rest.
    With ``inplace``, and in any other model, the layers change in place and are called as before.
    ``report`` gets a line for each layer that holds real work, and one with the share left.

    Two options settle what the new module would otherwise refuse to guess. ``stepwise`` says
    whether the original is called once for each step, where its layers do not show that.
    ``from_rest`` says that every call is a new sequence, where it could also continue the last.
    """
    check_model(_CALLER, model)
    rules = [partial(_rule, _subclasses())]
    if inplace or type(model) is not torch.nn.Sequential:
        if stepwise is not None or from_rest:
            raise ValueError(
                f"{_CALLER}: expected neither stepwise nor from_rest, as a model that is "
                f"converted in place is called as before"
            )
        return convert(model, rules, report)
    sequence = SpikingSequential.of(copied(model), stepwise, from_rest)
    for parameter in sequence.parameters():
        parameter.requires_grad = False
    return convert(sequence, rules, report)
