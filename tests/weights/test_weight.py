"""A sparse layer's `weight` behaves as a weight."""

import copy
import io
import pickle
from unittest import mock

import pytest
import torch
from layout_support import every_holding, holding, two_of_four
from support import assert_equal
from torch.nn.functional import linear
from torch.nn.utils import prune

import torch_spmm
from torch_spmm._prepared.storage import Storage
from torch_spmm.nn import SparseLinear


def _layer(device="cpu", layouts=("csr",), dtype=torch.float16):
    """With its dense weight and an input, all of small whole numbers."""
    weight = two_of_four(64, 128).to_dense().sign().to(device, dtype)
    with holding(*layouts):
        layer = SparseLinear(weight, torch.ones(64))
    return layer, weight, torch.randint(2, (2, 3, 128)).to(weight)


def _never_dense():
    return mock.patch.object(Storage, "rows", side_effect=AssertionError("it was made dense"))


class Reader(torch.nn.Module):
    """It reads its layer's weight, as T5 and Swin do."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        x = x.to(self.layer.weight.dtype)
        return self.layer(x) + linear(x, self.layer.weight, self.layer.bias)


@every_holding
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_its_description_and_its_products_need_no_dense_copy(device, layouts, mode):
    layer, dense, x = _layer(device, layouts)
    with _never_dense(), mode():
        weight = layer.weight
        assert (weight.shape, weight.dtype, weight.device) == (
            dense.shape,
            dense.dtype,
            dense.device,
        )
        assert [*dict(layer.named_parameters())] == ["weight", "bias"]
        assert weight.new_ones(2).shape == (2,)
        assert layouts[0] in repr(weight)
        for each in (x, x[0], x.transpose(0, 1), x[0, 0]):
            assert_equal(linear(each, weight, layer.bias), each @ dense.t() + 1)
        assert_equal(x @ weight.T, x @ dense.t())
        with torch.autocast(device, torch.bfloat16):
            for result in (linear(x, weight, layer.bias), layer(x)):
                assert result.dtype == torch.bfloat16
                assert_equal(result, x @ dense.t() + 1)


def test_it_reads_as_the_dense_matrix(device):
    layer, dense, _ = _layer(device)
    for read in (
        lambda w: w[3:, ::2].t() * 2,
        lambda w: w.flatten()[5],
        lambda w: w.t().reshape(-1),
        lambda w: w.float().cpu(),
        lambda w: (w == 0).sum(),
        lambda w: torch.cat([w, w]),
        lambda w: w.to_sparse_csr().to_dense(),
        lambda w: torch.tensor(w.tolist()),
        lambda w: pickle.loads(pickle.dumps(w[2])),
    ):
        assert torch.equal(read(layer.weight), read(dense))
    target = torch.nn.Linear(128, 64).to(dense)
    target.weight.data = layer.weight.data.clone()
    assert_equal(target.weight.detach(), dense)


def test_a_write_that_cannot_go_through_raises():
    layer, dense, _ = _layer()
    for write in (
        lambda w: w.t_(),
        lambda w: w.resize_(3),
        lambda w: w.view(torch.int16),
        lambda w: w.numpy().fill(0),
        lambda w: setattr(w, "data", dense.float()),
        lambda w: setattr(layer, "weight", dense[1:]),
        torch.from_dlpack,
    ):
        with pytest.raises((RuntimeError, ValueError, BufferError)):
            write(layer.weight)
    assert_equal(layer.weight.clone(), dense)


def test_a_dense_layer_that_takes_its_data_raises():
    target = torch.nn.Linear(128, 64).half()
    target.weight.data = _layer()[0].weight.data
    with pytest.raises(RuntimeError, match=r"Use weight.clone\(\)"):
        target.weight * 2


def test_refresh_packs_an_assigned_parameter():
    layer, weight = SparseLinear(torch.eye(99), allow_dense=False), 2 * torch.eye(99)
    layer.weight = torch.nn.Parameter(weight)
    layer.load_state_dict(SparseLinear(2 * weight).state_dict())
    layer.refresh()
    assert layer.state_dict()["weight"].tolist() == [4] * 99


def test_backward_raises_once_it_requires_a_gradient():
    layer, _, x = _layer(dtype=torch.float32)
    layer.weight.requires_grad_()
    with pytest.raises(RuntimeError, match="forward only"):
        layer(x).sum().backward()


def test_pruning_it_further():
    layer, dense, x = _layer(dtype=torch.float32)
    prune.random_unstructured(layer, "weight", 0.9)
    expected = x @ (dense * layer.weight_mask).t() + 1
    assert_equal(layer(x), expected)
    prune.remove(layer, "weight").refresh()
    assert_equal(layer(x), expected)
    assert layer.state_dict()["weight"].numel() < dense.numel() / 10


def test_layers_on_one_prepared_matrix_share_one_parameter():
    _, dense, x = _layer(dtype=torch.float32)
    p = torch_spmm.prepare(dense)
    model = torch.nn.ModuleList([SparseLinear(p), SparseLinear(p)])
    p.set_values(2 * p.values)
    for each in (model.double(), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert each[0].weight is each[1].weight
        assert_equal(each[1](x.double()), 2 * x @ dense.t())


@every_holding
def test_compile_follows_writes(device, layouts):
    torch.compiler.reset()
    layer, dense, x = _layer(device, layouts)
    compiled = torch.compile(Reader(layer), fullgraph=True, backend="aot_eager")
    with _never_dense():
        assert_equal(compiled(x), 2 * (x @ dense.t() + 1))
    layer.weight.add_(1)
    assert_equal(compiled(x), 2 * (x @ (dense + 1).t() + 1))


@every_holding
def test_an_exported_program_is_compact_and_moves(device, layouts):
    layer, dense, x = _layer("cpu", layouts)
    program = torch.export.export(Reader(layer), (x,))
    for each in (program, program.run_decompositions()):
        torch.export.save(each, saved := io.BytesIO())
        module = torch.export.load(io.BytesIO(saved.getvalue())).module()
        with _never_dense():
            assert_equal(module(x), 2 * (x @ dense.t() + 1))
    torch.export.save(torch.export.export(layer, (x,)), saved := io.BytesIO())
    module = torch.export.load(io.BytesIO(saved.getvalue())).module().to(device)
    assert_equal(module(x.to(device)), x @ dense.t() + 1)
