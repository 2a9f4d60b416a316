"""Chooses each layer's path by timing it."""

import copy
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from . import _timing
from ._convert.spiking.sequence import SpikingSequential
from .nn._layer import OwnHook
from .nn._paths import HasPaths

_MOST_INPUTS = 4  # kept for a layer that is called many times, as in a loop over time
_DENSE_MARGIN = 0.97  # a close call goes to the dense product, whose time no input changes


class _Recorder(OwnHook):
    """Keeps, for each layer that it is hooked to, a few inputs spread over its calls."""

    def __init__(self) -> None:
        self.seen: dict[HasPaths, list[Tensor]] = {}
        self._calls: dict[HasPaths, int] = {}

    def __call__(self, layer: HasPaths, args: tuple[Tensor, ...], named: dict[str, Tensor]) -> None:
        count = self._calls[layer] = self._calls.get(layer, 0) + 1
        spacing = 1 << max(count.bit_length() - _MOST_INPUTS.bit_length() + 1, 0)
        if count % spacing == 0:
            x = (*args, *named.values())[0]
            self.seen[layer] = [*self.seen.get(layer, [])[1 - _MOST_INPUTS :], x.clone()]


def _rest_sequences(model: torch.nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, SpikingSequential):
            module.rest()


def _inputs(
    model: torch.nn.Module, sample: Sequence[object], options: dict[str, object]
) -> dict[HasPaths, list[Tensor]]:
    layers, record = [each for each in model.modules() if isinstance(each, HasPaths)], _Recorder()
    hooks = [layer.register_forward_pre_hook(record, with_kwargs=True) for layer in layers]
    modes = {module: module.training for module in model.modules()}
    try:
        _rest_sequences(model)
        model.eval()(*sample, **options)
    finally:
        _rest_sequences(model)
        for hook in hooks:
            hook.remove()
        for module, training in modes.items():
            module.training = training
    return record.seen


def _twin(layer: HasPaths) -> HasPaths:
    """It has its own tensors, and shares the rest: a hook may lead to the whole model."""
    twin = object.__new__(type(layer))
    vars(twin).update(vars(layer))
    for kind in ("_parameters", "_buffers"):
        vars(twin)[kind] = {
            k: None if v is None else v.clone() for k, v in vars(layer)[kind].items()
        }
    if "matrix" in layer._modules:
        vars(twin)["_modules"] = layer._modules | {"matrix": copy.deepcopy(layer.matrix)}
    return twin


def _fastest(layer: HasPaths, inputs: Sequence[Tensor]) -> str:
    """Times copies, so that the weights leave the cache as they do in a whole model."""
    tensors = [*layer.parameters(), *layer.buffers(), inputs[0]]
    on_gpu = inputs[0].is_cuda
    count = _timing.copies_needed(sum(each.nbytes for each in tensors)) if on_gpu else 1
    twins = [_twin(layer) for _ in range(count)]
    turns = range(max(count, len(inputs)))
    calls = [partial(twins[i % count].forward, inputs[i % len(inputs)].clone()) for i in turns]
    times = {}
    for path in (each for each in layer.paths if each != "auto"):
        for twin in twins:
            twin.path = path
        if on_gpu:
            with torch.cuda.device(inputs[0].device):
                times[path] = _timing.graph_time(calls, replays=5)
        else:
            times[path] = _timing.wall_time(calls, cuda=False, rounds=3)
    times["dense"] *= _DENSE_MARGIN
    return min(times, key=times.__getitem__)


def calibrate(model: torch.nn.Module, *sample: object, **options: object) -> dict[str, str]:
    """Runs ``model(*sample, **options)`` once, and gives each layer its fastest path for that.

    It covers the layers that have a ``path``. Returns the chosen paths by the layers' names; a
    layer that the sample does not reach keeps its path, and is left out. A converted Sequential is
    left at rest; other neurons need a reset afterwards, as after any other call.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"torch_spmm.calibrate: expected a module, but got {type(model).__name__}")
    with torch.no_grad():
        inputs = _inputs(model, sample, options)
        chosen = {
            layer: _fastest(layer, each) for layer, each in inputs.items() if each[-1].numel() > 0
        }
    for layer, path in chosen.items():
        layer.path = path
    return {name: chosen[each] for name, each in model.named_modules() if each in chosen}
