"""The convolutions that reduce their neighbours' features with one sparse product."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import linear, normalize
from torch_geometric import nn as pyg
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from ..._prepared import PreparedOperand
from .adjacency import Adjacency, features, for_pyg, is_like, read
from .layer import Converted, forward_only, member
from .linears import add_applied, applied, stock
from .pattern import Pattern

# mypy: disable-error-code="misc, no-any-return"
# ruff: noqa: ANN401

_product = torch.ops.spmm._csr_product.default


def _weighted(layer: Any, adjacency: Adjacency | None, weights: Any, x: Tensor) -> Adjacency | None:
    """The adjacency with the weights that PyG would use: a matrix's values, or those given."""
    if adjacency is None:
        return None
    if adjacency.is_matrix:  # a layer that does not `fuse` treats the values by other rules
        is_served = layer.fuse and weights is None and is_like(adjacency.weights, x)
        return adjacency if is_served else None
    if weights is not None:
        if not is_like(weights, x) or weights.shape != adjacency.indices[0].shape[1:]:
            return None
        adjacency.weights = weights
    return adjacency


def _read_call(
    layer: Any, x: Any, graph: Any, weights: Any, size: Any
) -> tuple[Adjacency, str, Tensor, Tensor | None] | None:
    """The graph, the reduction, and the features of sources and targets, if the call is ours."""
    if (reduce := layer._reduction()) is None or (pair := features(x, layer.node_dim)) is None:
        return None
    adjacency = _weighted(layer, read(graph, *pair, size, layer.flow), weights, pair[0])
    return None if adjacency is None else (adjacency, reduce, *pair)


def _neighbours_and_root(
    adjacency: Adjacency,
    reduce: str,
    source: Tensor,
    of_neighbours: Module,
    root: Tensor | None,
    of_root: Module | None,
) -> Tensor:
    """`of_neighbours(reduce(source)) + of_root(root)`, with the product on the narrower side."""
    own = stock(of_neighbours)
    if own is not None and reduce in ("sum", "mean"):
        weight, rest = own
        outputs, inputs = weight.shape
        if outputs * adjacency.sources < inputs * adjacency.targets and outputs < inputs:
            if root is not None and of_root is not None:
                term = applied(of_root, root, writable=True)
                rest = term if rest is None else term.add_(rest)
            return adjacency.product(linear(source, weight), reduce, rest)
    out = adjacency.product(source, reduce)
    out = applied(of_neighbours, out, writable=True) if own is None else linear(out, *own)
    return out if root is None or of_root is None else add_applied(out, of_root, root)


class GCNConv(Converted, pyg.GCNConv):
    original = pyg.GCNConv

    _cached_edge_index: Any
    # With cached=True: a key, the cache whose id is in that key, and the pattern of its edges.
    _converted_cache: tuple[object, object, Pattern] | None = None

    @staticmethod
    def option_obstacle(layer: Any, reduce: str) -> str | None:
        if layer.normalize and reduce != "sum":
            return f"it normalizes, and its aggregation, {layer.aggr}, is not a sum"
        return None

    def forward(self, x: Any, edge_index: Any, edge_weight: Any = None) -> Tensor:
        if (out := self._served(x, edge_index, edge_weight)) is None:
            return super().forward(x, for_pyg(edge_index), edge_weight)
        return forward_only(out)

    def _served(self, x: Any, graph: Any, weights: Any) -> Tensor | None:
        if not isinstance(x, Tensor):
            return None
        normalizes, cache = self.normalize, self._cached_edge_index
        if normalizes and cache is not None and isinstance(graph, Tensor | PreparedOperand):
            (graph, weights), normalizes = cache, False
        if (call := _read_call(self, x, graph, weights, None)) is None:
            return None
        adjacency, reduce, _, _ = call
        if not normalizes:
            if cache is not None and graph is cache[0]:
                adjacency.held = self._pattern_of_cache(cache, adjacency)
            return self._transformed(x, reduce, adjacency.product)
        if adjacency.layout is torch.sparse_csc:  # PyG refuses it
            return None
        if self.cached:  # PyG's own function fills the cache, as PyG may have to serve a later call
            options = self.improved, self.add_self_loops, self.flow, x.dtype
            self._cached_edge_index = gcn_norm(for_pyg(graph), weights, adjacency.sources, *options)
            return self._served(x, graph, weights)
        loops = adjacency.sources if self.add_self_loops else 0
        parks = loops > 0 and not adjacency.is_matrix
        pattern = adjacency.pattern(loops, parks_loops=parks)
        if adjacency.weights is None:  # PyG then ignores `improved`
            values = pattern.normalized(x.dtype)
        else:
            fill, adds = 2.0 if self.improved else 1.0, adjacency.is_matrix
            values = pattern.normalized_weights(adjacency.weights, fill, adds_to_loops=adds)

        def product(b: Tensor, reduce: str, bias: Tensor | None) -> Tensor:
            out = _product(pattern.crow, pattern.col, values, b, bias, 1.0, 1.0, None, None, reduce)
            return out.narrow(-2, 0, loops).contiguous() if parks else out

        return self._transformed(x, reduce, product)

    def _transformed(self, x: Tensor, reduce: str, product: Any) -> Tensor:
        """With the product on the narrower side of the linear layer."""
        layer, bias = member(self, "lin"), member(self, "bias")
        if (own := stock(layer)) is None:
            return product(layer(x), reduce, bias)
        weight, inner_bias = own
        if weight.shape[0] > weight.shape[1] and inner_bias is None and reduce in ("sum", "mean"):
            return linear(product(x, reduce, None), weight, bias)
        return product(linear(x, weight, inner_bias), reduce, bias)

    def _pattern_of_cache(self, cache: object, adjacency: Adjacency) -> Pattern | None:
        """Kept only where the cached edges are PyG's private copy, which nothing writes."""
        if torch.compiler.is_compiling() or adjacency.is_matrix or not self.add_self_loops:
            return None
        key = id(cache), adjacency.sources, adjacency.reverses
        if self._converted_cache is not None and self._converted_cache[0] == key:
            return self._converted_cache[2]
        if adjacency.indices[0].is_cuda and torch.cuda.is_current_stream_capturing():
            return None
        self._converted_cache = key, cache, adjacency.pattern()
        return self._converted_cache[2]

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._converted_cache = None

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        state.pop("_converted_cache", None)
        return state


class SAGEConv(Converted, pyg.SAGEConv):
    original = pyg.SAGEConv

    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        if (call := _read_call(self, x, edge_index, None, size)) is None:
            return super().forward(x, for_pyg(edge_index), size)
        adjacency, reduce, source, root = call
        if self.project and hasattr(self, "lin"):
            source = applied(self.lin, source, writable=True).relu_()
        of_neighbours = member(self, "lin_l")
        of_root = member(self, "lin_r") if self.root_weight else None
        out = _neighbours_and_root(adjacency, reduce, source, of_neighbours, root, of_root)
        return forward_only(normalize(out, dim=-1) if self.normalize else out)


class GraphConv(Converted, pyg.GraphConv):
    original = pyg.GraphConv

    def forward(self, x: Any, edge_index: Any, edge_weight: Any = None, size: Any = None) -> Tensor:
        # On an EdgeIndex that is sorted by column, PyG's fused path ignores a reversed flow.
        is_odd = self.flow != "source_to_target" and getattr(edge_index, "is_sorted_by_col", False)
        if is_odd or (call := _read_call(self, x, edge_index, edge_weight, size)) is None:
            return super().forward(x, for_pyg(edge_index), edge_weight, size)
        adjacency, reduce, source, root = call
        of_neighbours, of_root = member(self, "lin_rel"), member(self, "lin_root")
        out = _neighbours_and_root(adjacency, reduce, source, of_neighbours, root, of_root)
        return forward_only(out)


class GINConv(Converted, pyg.GINConv):
    original = pyg.GINConv

    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        if (call := _read_call(self, x, edge_index, None, size)) is not None:
            adjacency, reduce, source, root = call
            if root is None:
                return self.nn(forward_only(adjacency.product(source, reduce)))
            eps = self.eps
            if root.shape[-1] == source.shape[-1] and is_like(eps, root) and eps.shape == (1,):
                return self.nn(forward_only(adjacency.product(source, reduce, root, eps + 1)))
        return super().forward(x, for_pyg(edge_index), size)
