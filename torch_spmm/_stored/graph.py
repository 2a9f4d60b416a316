"""What the pickles of converted PyTorch Geometric models name, beside PyG's own classes.

A layer's state is PyG's alone, so our subclasses may change freely. These functions may not.
"""


def converted_layer(original: type) -> object:
    """An empty layer of the class that converts `original`."""
    from .._convert.graph.rule import SUBCLASSES

    return object.__new__(SUBCLASSES[original])


def sharing_hook(name: str) -> object:
    """The hook at the "begin" or the "end" of a forward whose layers share their graph."""
    from .._convert.graph import sharing

    return {"begin": sharing.Begin, "end": sharing.End}[name]()
