"""A graph convolution through convert_gnn, beside the same layer of PyTorch Geometric.

PyG is imported only for these points, as that takes seconds.
"""

import copy
from functools import lru_cache, partial

import torch
from torch import Tensor
from torch.nn import Module

import torch_spmm
from torch_spmm import _timing
from torch_spmm._compare.peers import Entrant

from .. import matrices, memory
from .. import registry as keys
from ..records import Figures
from ..registry import OURS, Point, Workload, register

_LAYERS = ("GCNConv", "SAGEConv", "GraphConv", "GATConv", "GATv2Conv", "TransformerConv")
_WITH_HEADS = _LAYERS[3:]
_HEADS = 8
_COPIES = 4  # of the edges, each in another order
_DEGREE = 16  # of the graph that a size stands for
_FANOUT = 10  # the most edges into a node of a minibatch
_TOLERANCE = 1e-4  # of the largest result

_pattern = lru_cache(maxsize=1)(matrices.get)


def _layer(name: str, width: int) -> Module:
    from torch_geometric import nn as pyg

    if name in _WITH_HEADS and width % _HEADS:
        raise ValueError(f"expected a width that {_HEADS} heads divide, but got {width}")
    make = getattr(pyg, name)
    has_heads = name in _WITH_HEADS
    layer: Module = make(width, width // _HEADS, _HEADS) if has_heads else make(width, width)
    for parameter in layer.parameters():
        if parameter.dim() == 1:  # some biases start at zero, which would check nothing
            torch.nn.init.normal_(parameter, std=0.1)
    return layer.eval().requires_grad_(False)


def _minibatch(edges: Tensor, nodes: int, count: int) -> tuple[Tensor, int]:
    """As a neighbour sampler gives: a few edges into each of some random nodes, sorted by target.

    Only the nodes that they touch are kept, and the targets come first.
    """
    sources, targets = torch.randperm(nodes, device=edges.device)[edges]
    targets, order = targets.sort()
    rank = torch.arange(len(targets), device=edges.device) - torch.searchsorted(targets, targets)
    sampled = torch.stack([sources[order], targets])[:, rank < _FANOUT][:, :count]
    kept, renumbered = sampled.unique(return_inverse=True)
    return renumbered, len(kept)


def _graphs(point: Point, device: str) -> tuple[list[Tensor], int] | None:
    """Copies of one graph's edges, and its number of nodes."""
    pattern = _pattern(point.matrix or f"drawn{point.size}x{_DEGREE}", device)
    if pattern.rows != pattern.columns:
        return None
    targets = torch.repeat_interleave(pattern.crow.diff().long())
    edges = torch.stack([pattern.col.long(), targets])
    if point.minibatch:
        edges, nodes = _minibatch(edges, pattern.rows, point.minibatch)
        return [edges.clone() for _ in range(_COPIES)], nodes
    orders = (torch.randperm(pattern.nnz, device=device) for _ in range(_COPIES))
    return [edges[:, order] for order in orders], pattern.rows


@register("gnn", keys.MATRIX, keys.SIZE, keys.WIDTH, keys.choice("layer", "GCNConv", _LAYERS),
          keys.count("minibatch", 0), keys.peers("pyg"), keys.EXTRAS)  # fmt: skip
def gnn(point: Point, device: str) -> Workload | None:
    if (drawn := _graphs(point, device)) is None:
        return None
    graphs, nodes = drawn
    original = _layer(point.layer, point.width).to(device)
    converted = torch_spmm.convert_gnn(copy.deepcopy(original), report=None)
    x = torch.randn(nodes, point.width, device=device)
    expected = copy.deepcopy(original).double()(x.double(), graphs[0])
    ours, theirs = ([partial(layer, x, each) for each in graphs] for layer in (converted, original))

    def check(result: Tensor) -> None:
        if (
            not (error := float((result - expected).abs().max() / expected.abs().max()))
            < _TOLERANCE
        ):
            raise ArithmeticError(f"the result differs from PyG's in float64 by {error:.1e}")

    def figures() -> Figures:
        sizes: Figures = {"nodes": nodes, "entries": graphs[0].shape[1]}
        if not (point.extras and x.is_cuda):
            return sizes
        return sizes | {
            "peak_bytes": memory.peak(ours[0]),
            "pyg_peak_bytes": memory.peak(theirs[0]),
        }

    wall = partial(_timing.wall_samples, cuda=x.is_cuda)
    return Workload(
        0,
        graphs[0].nbytes + 2 * x.nbytes,
        Entrant(OURS, lambda: ours, check, "convert_gnn"),
        [Entrant("pyg", lambda: theirs, check)],
        timers={OURS: wall, "pyg": partial(wall, rounds=5)},
        figures=figures,
    )
