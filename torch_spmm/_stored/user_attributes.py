"""What users attach to a layer (hooks, attributes, tensors, modules), which copies must keep.

Layers that are rebuilt from their weights pickle these apart from what is their own.
"""

from collections.abc import Collection, Mapping
from typing import Any

from torch.nn import Module

_BY_NAME = ("_parameters", "_buffers", "_modules")
_UNSAVED = "_non_persistent_buffers_set"


def of(layer: Module, own: Collection[str]) -> dict[str, Any]:
    """The part of the layer's `__dict__` that a new layer would not have."""
    blank = vars(Module())
    state = {
        key: value
        for key, value in vars(layer).items()
        if key not in own and key not in ("training", "_compiled_call_impl")
    }
    for key in _BY_NAME:
        state[key] = {name: each for name, each in state[key].items() if name not in own}
    state[_UNSAVED] = {name for name in state[_UNSAVED] if name not in own}
    return {key: value for key, value in state.items() if key not in blank or value != blank[key]}


def restore(layer: Module, additions: Mapping[str, Any]) -> None:
    for key, value in additions.items():
        if key in (*_BY_NAME, _UNSAVED):
            vars(layer)[key].update(value)
        else:
            vars(layer)[key] = value
