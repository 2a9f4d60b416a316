"""The convolutions that weigh their neighbours by attention, in one pass over the edges."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import linear
from torch_geometric import nn as pyg

from .adjacency import Adjacency, features, for_pyg, is_like, read
from .layer import Converted, forward_only, member
from .linears import add_applied, applied, stock
from .pattern import Pattern

# mypy: disable-error-code="misc, no-any-return"
# ruff: noqa: ANN401

_attention = torch.ops.spmm.csr_attention_arrays.default
_LOOP_REDUCTIONS = ("mean", "add", "sum")


class _Attention(Converted):
    takes_edge_features = False

    @classmethod
    def option_obstacle(cls, layer: Any, reduce: str) -> str | None:
        if reduce != "sum":
            return f"its aggregation, {layer.aggr}, is not a sum"
        if not cls.takes_edge_features and layer._modules.get("lin_edge") is not None:
            return "with edge_dim, it adds a vector to each edge"
        return None


def _read_call(
    layer: Any, x: Any, graph: Any, size: Any, returns_weights: Any
) -> tuple[Adjacency, Tensor, Tensor | None] | None:
    """The graph, and the features of sources and targets, if the call is ours."""
    if returns_weights is not None or (layer.training and layer.dropout != 0):
        return None
    if layer._reduction() is None or layer.node_dim != 0 or (pair := features(x, 0)) is None:
        return None
    adjacency = read(graph, *pair, size, layer.flow)
    # PyG pairs the scores of a CSC tensor's entries by rules of its own, or refuses it.
    return None if adjacency is None or adjacency.layout is torch.sparse_csc else (adjacency, *pair)


def _arrays_and_mask(adjacency: Adjacency, loops: int, dtype: torch.dtype) -> tuple[Any, ...]:
    """The row pointers, the columns, and a bias that removes what PyG's new loops replace."""
    if loops == 0:
        return *adjacency.arrays(), None
    pattern = adjacency.pattern(loops)
    # PyG coalesces a matrix as it adds the loops. Even one that is marked so may have repeats.
    mask = pattern.mask(dtype, merges_repeats=adjacency.is_matrix)
    return pattern.crow, pattern.col, mask


def _joined(layer: Any, heads: Tensor) -> Tensor:
    return heads.flatten(1) if layer.concat else heads.mean(1)


def _finished(out: Tensor, residual: Tensor | None, bias: Tensor | None) -> Tensor:
    out = out if residual is None else out.add_(residual)
    return forward_only(out if bias is None else out.add_(bias))


def _folded(weight: Tensor, vectors: Tensor) -> Tensor:
    """From a weight [H * C, F] and vectors [K, H, C], the weight [K * H, F] that gives the scores.

    Scores then need no temporary of nodes x H x C.
    """
    _, heads, channels = vectors.shape
    return (vectors.unsqueeze(3) * weight.view(heads, channels, -1)).sum(2).flatten(0, 1)


def _foldable(layer: Module) -> Tensor | None:
    own = stock(layer)
    return own[0] if own is not None and own[1] is None else None


def _scores(layer: Module, x: Tensor, vector: Tensor, projected: Tensor | None = None) -> Tensor:
    """Each head of `layer(x)`, which the caller may have as `projected`, times its vector."""
    if (weight := _foldable(layer)) is not None:
        return linear(x, _folded(weight, vector))
    projected = layer(x) if projected is None else projected
    return (projected.unflatten(1, vector.shape[1:]) * vector).sum(2)


class GATConv(_Attention, pyg.GATConv):
    original = pyg.GATConv
    takes_edge_features = True

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Any = None,
        size: Any = None,
        return_attention_weights: Any = None,
    ) -> Any:
        if (call := _read_call(self, x, edge_index, size, return_attention_weights)) is not None:
            loops = self._loops(call[0], call[2], size)
            if loops is not None and (
                edge_attr is None or self._takes(edge_attr, *call[:2], loops)
            ):
                return self._served(*call, loops, edge_attr, isinstance(x, Tensor))
        return super().forward(x, for_pyg(edge_index), edge_attr, size, return_attention_weights)

    def _loops(self, adjacency: Adjacency, target: Tensor | None, size: Any) -> int | None:
        """How many PyG adds, or None where it may count more than there are targets."""
        if not self.add_self_loops:
            return 0
        if size is not None and None in size:
            return None
        if target is None and size is None and adjacency.sources > adjacency.targets:
            return None
        return min(adjacency.sources, adjacency.targets)

    def _takes(self, edge_attr: Any, adjacency: Adjacency, x: Tensor, loops: int) -> bool:
        if adjacency.is_matrix or not is_like(edge_attr, x) or edge_attr.dim() not in (1, 2):
            return False
        if edge_attr.shape[0] != adjacency.indices[0].shape[1]:
            return False
        if self.lin_edge is None:  # PyG then ignores the features
            return True
        fill = self.fill_value
        is_reduced = isinstance(fill, str) and fill in _LOOP_REDUCTIONS and not adjacency.reverses
        is_filled = loops == 0 or is_reduced or isinstance(fill, int | float)
        return is_filled and _foldable(self.lin_edge) is not None

    def _edge_scores(self, pattern: Pattern, edge_attr: Tensor) -> Tensor:
        """[entries, H]. They are linear in the features, so a loop's is reduced as its features."""
        weight = _folded(self.lin_edge.weight, self.att_edge)
        scores = linear(edge_attr if edge_attr.dim() == 2 else edge_attr.unsqueeze(1), weight)
        if pattern.loops == 0:
            return scores.index_select(0, pattern.order)
        if isinstance(self.fill_value, str):
            of_loops = pattern.over_neighbours(scores, self.fill_value)
        else:
            of_loops = (weight.sum(1) * self.fill_value).expand(pattern.loops, -1)
        scores = torch.cat((scores, of_loops)).index_select(0, pattern.order)
        mask = pattern.mask(scores.dtype).unsqueeze(1)
        return scores.where(mask == 0, mask)

    def _served(
        self,
        adjacency: Adjacency,
        source: Tensor,
        target: Tensor | None,
        loops: int,
        edge_attr: Tensor | None,
        is_one_input: bool,
    ) -> Tensor:
        if edge_attr is not None and self.lin_edge is not None:
            pattern = adjacency.pattern(loops)
            crow, col, edge_bias = pattern.crow, pattern.col, self._edge_scores(pattern, edge_attr)
        else:
            crow, col, edge_bias = _arrays_and_mask(adjacency, loops, source.dtype)
        of_root, common, bias = self.res, member(self, "lin"), member(self, "bias")
        residual = None if of_root is None or target is None else applied(of_root, target)
        of_source, of_target = (self.lin_src, self.lin_dst) if common is None else (common, common)
        weight = _foldable(of_source)
        if weight is None:
            value = applied(of_source, source)
        elif self.concat and loops == adjacency.targets:
            # Every node has a loop, so its attention sums to one and carries the bias through.
            value, bias = linear(source, weight, bias), None
        else:
            value = linear(source, weight)
        if weight is not None and common is not None and target is source:
            vectors = torch.cat((member(self, "att_src"), member(self, "att_dst")))
            key, query = linear(source, _folded(weight, vectors)).chunk(2, 1)
        else:
            key = _scores(of_source, source, self.att_src, value)
            if target is None:
                query = key.new_zeros(adjacency.targets, self.heads)
            else:
                known = value if is_one_input and common is not None else None
                query = _scores(of_target, target, self.att_dst, known)
        value = value.view(-1, self.heads, self.out_channels)
        slope = self.negative_slope
        heads = _attention(crow, col, query, key, value, "additive", None, edge_bias, None, slope)
        del value
        return _finished(_joined(self, heads), residual, bias)


class GATv2Conv(_Attention, pyg.GATv2Conv):
    original = pyg.GATv2Conv

    def forward(
        self, x: Any, edge_index: Any, edge_attr: Any = None, return_attention_weights: Any = None
    ) -> Any:
        call = _read_call(self, x, edge_index, None, return_attention_weights)
        if call is None or call[2] is None or edge_attr is not None:
            return super().forward(x, for_pyg(edge_index), edge_attr, return_attention_weights)
        adjacency, source, target = call[0], call[1], call[2]
        loops = min(adjacency.sources, adjacency.targets) if self.add_self_loops else 0
        crow, col, mask = _arrays_and_mask(adjacency, loops, source.dtype)
        shape, of_root = (-1, self.heads, self.out_channels), self.res
        residual = None if of_root is None else applied(of_root, target)
        key = query = applied(self.lin_l, source).view(shape)
        if not (self.share_weights and isinstance(x, Tensor)):
            query = applied(self.lin_r, target).view(shape)
        slope = self.negative_slope
        heads = _attention(crow, col, query, key, key, "gatv2", self.att[0], mask, None, slope)
        del query, key
        return _finished(_joined(self, heads), residual, self.bias)


class TransformerConv(_Attention, pyg.TransformerConv):
    original = pyg.TransformerConv

    def forward(
        self, x: Any, edge_index: Any, edge_attr: Any = None, return_attention_weights: Any = None
    ) -> Any:
        call = _read_call(self, x, edge_index, None, return_attention_weights)
        if call is None or call[2] is None or edge_attr is not None:
            return super().forward(x, for_pyg(edge_index), edge_attr, return_attention_weights)
        adjacency, source, target = call[0], call[1], call[2]
        out = _joined(self, _attention(*adjacency.arrays(), *self._projected(source, target)))
        if self.root_weight and self.lin_beta is None:
            out = add_applied(out, member(self, "lin_skip"), target)
        elif self.root_weight:
            skip = applied(self.lin_skip, target)
            gate = applied(self.lin_beta, torch.cat((out, skip, out - skip), 1)).sigmoid()
            out = out.lerp(skip, gate)
        return forward_only(out)

    def _projected(self, source: Tensor, target: Tensor) -> tuple[Tensor, ...]:
        """The queries, keys and values: from one product where they have one input."""
        layers = [member(self, name) for name in ("lin_query", "lin_key", "lin_value")]
        heads, channels = self.heads, self.out_channels
        owns = [own for own in map(stock, layers) if own is not None and own[1] is not None]
        if target is source and len(owns) == 3:
            weights, biases = zip(*owns, strict=True)
            together = linear(source, torch.cat(weights), torch.cat(biases))
            return together.view(-1, 3, heads, channels).unbind(1)
        pairs = zip(layers, (target, source, source), strict=True)
        return tuple(applied(layer, x).view(-1, heads, channels) for layer, x in pairs)
