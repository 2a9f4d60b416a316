"""Graphs, layers and comparisons for the tests of convert_gnn."""

import contextlib
import copy
from unittest import mock

import torch
from torch import Tensor, nn
from torch_geometric import nn as pyg

import torch_spmm

NODES, WIDTH = 13, 8


def gin(inputs, outputs, **options):
    return pyg.GINConv(nn.Sequential(nn.Linear(inputs, outputs), nn.Tanh()), **options)


LAYERS = {
    "gcn": pyg.GCNConv,
    "sage": pyg.SAGEConv,
    "gin": gin,
    "graph": pyg.GraphConv,
    "gat": pyg.GATConv,
    "gatv2": pyg.GATv2Conv,
    "transformer": pyg.TransformerConv,
}


def layer(name, device, inputs=WIDTH, outputs=WIDTH, **options):
    """In float64, with no parameter left at a start of zero."""
    made = LAYERS[name](inputs, outputs, **options).to(device, torch.float64).eval()
    for parameter in made.parameters():
        if not nn.parameter.is_lazy(parameter):
            nn.init.normal_(parameter, std=0.4)
    return made


def edges(device, sources=NODES, targets=NODES):
    """Unsorted, with repeats, with loops on nodes 1 (twice) and 2, and none into the last node."""
    drawn = torch.stack([torch.randint(sources, (40,)), torch.randint(targets - 1, (40,))])
    every = torch.cat([drawn, drawn[:, :5], torch.tensor([[1, 2, 1], [1, 2, 1]])], 1)
    return every[:, torch.randperm(every.shape[1])].to(device)


def random(device, *shape):
    return torch.randn(shape or (NODES, WIDTH), dtype=torch.float64).to(device)


def weights_for(edge_index):
    """On a GPU a node's loops weigh the same, as PyG there keeps any one of them."""
    weights = random(edge_index.device, edge_index.shape[1]).abs() + 0.1
    sources, targets = edge_index
    return weights.where(sources != targets, 0.25 * (sources + 1)) if weights.is_cuda else weights


def converted(model):
    return torch_spmm.convert_gnn(copy.deepcopy(model), report=None)


def report_of(model):
    lines = []
    torch_spmm.convert_gnn(model, report=lines.append)
    return lines


@contextlib.contextmanager
def calls_of_pyg():
    """Lists the layers that pass messages in PyG's code, all of whose paths check their input."""
    calls, check = [], pyg.MessagePassing._check_input

    def counted(self, *arguments, **options):
        calls.append(self)
        return check(self, *arguments, **options)

    with mock.patch.object(pyg.MessagePassing, "_check_input", counted):
        yield calls


def assert_same(result, expected):
    """PyG's sums on a GPU come in any order, so not even its own results are equal."""
    example = expected
    while not isinstance(example, Tensor):
        example = next(iter(example.values() if isinstance(example, dict) else example))
    tolerance = 1e-9 if example.dtype == torch.float64 else 2e-4
    torch.testing.assert_close(result, expected, rtol=tolerance, atol=tolerance)


def check(original, *arguments, served=True, ours=None, **options):
    """That the converted model gives the original's result, and in whose code."""
    ours = converted(original) if ours is None else ours
    with torch.no_grad():
        torch.manual_seed(1)
        with calls_of_pyg() as calls:
            result = ours(*arguments, **options)
        torch.manual_seed(1)
        assert_same(result, original(*arguments, **options))
    assert bool(calls) != served
    return ours


class Two(nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


def two(name, device, **options):
    return Two(layer(name, device, **options), layer(name, device, **options)).eval()
