"""spike_mm and SpikeLinear with sparse weights."""

import copy
import pickle

import pytest
import safetensors.torch
import torch
from support import assert_equal, csr, poison_free_memory

import torch_spmm
from torch_spmm.nn import SpikeLinear

spike_mm = torch.ops.spmm.spike_mm
each_path = pytest.mark.parametrize("path", [None, "events", "dense"])


def sparse_weight(rows, columns, device, dtype=torch.float32):
    return (torch.randn(rows, columns) * (torch.rand(rows, columns) < 0.1)).to(device, dtype)


@each_path
@pytest.mark.parametrize("shape", [(1, 700), (3, 5, 300), (200, 40), (0, 9), (4, 0)], ids=str)
def test_against_float64(device, dtype, shape, path):
    weight = sparse_weight(shape[-1], 130, device, dtype)
    fired = torch.rand(shape, device=device) < 0.2
    graded = (fired * torch.randn(shape, device=device)).to(dtype)
    for spikes in (fired, fired.to(torch.uint8) * 3, graded):
        poison_free_memory(device, spikes.numel())
        result, wide = spike_mm(spikes, weight.to_sparse_csr(), path), spikes.double()
        bound = 4 * torch.finfo(dtype).eps * (wide.abs() @ weight.double().abs()) + 1e-7
        assert (result.dtype, result.shape) == (dtype, bound.shape)
        assert ((result - wide @ weight.double()).abs() <= bound).all()


def test_any_layout_of_weights_and_spikes(device):
    weight = sparse_weight(40, 60, device).mul(8).round()
    spikes = (torch.rand(40, 6, device=device) < 0.3).float().t()
    for each in (weight.to_sparse(), weight.to_sparse_csc(), weight.to_sparse_bsr((2, 4))):
        assert_equal(spike_mm(spikes, each), spikes @ weight)
        assert_equal(spike_mm(spikes.to_sparse_csr(), each), spikes @ weight)


def test_only_rows_that_fire_are_read(device):
    weight = csr([0, 3, 4], [1, 0, 1, 0], [1, torch.inf, 2, torch.nan], (2, 3), device)
    spikes = torch.tensor([[True, False]], device=device)
    assert spike_mm(spikes, weight, "events").tolist() == [[torch.inf, 3, 0]]


@each_path
def test_a_bad_index_is_named(device, path):
    stray, spikes = csr([0, 1], [7], [1], (1, 4), device), torch.ones(1, 1, device=device)
    with torch.sparse.check_sparse_tensor_invariants(device == "cuda"):  # noqa: SIM117
        with pytest.raises(RuntimeError, match="row 0"):
            spike_mm(spikes, stray, path)


def test_the_layer(device):
    weight, bias = sparse_weight(30, 50, device), torch.randn(30, device=device)
    layer = SpikeLinear(weight.to_sparse_csr(), bias, activation="relu")
    x = torch.rand(7, 2, 50, device=device) < 0.3
    expected = (x.float() @ weight.t() + bias).relu()
    other = SpikeLinear(sparse_weight(30, 50, device).to_sparse(), 0 * bias, activation="relu")
    other.load_state_dict(safetensors.torch.load(safetensors.torch.save(layer.state_dict())))
    assert torch_spmm.explain(layer, x).kernel == ("events" if x.is_cuda else "auto")
    assert torch_spmm.calibrate(other, x)[""] in ("events", "dense")
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    exported = torch.export.export(layer, (x,)).module()
    for each in (
        layer,
        other,
        copy.deepcopy(layer),
        pickle.loads(pickle.dumps(layer)),
        compiled,
        exported,
    ):
        torch.testing.assert_close(each(x), expected)
    layer.matrix.values.mul_(2)
    layer.bias.mul_(2)
    torch.testing.assert_close(layer.double()(x).float(), 2 * expected)
    with pytest.raises(RuntimeError, match="forward only"):
        SpikeLinear(weight.to_sparse_csr().requires_grad_())(x).sum().backward()
