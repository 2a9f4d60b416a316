"""TileSparseLinear and calibrate."""

import copy
import io
import pickle

import pytest
import safetensors.torch
import torch
from support import assert_equal, random_dense
from tile_support import assert_matmul, random_tiles

import torch_spmm
from torch_spmm.nn import TileSparseLinear


def _pair(device="cpu", dtype=torch.float32, features=(136, 75), **options):
    linear = torch.nn.Linear(*features, device=device, dtype=dtype).requires_grad_(False)
    return linear, TileSparseLinear.from_dense(linear, **options)


def _check(layer, linear, x):
    result = layer(x)
    assert result.is_contiguous()
    assert result.shape == (*x.shape[:-1], linear.out_features)
    rows = x.reshape(-1, x.shape[-1])
    if getattr(layer, "path", None) in ("auto", "dense"):
        torch.testing.assert_close(result, linear(x))
    else:
        flat = result.view(len(rows), linear.out_features)
        assert_matmul(flat, rows, linear.weight.t(), input=linear.bias)


@pytest.mark.parametrize("path", TileSparseLinear.paths)
@pytest.mark.parametrize("features", [(136, 75), (136, 80)])
def test_it_is_a_linear_layer(device, precision, path, features):
    linear, layer = _pair(device, precision, features)
    layer.path = path
    x = random_tiles((300, 136), 32, 0.15, device, precision)
    x[0] = 1
    for each in (x, x.view(3, 100, 136), x[0], x[:1], x[:0], x[::2]):
        _check(layer, linear, each)
    for activation in ("relu", "gelu"):
        fused = TileSparseLinear.from_dense(linear, activation=activation)
        fused.path = path
        expected = getattr(torch.nn.functional, activation)(layer(x).double()).to(precision)
        slack = 16 * torch.finfo(precision).eps
        torch.testing.assert_close(fused(x), expected, rtol=slack, atol=slack)


def test_saving_copying_and_moving(device):
    (linear, layer), x = _pair(device), random_dense(40, 136, device=device)
    layer.path = "basic"
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert twin.path == "basic"
        _check(twin, linear, x)
    stored = safetensors.torch.load(safetensors.torch.save(layer.state_dict()))
    assert sorted(stored) == ["bias", "format", "options", "weight"]
    for state in (stored, linear.state_dict()):
        other = _pair(device)[1]
        other.load_state_dict(state)
        _check(other, linear, x)
    empty = _pair("meta")[1]
    empty.load_state_dict(stored, assign=True)
    _check(empty.to(device).half(), linear.half(), x.half())


@pytest.mark.parametrize(
    ("key", "value"),
    [("format", torch.tensor(3)), ("bias", torch.ones(3)), ("weight", None)],
)
def test_a_damaged_checkpoint_leaves_the_layer_as_it_was(key, value):
    linear, layer = _pair()
    with pytest.raises(RuntimeError, match=f"torch_spmm: expected.*'{key}'"):
        layer.load_state_dict(_pair()[1].state_dict() | {key: value})
    assert_equal(layer.weight, linear.weight)
    assert_equal(layer.bias, linear.bias)


def test_compile_and_export(device):
    (linear, layer), x = _pair(device), random_dense(40, 136, device=device)
    _check(torch.compile(layer, fullgraph=True), linear, x)
    saved = io.BytesIO()
    batch = {"input": {0: torch.export.Dim("batch")}}
    torch.export.save(torch.export.export(layer, (x,), dynamic_shapes=batch), saved)
    saved.seek(0)
    _check(torch.export.load(saved).module(), linear, x[:7])


def test_bad_input(device):
    layer = _pair(device)[1]
    with pytest.raises(RuntimeError, match=r"input to have 136 features, but got shape \[2, 5\]"):
        layer(torch.ones(2, 5, device=device))
    with pytest.raises(ValueError, match=r"expected path in .*, but got 'fast'"):
        layer.path = "fast"
    with pytest.raises(RuntimeError, match="expected a bias of 4 elements, but got 3"):
        TileSparseLinear(torch.ones(4, 3), torch.ones(3))
    with pytest.raises(RuntimeError, match="expected weight to be a dense matrix"):
        TileSparseLinear(torch.ones(4))


class _Model(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.used, self.unused = _pair(device)[1], _pair(device)[1]
        self.norm = torch.nn.BatchNorm1d(75, device=device)

    def forward(self, x, *, times):
        return [self.norm(self.used(input=x)) for _ in range(times)]


def test_calibrate_reports_what_it_set_and_changes_nothing_else(device):
    model = _Model(device)
    chosen = torch_spmm.calibrate(model, random_dense(40, 136, device=device), times=50)
    assert chosen == {"used": model.used.path}
    assert model.norm.training
    assert model.norm.num_batches_tracked == 0
    assert not model.used._forward_pre_hooks


@pytest.mark.cuda
@pytest.mark.parametrize(("live", "path"), [(0.02, "pipelined"), (1, "dense")])
def test_calibrate_follows_the_data(live, path):
    layer = _pair("cuda", torch.float16, (4096, 4096))[1]
    layer.path = "basic"
    x = random_tiles((2048, 4096), 32, live, "cuda", torch.float16)
    assert torch_spmm.calibrate(layer, x) == {"": path}
