"""What users attach to a layer is copied, moved, saved and loaded with it."""

import copy
import pickle

import pytest
import torch

import torch_spmm
from torch_spmm import nn

LAYERS = {
    "prepared": torch_spmm.prepare,
    "SparseLinear": nn.SparseLinear,
    "GraphAggregate": nn.GraphAggregate,
    "TileSparseLinear": nn.TileSparseLinear,
    "SpikeLinear": nn.SpikeLinear,
    "LIF": lambda weight: nn.LIF(weight[0, 0] / 2),
    "RecurrentLIF": lambda weight: nn.RecurrentLIF(weight, 0.5),
    "sparse RecurrentLIF": lambda weight: nn.RecurrentLIF(weight.to_sparse_csr(), 0.5),
}
pytestmark = pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)


def _total(layer, _inputs, _output):
    return layer.scale + layer.shift + layer.cache + layer.inner.bias + layer.number


def _with_additions(make, device, value):
    layer = make(torch.eye(4))
    layer.scale = torch.nn.Parameter(torch.tensor(value))
    layer.register_buffer("shift", torch.tensor(10 * value))
    layer.register_buffer("cache", torch.tensor(100.0), persistent=False)
    layer.inner, layer.number = torch.nn.LayerNorm(1), 1000
    layer.register_forward_hook(_total)
    return layer.to(device)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_copies_keep_them(device, make, clone):
    layer = _with_additions(make, device, 2.0)
    twin = clone(layer)
    layer.shift.zero_()
    assert twin(torch.eye(4, device=device)) == 1122
    assert twin.state_dict().keys() == layer.state_dict().keys()


@pytest.mark.parametrize("assign", [False, True])
def test_checkpoints_keep_them(device, make, assign):
    state, layer = (
        _with_additions(make, device, 2.0).state_dict(),
        _with_additions(make, device, 0.0),
    )
    layer.load_state_dict(state, assign=assign)
    assert layer(torch.eye(4, device=device)) == 1122
    del state["scale"]
    assert layer.load_state_dict(state, strict=False).missing_keys == ["scale"]


def test_casts_reach_them(device, make):
    layer = _with_additions(make, device, 2.0).double()
    for tensor in (layer.scale, layer.shift, layer.cache, layer.inner.bias):
        assert (tensor.dtype, tensor.device.type) == (torch.float64, device)


def test_a_copy_on_the_meta_device_loads(make):
    layer = make(torch.eye(4))
    twin = copy.deepcopy(make(torch.ones(4, 4)).to("meta"))
    twin.load_state_dict(layer.state_dict(), assign=True)
    x = 3 * torch.rand(4, 4)
    torch.testing.assert_close(twin(x), layer(x), rtol=0, atol=0)
