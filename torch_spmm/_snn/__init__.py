"""Converts snnTorch and SpikingJelly models.

Pickles of converted models name the classes in this package, so those keep their paths.
"""

import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Protocol

import torch
from torch.nn import Module

from ..nn._layer import has_hooks
from . import synapses
from .sequence import SpikingSequential, as_stage, takes_sequences

_Report = Callable[[str], object] | None

_LIBRARIES = {"snntorch": "for_snntorch", "spikingjelly": "for_spikingjelly"}


class _Library(Protocol):
    def is_neuron(self, module: Module) -> bool: ...
    def obstacle(self, neuron: Module) -> str | None: ...
    def for_sequences(self, neuron: Module) -> Module | None: ...
    def swap(self, neuron: Module) -> None: ...


def _library_of(module: Module) -> _Library | None:
    """A library that was never imported has no layer in the model."""
    for name, adapter in _LIBRARIES.items():
        if name in sys.modules:
            library: _Library = importlib.import_module(f"{__name__}.{adapter}")
            if library.is_neuron(module):
                return library
    return None


def _obstacle(module: Module, parent: Module, library: _Library | None) -> str | None:
    if "forward" in vars(module) or has_hooks(module):
        return "it has forward hooks"
    return library.obstacle(module) if library else synapses.obstacle(module, parent)


def _is_plain_chain(module: Module) -> bool:
    return type(module) in (torch.nn.Sequential, SpikingSequential) and not has_hooks(module)


def _chained(model: Module, prefix: str = "") -> Iterator[tuple[str, Module]]:
    for name, child in model._modules.items():
        if child is not None and _is_plain_chain(child):
            yield from _chained(child, f"{prefix}{name}_")
        elif child is not None:
            yield prefix + name, child


def _unnested(model: Module) -> Module:
    """A new Sequential, with the layers of any inside it in their place."""
    flat = torch.nn.Sequential()
    for name, layer in _chained(model):
        while hasattr(flat, name) or hasattr(SpikingSequential, name):
            name += "_"
        flat.add_module(name, layer)
    flat.training = model.training
    return flat


def _convert(holder: Module, report: _Report, *, may_fuse: bool) -> dict[Module, Module]:
    """Swaps the layers of `holder.model`, but for neurons that it returns sequence layers for."""
    model = holder.get_submodule("model")
    places = [(parent, *item) for parent in holder.modules() for item in parent._modules.items()]
    libraries = {each: found for each in model.modules() if (found := _library_of(each))}
    obstacles: dict[Module, str | None] = {}
    for parent, _, module in places:
        if module is not None and (module in libraries or synapses.is_synapse(module)):
            obstacle = _obstacle(module, parent, libraries.get(module))
            obstacles[module] = obstacles.get(module) or obstacle
    converted = {module for module, obstacle in obstacles.items() if obstacle is None}

    fused = {}
    for stage in model.children() if may_fuse else ():
        keeps_its_meaning = stage in libraries and takes_sequences(stage) == takes_sequences(model)
        can_fuse = stage in converted and keeps_its_meaning
        if can_fuse and (layer := libraries[stage].for_sequences(stage)) is not None:
            fused[stage] = layer
    converted -= {inner for stage in fused for inner in stage.modules()}
    replacements = {each: synapses.converted(each) for each in converted - libraries.keys()}
    lines = [
        f"{name or 'model'}: {f'left: {obstacles[module]}' if obstacles[module] else 'converted'}"
        for name, module in model.named_modules()
        if module in obstacles
    ]

    for parent, name, module in places:  # only now, so that an error leaves the model whole
        if module in replacements:
            setattr(parent, name, replacements[module])
    for neuron in converted & libraries.keys():
        libraries[neuron].swap(neuron)
    if report is not None:
        for line in lines:
            report(line)
    return fused


def convert_snn(model: Module, *, report: _Report = print) -> Module:
    """Converts the linear layers, 1x1 convolutions and neurons of a spiking model, and returns it.

    An ``nn.Sequential`` becomes a new module that takes a whole ``[T, B, ...]`` sequence. In any
    other model the layers are swapped in place, and are called as before. ``report`` gets a line
    for each such layer, which says what was done or why it was left.
    """
    if not isinstance(model, Module):
        raise TypeError(
            f"torch_spmm.convert_snn: expected a module, but got {type(model).__name__}"
        )
    if type(model) is not torch.nn.Sequential or has_hooks(model):
        holder = torch.nn.ModuleDict({"model": model})  # so that the model itself can be replaced
        _convert(holder, report, may_fuse=False)
        return holder["model"]

    flat = _unnested(model)
    uses = [each for _, each in flat.named_modules(remove_duplicate=False) if _library_of(each)]
    shares_neurons = len(set(uses)) < len(uses)  # whose membranes then tie the layers together
    is_multi_step = takes_sequences(flat)
    fused = _convert(torch.nn.ModuleDict({"model": flat}), report, may_fuse=not shares_neurons)
    stages = {"model": flat} if shares_neurons else flat._modules
    return SpikingSequential(
        {
            name: fused.get(layer) or as_stage(layer, is_multi_step)
            for name, layer in stages.items()
            if layer is not None
        }
    )
