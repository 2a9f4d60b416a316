"""`backward` raises also where a tensor reached a product through a constructor."""

import copy
import gc
import pickle
import weakref

import pytest
import torch

import torch_spmm
from torch_spmm import nn


def _edges(w):
    return torch.tensor([[0, 1, 1, 0], [1, 0, 1, 1]], device=w.device)


def _eye(w):
    return torch.eye(4, device=w.device)


def _with_values(w):
    p = torch_spmm.prepare(_eye(w))
    p.set_values(w)
    return p


def _times(a):
    return lambda x: torch_spmm.mm(a, x[: a.shape[1]])


LAYERS = {
    "prepare": lambda w: torch_spmm.prepare(w.diag().to_sparse_csr()),
    "set_values": _with_values,
    "GraphAggregate": lambda w: nn.GraphAggregate(w.diag().to_sparse(), normalize="gcn"),
    "its edges": lambda w: nn.GraphAggregate.from_edge_index(_edges(w), 4, w),
    "its bias": lambda w: nn.GraphAggregate(_eye(w), bias=w),
    "SparseLinear": lambda w: nn.SparseLinear(w.diag()),
    "a bias": lambda w: nn.SparseLinear(_eye(w), w),
    "SpikeLinear": lambda w: nn.SpikeLinear(w.diag()),
    "TileSparseLinear": lambda w: nn.TileSparseLinear(_eye(w), w),
    "LIF": lambda w: nn.LIF(0.5, w),
    "RecurrentLIF": lambda w: nn.RecurrentLIF(w.diag().to_sparse_csr(), 0.5),
}
PRODUCTS = LAYERS | {
    "from_edge_index": lambda w: _times(torch_spmm.from_edge_index(_edges(w), 2, w)),
    "on the right": lambda w: lambda x: torch_spmm.mm(x, _with_values(w)),
}


def _output(layer, device):
    result = layer(torch.ones(4, 4, device=device))
    return result[0] if isinstance(result, tuple) else result


@pytest.mark.parametrize("is_leaf", [True, False])
@pytest.mark.parametrize("make", PRODUCTS.values(), ids=PRODUCTS)
def test_backward_raises(device, make, is_leaf):
    w = torch.ones(4, device=device, requires_grad=True)
    layer = make(w if is_leaf else w.sigmoid())
    for differentiate in (torch.Tensor.backward, lambda loss: torch.autograd.grad(loss, w)):
        with pytest.raises(RuntimeError, match="forward only"):
            differentiate(_output(layer, device).relu_().sum() + w.sum())


@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
def test_copies_and_layers_made_without_grad_are_free(make):
    w = torch.ones(4, requires_grad=True)
    layer = make(w)
    with torch.no_grad():
        free = make(w)
    for each in (free, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert not _output(each, "cpu").requires_grad
        assert torch.equal(_output(each, "cpu"), _output(layer, "cpu"))


def test_it_compiles_exports_and_maps():
    w, x = torch.ones(4, requires_grad=True), torch.ones(4, 4)
    layer = _with_values(w)
    assert torch.equal(torch.export.export(layer, (x,)).module()(x), x)
    assert torch.equal(torch.vmap(layer)(x), x)
    with pytest.raises(RuntimeError, match="forward only"):
        torch.compile(layer, fullgraph=True, backend="aot_eager")(x).sum().backward()


def test_the_dense_weights_are_not_kept_alive():
    weight = torch.nn.Parameter(torch.eye(4))
    layer, watch = nn.SparseLinear(weight), weakref.ref(weight)
    del weight
    gc.collect()
    assert watch() is None
    assert torch.equal(layer(torch.ones(4)), torch.ones(4))


def test_new_values_end_the_tie_and_from_dense_makes_none():
    p = _with_values(torch.ones(4, requires_grad=True))
    p.set_values(torch.ones(4))
    for layer in (p, nn.SparseLinear.from_dense(torch.nn.Linear(4, 4))):
        assert not _output(layer, "cpu").requires_grad
