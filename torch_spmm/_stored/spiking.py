"""Migrates the state dicts of spiking models that were converted in format 1.

That format replaced layers: a linear one held `format`, and a 1x1 convolution held one as `linear`.
In a Sequential, nested names were joined by underscores, a fused neuron held our LIF's tensors, and
a layer that was left lay under `layer`. A converted model now has the keys of its original.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ..nn._layer import has_hooks
from . import state_dicts

_SHARED = "model.layer."  # all of a Sequential that used a neuron twice lay under it


def _take_format(state: dict[str, Any], key: str) -> None:
    number: object = state_dicts.fetch(state, key).tolist()
    state_dicts.require(number == 1, key, "1, the only format that has it", number)
    del state[key]


def upgrade_synapse(layer: Module, state: dict[str, Any], prefix: str) -> None:
    old = prefix + "linear." if prefix + "linear.format" in state else prefix
    if old + "format" not in state:
        return
    _take_format(state, old + "format")
    if old + "bias" in state:
        state[prefix + "bias"] = state.pop(old + "bias")
    weight = state_dicts.fetch(state, old + "weight")
    del state[old + "weight"]
    state[prefix + "weight"] = weight[(...,) + (None,) * len(getattr(layer, "kernel_size", ()))]
    for name in ("weight", "bias"):  # pruning masks were applied before saving
        if f"{name}_mask" in layer._buffers and prefix + name in state:
            pruned = state[f"{prefix}{name}_orig"] = state.pop(prefix + name)
            state[f"{prefix}{name}_mask"] = (pruned != 0).to(pruned.dtype)


def _upgrade_node(node: Any, state: dict[str, Any], prefix: str) -> None:  # noqa: ANN401
    """SpikingJelly keeps in attributes what format 1 held in tensors."""
    beta, threshold = (state_dicts.fetch(state, prefix + name) for name in ("beta", "threshold"))
    own_beta = 1 - 1 / node.tau if hasattr(node, "tau") else 1.0
    fits = beta.numel() == threshold.numel() == 1 and (beta == 1) == (own_beta == 1)
    state_dicts.require(bool(fits), prefix + "beta", f"that of a {type(node).__name__}", beta)
    if beta != own_beta:
        node.tau = 1 / (1 - float(beta))
    if threshold != node.v_threshold:
        node.v_threshold = float(threshold)
    del state[prefix + "beta"], state[prefix + "threshold"]


def _upgrade_neuron(neuron: Module, state: dict[str, Any], prefix: str) -> None:
    _take_format(state, prefix + "format")
    if hasattr(neuron, "v_threshold"):
        return _upgrade_node(neuron, state, prefix)
    if prefix + "weight" in state:
        state[prefix + "recurrent.weight"] = state.pop(prefix + "weight").t()
    if prefix + "bias" in state:
        state[prefix + "recurrent.bias"] = state.pop(prefix + "bias")
    own: dict[str, Tensor] = neuron.state_dict()
    state[prefix + "graded_spikes_factor"] = torch.ones_like(own["graded_spikes_factor"])
    state[prefix + "reset_mechanism_val"] = own["reset_mechanism_val"]


def _leaves(model: Module, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Module]]:
    for name, layer in model._modules.items():
        is_chain = type(layer) is torch.nn.Sequential or hasattr(layer, "from_rest")
        if layer is not None and is_chain and not has_hooks(layer):
            yield from _leaves(layer, (*path, name))
        elif layer is not None:
            yield (*path, name), layer


def _old_names(model: Module) -> dict[str, tuple[str, Module]]:
    """For each layer's name in format 1, its present one and the layer."""
    names: dict[str, tuple[str, Module]] = {}
    for path, layer in _leaves(model):
        name = "_".join(path)
        while name in names or name == "stream" or hasattr(torch.nn.Sequential, name):
            name += "_"
        names[name] = ".".join(path), layer
    return names


def upgrade_sequence(model: Module, state: dict[str, Any], prefix: str) -> None:
    keys = [key for key in state if key.startswith(prefix)]
    marked = {key for key in keys if key.endswith(".format") or ".layer." in key}
    if not marked or marked <= model.state_dict(prefix=prefix, keep_vars=True).keys():
        return
    names, moved = _old_names(model), {}
    for key in keys:
        name, _, rest = key.removeprefix(prefix).removeprefix(_SHARED).partition(".")
        if name in names:
            rest = rest if key.startswith(prefix + _SHARED) else rest.removeprefix("layer.")
            moved[f"{prefix}{names[name][0]}.{rest}"] = state.pop(key)
    state.update(moved)
    for name, layer in names.values():
        is_library_neuron = hasattr(layer, "v_threshold") or hasattr(layer, "reset_mem")
        if is_library_neuron and f"{prefix}{name}.format" in state:
            _upgrade_neuron(layer, state, f"{prefix}{name}.")
