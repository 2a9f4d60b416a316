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
from torch.nn.modules.conv import _ConvNd

from ..walker import Decision, Report, Survey, check_model, convert
from . import convolution, synapses
from .convolution import Convolution
from .copying import copied
from .deferred import SCOPE, Settle
from .kinds import is_a, is_stock
from .sequence import SpikingSequential

_CALLER = "torch_spmm.convert_snn"
_LIBRARIES = {"snntorch": "for_snntorch", "spikingjelly": "for_spikingjelly"}
_NEURONS = (("snntorch", "SpikingNeuron"), ("spikingjelly", "BaseNode"))


def _subclasses() -> list[type[Module]]:
    """Our classes. A library that was never imported has no layer here."""
    found = [*synapses.SUBCLASSES.values(), *convolution.SUBCLASSES]
    for library, adapter in _LIBRARIES.items():
        if library in sys.modules:
            found += importlib.import_module(f"{__name__}.{adapter}").SUBCLASSES
    return found


def _subclass_for(layer: Any, subclasses: list[type[Module]]) -> Any:  # noqa: ANN401
    is_pointwise = isinstance(layer, _ConvNd) and Convolution.is_pointwise(layer)  # type: ignore[arg-type]
    fitting = (each for each in subclasses if type(layer) in (each, each.__bases__[-1]))
    return next((e for e in fitting if issubclass(e, synapses.Pointwise) == is_pointwise), None)


def _is_known(layer: Module, survey: Survey) -> bool:
    """Whether a layer that no rule converts is PyTorch's or ours, or only a part or a container."""
    is_ours = type(layer).__module__.startswith("torch_spmm.")
    is_part = is_a(layer, "spikingjelly", "SurrogateFunctionBase") or any(
        is_a(parent, *base) for parent, _ in survey.places[layer] for base in _NEURONS
    )
    is_container = bool(layer._modules) and not is_a(layer, "snntorch", "LeakyParallel")
    return is_stock(layer) or is_ours or is_part or is_container


def _rule(
    subclasses: list[type[Module]], left: list[Module], layer: Module, survey: Survey
) -> Decision | None:
    """It adds to `left` the layers that it leaves, whose code may do anything with their input."""
    ours, name = _subclass_for(layer, subclasses), type(layer).__name__
    if ours is not None and "forward" in vars(layer):
        decision = Decision("its forward was replaced")
    elif ours is not None:
        decision = ours.decide(layer, survey)
    elif any(is_a(layer, *base) for base in _NEURONS):
        decision = Decision(f"no rule converts its class, {name}")
    elif _is_known(layer, survey):
        return None
    else:
        decision = Decision(f"what its class, {name}, does is not known")
    if decision.apply is None:
        left.append(layer)
    return decision


def _converted(model: Module, report: Report) -> Module:
    left: list[Module] = []
    model = convert(model, [partial(_rule, _subclasses(), left)], report)
    if not any(isinstance(each, Convolution) and each is not model for each in model.modules()):
        return model
    if not isinstance(model, SpikingSequential):
        SCOPE.attach(model)
    for layer in left:
        Settle.attach(layer)
    return model


def convert_snn(
    model: Module,
    *,
    report: Report = print,
    inplace: bool = False,
    stepwise: bool | None = None,
    from_rest: bool = False,
) -> Module:
    """Converts the linear layers, convolutions and neurons of a spiking model, and returns it.

    An ``nn.Sequential`` gives a new module that takes a whole ``[T, B, ...]`` sequence from rest.
    With ``inplace``, and in any other model, the layers change in place and are called as before.
    ``report`` gets a line for each layer that holds real work, and one with the share left.

    Two options settle what the new module would otherwise refuse to guess. ``stepwise`` says
    whether the original is called once for each step, where its layers do not show that.
    ``from_rest`` says that every call is a new sequence, where it could also continue the last.
    """
    check_model(_CALLER, model)
    if inplace or type(model) is not torch.nn.Sequential:
        if stepwise is not None or from_rest:
            raise ValueError(
                f"{_CALLER}: expected neither stepwise nor from_rest, as a model that is "
                f"converted in place is called as before"
            )
        return _converted(model, report)
    sequence = SpikingSequential.of(copied(model), stepwise, from_rest)
    for parameter in sequence.parameters():
        parameter.requires_grad = False
    return _converted(sequence, report)
