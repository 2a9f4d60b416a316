"""Layers that hold a fixed sparse matrix."""

from ._graph import GraphAggregate
from ._linear import SparseLinear

__all__ = ["GraphAggregate", "SparseLinear"]
