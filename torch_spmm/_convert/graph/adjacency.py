"""Reads the features and the graph of a call, in each form that PyG takes.

Whatever is unusual or wrong gives None, so that PyG serves it or raises its own error.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric import EdgeIndex

from ..._construct import plain_edges
from ..._prepared import PreparedOperand
from ..._prepared.storage import Operands
from ..._tensors import DTYPES
from .pattern import Pattern
from .sharing import shared

# ruff: noqa: ANN401

_ops = torch.ops.spmm
_PAIRS = (tuple, list)
_INDEX_TYPES = (torch.int64, torch.int32)


def is_plain(value: object) -> bool:
    """Whether it is a tensor of no subclass, or what a compiler puts in the place of one."""
    kind = type(value)
    if kind is Tensor or kind is Parameter:
        return True
    return torch.compiler.is_compiling() and isinstance(value, Tensor)


def is_like(value: Any, x: Tensor) -> bool:
    """Whether it is a plain dense tensor with the dtype and device of `x`."""
    is_dense = is_plain(value) and value.layout is torch.strided
    return is_dense and value.dtype is x.dtype and value.device == x.device


def features(x: Any, node_dim: int) -> tuple[Tensor, Tensor | None] | None:
    """Those of the sources and of the targets, each [..., nodes, features]."""
    source, target = x if isinstance(x, _PAIRS) and len(x) == 2 else (x, x)
    if not is_plain(source) or source.layout is not torch.strided or source.dtype not in DTYPES:
        return None
    rank = source.dim()
    if rank < 2 or node_dim not in (-2, rank - 2) or not (source.is_cuda or source.is_cpu):
        return None
    if target is source or target is None:
        return source, target
    is_alike = is_like(target, source) and target.dim() == rank
    return (source, target) if is_alike and target.shape[:-2] == source.shape[:-2] else None


class Adjacency:
    """The graph of one call. Its layout is `torch.strided` for a list of edges."""

    reverses = False  # whether the edges run from the second row of indices to the first
    is_sorted = False  # by target
    weights: Tensor | None = None  # by edge number
    prepared: Operands | None = None
    held: Pattern | None = None  # its pattern without new loops, if the caller has that

    def __init__(
        self,
        graph: object,
        layout: torch.layout,
        indices: tuple[Tensor, ...],
        targets: int,
        sources: int,
    ) -> None:
        self.graph, self.layout, self.indices = graph, layout, indices
        self.targets, self.sources = targets, sources

    @property
    def is_matrix(self) -> bool:
        return self.layout is not torch.strided

    def _edges(self) -> Tensor:
        if len(self.indices) == 1:
            return self.indices[0]
        pointers, others = self.indices
        places = torch.arange(others.shape[0], device=others.device)
        return torch.stack((_ops._entry_rows.default(pointers, places), others))

    def pattern(self, loops: int = 0, *, parks_loops: bool = False) -> Pattern:
        options = self.targets, self.sources, loops, self.reverses, self.is_sorted, parks_loops
        return shared(self.graph, self.indices, options, lambda: Pattern(self._edges(), *options))

    def arrays(self) -> tuple[Tensor, ...]:
        """The row pointers and the columns."""
        if self.layout is torch.sparse_csr:
            return self.indices
        pattern = self.pattern()
        return pattern.crow, pattern.col

    def product(
        self, x: Tensor, reduce: str, input: Tensor | None = None, scale: Tensor | None = None
    ) -> Tensor:
        """The reduction of each target's weighted neighbours in `x`, plus `scale * input`."""
        rest = x, input, 1.0, 1.0, scale, None, reduce
        if self.prepared is not None:
            result: Tensor = _ops._prepared_general.default(*self.prepared, *rest, False)
        elif self.layout is torch.sparse_csr:
            result = _ops._csr_product.default(*self.indices, self.weights, *rest)
        else:
            pattern = self.held or self.pattern()
            values = pattern.values(self.weights, x.dtype)
            result = _ops._csr_product.default(pattern.crow, pattern.col, values, *rest)
        return result


def _of_edges(
    graph: Tensor, x: Tensor, targets: int | None, size: Any, reverses: bool
) -> Adjacency | None:
    sources, edges, sorted_by = x.shape[-2], graph, None
    if type(graph) is EdgeIndex:  # PyG goes by its size, and may work a missing one out
        edges, stated, sorted_by = plain_edges(graph)
        if (size is not None and tuple(size) != stated) or (targets is None and None in stated):
            return None
        size = stated
    if edges.dtype not in _INDEX_TYPES or edges.dim() != 2 or edges.shape[0] != 2:
        return None
    if size is not None:
        if len(size) != 2 or not all(each is None or isinstance(each, int) for each in size):
            return None
        targets = size[1] if targets is None else targets
        if size[0] not in (None, sources) or size[1] not in (None, targets):
            return None
    targets = sources if targets is None else targets
    if reverses and targets != sources:
        return None
    adjacency = Adjacency(graph, torch.strided, (edges,), targets, sources)
    adjacency.reverses = reverses
    adjacency.is_sorted = sorted_by == ("row" if reverses else "col")
    return adjacency


def _of_matrix(graph: Any) -> Adjacency | None:
    """A matrix has a row for each target. PyG's result for uncoalesced COO follows no rule."""
    layout, prepared = torch.sparse_csr, None
    if isinstance(graph, PreparedOperand):
        prepared = graph._operands()
        *indices, values = prepared[0][:3]
    elif graph.dim() != 2 or graph.dense_dim() != 0:
        return None
    elif (layout := graph.layout) is torch.sparse_csr:
        indices, values = [graph.crow_indices(), graph.col_indices()], graph.values()
    elif layout is torch.sparse_csc:
        indices, values = [graph.ccol_indices(), graph.row_indices()], graph.values()
    elif layout is torch.sparse_coo and graph.is_coalesced():
        indices, values = [graph.indices()], graph.values()
    else:
        return None
    if prepared is None and not values.requires_grad:
        values = values.detach()  # torch.compile fails on a view of a sparse tensor
    shape = graph.shape
    adjacency = Adjacency(graph, layout, tuple(indices), shape[0], shape[1])
    adjacency.reverses = layout is not torch.sparse_csc
    # PyG marks a COO tensor as coalesced without sorting it, so that mark proves no order.
    adjacency.is_sorted = layout is torch.sparse_csr
    adjacency.weights, adjacency.prepared = values, prepared
    return adjacency


def read(
    graph: Any, source: Tensor, target: Tensor | None, size: Any, flow: str
) -> Adjacency | None:
    """`size` is PyG's (sources, targets), of which either may be None."""
    targets = None if target is None else target.shape[-2]
    reverses = flow != "source_to_target"
    is_tensor = is_plain(graph) or type(graph) is EdgeIndex
    if not (is_tensor or isinstance(graph, PreparedOperand)) or graph.device != source.device:
        return None
    if is_tensor and graph.layout is torch.strided:
        # Which of a pair is the source under a reversed flow differs between PyG's own paths.
        is_ambiguous = reverses and target is not source
        return None if is_ambiguous else _of_edges(graph, source, targets, size, reverses)
    if reverses or (adjacency := _of_matrix(graph)) is None:
        return None
    if adjacency.sources != source.shape[-2] or targets not in (None, adjacency.targets):
        return None
    is_size_right = size is None or tuple(size) == (adjacency.sources, adjacency.targets)
    return adjacency if is_size_right else None


def for_pyg(graph: Any) -> Any:
    """PyG takes no prepared matrix, so it gets the tensor that the matrix stands for."""
    return graph.to_sparse_csr() if isinstance(graph, PreparedOperand) else graph
