"""Layers that hold a fixed sparse matrix, or gain from a sparse input."""

from ._graph import GraphAggregate
from ._linear import SparseLinear
from ._neurons import LIF, RecurrentLIF
from ._spike import SpikeLinear
from ._tile import TileSparseLinear

__all__ = [
    "LIF",
    "GraphAggregate",
    "RecurrentLIF",
    "SparseLinear",
    "SpikeLinear",
    "TileSparseLinear",
]
