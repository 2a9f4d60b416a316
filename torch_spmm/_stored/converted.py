"""The functions that the pickles of converted models name. They may not change.

A graph layer's state is PyG's alone, so our subclasses of those may change freely.
"""

import importlib

_SCOPES = {"graphs": "graph.sharing", "maps": "spiking.deferred"}


def converted_layer(original: type) -> object:
    """An empty layer of the class that converts `original`."""
    from .._convert.graph.rule import SUBCLASSES

    return object.__new__(SUBCLASSES[original])


def scope_hook(scope: str, edge: str) -> object:
    """The hook at the "Begin" or the "End" of a forward whose layers share "graphs" or "maps"."""
    hooks, owner = (
        importlib.import_module(f"torch_spmm._convert.{name}") for name in ("scope", _SCOPES[scope])
    )
    return getattr(hooks, edge)(owner.SCOPE)
