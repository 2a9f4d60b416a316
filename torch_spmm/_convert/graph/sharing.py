"""Lets the layers of one forward share what they make from a graph's indices.

Nothing outlives that forward, and nothing is reused without comparing the indices with a copy. On
the CPU a difference makes the layer convert them again. On a GPU the host cannot learn of one
without waiting. There it goes by the tensors' versions, and the comparison becomes an assertion on
the device, for the writes that versions miss. Inference tensors have no version, so on a GPU they
are not shared.
"""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..scope import Scope

_Made = TypeVar("_Made")

_MOST_GRAPHS = (
    256  # more than a model has types of edge; it bounds a forward that loops over graphs
)
_HIDDEN_WRITE = (
    "torch_spmm.convert_gnn: a graph's indices changed between two layers through .data or a "
    "pointer. Write to the tensor itself, or pass a new one"
)


class _Kept(NamedTuple):
    made: Any
    stamp: object
    copies: list[Tensor]
    watch: object  # a weak reference, which drops the entry with its graph


SCOPE = Scope[dict[Hashable, _Kept]]("graphs", dict, dict.clear)


def _compares_on_host(index: Tensor) -> bool:
    return index.is_cpu


def _stamp(graph: object, indices: tuple[Tensor, ...]) -> object:
    """What an ordinary write changes, or None if that cannot be known.

    It holds the stream too, as another would not wait for what is being made.
    """
    tensors = (graph, *indices) if isinstance(graph, Tensor) else indices
    if any(each.is_inference() for each in tensors):
        return None
    first = indices[0]
    stream = torch._C._cuda_getCurrentRawStream(first.get_device()) if first.is_cuda else 0
    places = [(each.data_ptr(), each.shape, each.stride()) for each in indices]
    return stream, places, [each._version for each in tensors]


def shared(
    graph: object, indices: tuple[Tensor, ...], options: Hashable, make: Callable[[], _Made]
) -> _Made:
    """`make()`, which depends only on `options` and on the contents of the graph's `indices`."""
    if torch.compiler.is_compiling() or (kept := SCOPE.current()) is None:
        return make()
    on_host = _compares_on_host(indices[0])
    if (stamp := () if on_host else _stamp(graph, indices)) is None:
        return make()
    key = id(graph), options
    made: _Made
    if (entry := kept.get(key)) is not None and entry.stamp == stamp:
        if not on_host:
            for index, copy in zip(indices, entry.copies, strict=True):
                torch._assert_async(index.eq(copy).all(), _HIDDEN_WRITE)
        if not on_host or all(map(torch.equal, indices, entry.copies)):
            made = entry.made
            return made
    made = make()
    if entry is not None or len(kept) < _MOST_GRAPHS:
        watch = weakref.ref(graph, lambda _: kept.pop(key, None))
        kept[key] = _Kept(made, stamp, [each.clone() for each in indices], watch)
    return made
