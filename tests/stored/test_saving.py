"""Layers survive saving, copying, moving, compiling and exporting, and never go stale."""

import copy
import io
import pickle
from functools import partial
from pathlib import Path

import pytest
import safetensors.torch
import torch
from layout_support import holding
from support import Y, assert_equal, small_a, small_x
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict

import torch_spmm
from torch_spmm._prepared import plan
from torch_spmm.nn import (
    LIF,
    GraphAggregate,
    RecurrentLIF,
    SparseLinear,
    SpikeLinear,
    TileSparseLinear,
)

DATA = Path(__file__).with_name("data")


class Model(torch.nn.Module):
    """Every kind of layer, on the same matrix. Each gives Y."""

    def __init__(self, a):
        super().__init__()
        self.linear = SparseLinear(a, torch.ones(3))
        self.aggregate = GraphAggregate(a, bias=torch.ones(2))
        self.prepared = torch_spmm.prepare(a, assume_finite=True)

    def forward(self, x):
        return torch.stack([self.linear(x.t()).t() - 1, self.aggregate(x) - 1, self.prepared(x)])


def _check(model, device, dtype=torch.float32, scale=1):
    result = model(small_x(device, dtype))
    assert result.dtype == dtype
    assert_equal(result, scale * torch.tensor([Y] * 3))


def _other(device):
    """Of the same shape, with another number of entries."""
    return Model(torch.full((3, 4), 9.0, device=device))


def _through_torch_save(value, **options):
    saved = io.BytesIO()
    torch.save(value, saved)
    return torch.load(io.BytesIO(saved.getvalue()), **options)


@pytest.mark.parametrize(
    "transport",
    [_through_torch_save, lambda state: safetensors.torch.load(safetensors.torch.save(state))],
    ids=["torch.save", "safetensors"],
)
def test_state_dict(device, transport):
    model = _other(device)
    model.load_state_dict(transport(Model(small_a(device)).state_dict()))
    _check(model, device)


def test_the_first_format_still_loads(device):
    model = _other(device)
    model.load_state_dict(safetensors.torch.load_file(DATA / "format1.safetensors"))
    _check(model, device)
    _check(torch.load(DATA / "format1.pickle", map_location=device, weights_only=False), device)


def test_the_first_format_of_the_dense_layers_still_loads():
    layers = pickle.loads((DATA / "plain_format1.pickle").read_bytes())
    x = torch.tensor([[1.0, 0], [1, 1]])
    assert (layers["tile"].path, layers["spike"].path) == ("basic", "events")
    for name in ("tile", "spike"):
        assert_equal(layers[name](x), [[0, 4], [1, 8]])
    assert_equal(layers["lif"](x)[0], [[0, 0], [1, 0]])
    for name in ("dense", "sparse"):
        assert_equal(layers[name](x)[0], [1, 1])
    for name, state in layers.pop("states").items():
        layers[name].load_state_dict(state)


def test_a_program_that_the_first_release_exported(device):
    program = torch.export.load(DATA / "linear_format1.pt2")
    assert "spmm._prepared_mm" in str(program.graph)
    crow, col, values = (program.state_dict[f"matrix.{name}"] for name in ("crow", "col", "values"))
    x = torch.randn(5, 8)
    expected = (x @ torch.sparse_csr_tensor(crow, col, values, (6, 8)).to_dense().t() + 1).relu()
    module = program.module().to(device)
    for each in (module, torch.compile(module, backend="aot_eager")):
        torch.testing.assert_close(each(x.to(device)).cpu(), expected)


def test_loading_into_a_model_on_the_meta_device(device):
    state = Model(small_a(device)).state_dict()
    assigned, emptied = (
        copy.deepcopy(_other("cpu").to("meta")),
        _other("cpu").to("meta").to_empty(device=device),
    )
    assigned.load_state_dict(state, assign=True)
    emptied.load_state_dict(state)
    _check(assigned, device)
    _check(emptied, device)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_are_independent(device, clone):
    model = Model(small_a(device))
    twin = clone(model)
    model.load_state_dict(_other(device).state_dict())
    _check(twin, device)


def test_moving_and_casting(device, dtype):
    model = Model(small_a()).to(device).to(dtype)
    _check(model, device, dtype)
    _check(model.cpu().half(), "cpu", torch.float16)


def test_refresh_changes_no_result(device):
    model = Model(small_a(device))
    for layer in model.children():
        layer.refresh()
    _check(model, device)


def _as_csr(a, bias):
    with holding("csr"):
        return SparseLinear(a, bias)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("matrix.format", torch.tensor(3), "'matrix.format' to be 1 or 2, which .* but got 3"),
        ("matrix.shape", torch.tensor([3, 5]), r"the layer's, \[3, 4\], but got \[3, 5\]"),
        ("matrix.crow", torch.tensor([0, 4]), "4 row pointers"),
        ("matrix.crow", torch.tensor([0, 3, 2, 4]), "row 1 runs from 3 to 2"),
        ("matrix.col", torch.tensor([0, 3, 1, 4]), "row 2 has column 4"),
        ("matrix.col", torch.tensor([0.0, 3, 1, 2]), "int32 or int64"),
        ("matrix.col", None, "'matrix.col' to be a dense tensor with data, but got nothing"),
        ("matrix.values", torch.ones(4), "its only weight"),
        ("weight", torch.ones(3), "4 floating-point numbers"),
        ("weight", None, "to be a dense tensor with data, but got nothing"),
        ("bias", torch.ones(4), r"'bias' to be floating-point numbers of shape \(3,\)"),
        ("options", torch.ones(2), "'options' to be the layer's"),
    ],
)
def test_a_damaged_checkpoint_leaves_the_layer_as_it_was(device, key, value, message):
    layer = _as_csr(small_a(device), torch.zeros(3))
    state = _as_csr(small_a(device) * 5, torch.ones(3)).state_dict() | {key: value}
    with pytest.raises(RuntimeError, match=message):
        layer.load_state_dict({name: each for name, each in state.items() if each is not None})
    assert_equal(layer(small_x(device).t()).t(), Y)


@pytest.mark.parametrize(("key", "kind"), [("weight", torch.float8_e4m3fn), ("bias", torch.half)])
def test_assigning_checks_dtypes_first(key, kind):
    layer, state = (
        _as_csr(small_a(), torch.zeros(3)),
        _as_csr(small_a(), torch.ones(3)).state_dict(),
    )
    with pytest.raises(RuntimeError, match=f"the checkpoint's .* but got {kind}"):
        layer.load_state_dict(state | {key: state[key].to(kind)}, assign=True)
    assert_equal(layer(small_x().t()).t(), Y)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (partial(GraphAggregate, small_a()), {"reduce": "mean"}),
        (partial(SparseLinear, small_a()), {"activation": "relu"}),
        (partial(SpikeLinear, torch.eye(2)), {"activation": "gelu"}),
        (partial(LIF, 0.9), {"reset": "zero"}),
        (partial(RecurrentLIF, torch.eye(2).to_sparse_csr(), 0.9), {"alpha": 0.5}),
    ],
)
def test_a_checkpoint_with_other_options_is_refused(make, options):
    state, ((name, value),) = make(**options).state_dict(), options.items()
    make(**options).load_state_dict(state)
    with pytest.raises(RuntimeError, match=f"'options' to be .* but got .*'{name}': {value!r}"):
        make().load_state_dict(state, strict=False)
    make().load_state_dict({key: each for key, each in state.items() if key != "options"})


def test_options_that_mean_the_same():
    LIF(0.9, alpha=1, reset="subtract").load_state_dict(LIF(0.9).state_dict())
    state = GraphAggregate(small_a(), reduce="amax").state_dict()
    assert not GraphAggregate(small_a(), reduce="max").load_state_dict(state).missing_keys


@pytest.mark.parametrize("kind", [SparseLinear, SpikeLinear, TileSparseLinear])
def test_hooks_and_missing_keys_are_as_in_nn_linear(kind):
    def rename(module, state, prefix, *rest):
        state.update({key.removeprefix("old."): state.pop(key) for key in [*state]})

    layer = kind(torch.eye(40), torch.ones(40))
    layer.register_load_state_dict_pre_hook(rename)
    state = kind(2 * torch.eye(40)).state_dict(prefix="old.") | {"extra": torch.ones(1)}
    assert tuple(layer.load_state_dict(state, strict=False)) == (["bias"], ["extra"])
    assert_equal(layer(torch.ones(40)), [3] * 40)


@pytest.mark.parametrize("kind", [SparseLinear, SpikeLinear])
def test_a_dense_layer_never_stays_at_its_random_start(kind):
    with pytest.raises(RuntimeError, match="size mismatch for weight"):
        torch.nn.Linear(40, 40).load_state_dict(kind(torch.eye(40)).state_dict(), strict=False)


def test_the_helpers_of_distributed_checkpoints(device):
    model = torch.nn.ModuleList([_other(device), SpikeLinear(torch.eye(2)), LIF(0.5)])
    source = torch.nn.ModuleList([Model(small_a(device)), SpikeLinear(torch.eye(2)), LIF(0.9)])
    set_model_state_dict(model, get_model_state_dict(source))
    _check(model[0], device)


def test_loading_after_a_cast_in_inference_mode():
    model = _other("cpu")
    with torch.inference_mode():
        model.double()
    model.load_state_dict(Model(small_a()).state_dict())
    _check(model, "cpu", torch.float64)


def test_a_layer_with_state_of_its_own():
    source, target = SparseLinear(small_a()), SparseLinear(small_a())
    source.scale, target.scale = (torch.nn.Parameter(torch.tensor(each)) for each in (2.0, 0.0))
    target.load_state_dict(source.state_dict())
    assert target.scale == 2


def test_a_checkpoint_without_the_layer_reports_missing_keys():
    missing = SparseLinear(small_a()).load_state_dict({}, strict=False).missing_keys
    assert missing == ["weight"]


def test_compile(device):
    model = Model(small_a(device))
    compiled = torch.compile(model, fullgraph=True)
    _check(compiled, device)
    model.load_state_dict(Model(small_a(device) * 2).state_dict())
    _check(compiled, device, scale=2)


def test_export_with_any_batch(device):
    layer, x = SparseLinear(small_a(device)), small_x(device).t().contiguous()
    program = torch.export.export(layer, (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    saved = io.BytesIO()
    torch.export.save(program, saved)
    loaded = torch.export.load(io.BytesIO(saved.getvalue())).module()
    assert_equal(loaded(x.repeat(50, 1)), torch.tensor(Y).t().repeat(50, 1))
    _check(torch.export.export(Model(small_a(device)), (small_x(device),)).module(), device)


@pytest.mark.cuda
def test_graph_replay():
    model, x = Model(small_a("cuda")), small_x("cuda")
    model(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = model(x)
    x.mul_(2)
    graph.replay()
    assert_equal(result, 2 * torch.tensor([Y] * 3))


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [("+".join(each) + ".", "expected") for each in plan.HOLDINGS]
    + [("remainder.", "expected_with_remainder")],
)
def test_each_layout_of_the_second_format_loads(device, prefix, expected):
    stored = safetensors.torch.load_file(DATA / "format2.safetensors")
    layer = SparseLinear(torch.zeros(33, 72, device=device, dtype=torch.float16))
    layer.load_state_dict(
        {k.removeprefix(prefix): v for k, v in stored.items() if k.startswith(prefix)}
    )
    assert_equal(layer.weight.clone(), stored[expected])
