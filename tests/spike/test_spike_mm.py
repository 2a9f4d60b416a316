"""spike_mm and SpikeLinear: every kernel, forced, against float64."""

import copy
import io
import pickle

import pytest
import safetensors.torch
import torch
from layout_support import H100
from support import assert_equal, poison_free_memory, random_dense, small_a
from tile_support import assert_matmul, stored

import torch_spmm
from torch_spmm.nn import SpikeLinear

spike_mm = torch.ops.spmm.spike_mm
KERNELS = (None, "events", "tensor", "tile", "dense")


def _spikes(shape, rate, device="cpu", dtype=torch.float32):
    return (torch.rand(shape) < rate).to(device, dtype)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("kind", [torch.bool, torch.uint8, torch.float32, torch.float16])
def test_spike_types_and_counts(device, kernel, kind):
    weight = small_a(device).to_dense().t()
    for spikes, expected in (([1, 0, 0, 1], 3), ([2, 0, 0, 1], 3 if kind == torch.bool else 4)):
        result = spike_mm(torch.tensor(spikes, device=device).to(kind), weight, kernel=kernel)
        assert result.dtype == weight.dtype
        assert_equal(result, [expected, 0, 0])


@pytest.mark.parametrize("kernel", ["events", "tensor", "tile"])
@pytest.mark.parametrize("ways", ["nn", "tt", ("unaligned", "spaced")], ids=str)
def test_graded_spikes_and_any_strides(device, dtype, kernel, ways):
    spikes = _spikes((270, 141), 0.2, device, dtype)
    spikes[3, 5], spikes[130:150, 60:100], spikes[269, 140] = 300, 0.123456789, -1 / 3
    weight = random_dense(141, 72, device=device, dtype=dtype)
    poison_free_memory(device, 270 * 72)
    result = spike_mm(stored(spikes, ways[0]), stored(weight, ways[1]), kernel=kernel)
    assert result.is_contiguous()
    assert_matmul(result, spikes, weight)


@pytest.mark.parametrize("batch", [4, 1100])
def test_a_readout_of_ten_classes(device, batch):
    linear = torch.nn.Linear(300, 10, device=device).requires_grad_(False)
    x = _spikes((batch, 300), 0.1, device)
    layer = SpikeLinear.from_dense(linear)
    assert layer.weight.is_contiguous()  # as dense products like so few outputs
    assert_matmul(layer(x), x, linear.weight.t(), input=linear.bias)
    by_inputs = linear.weight.t().contiguous()
    assert_matmul(spike_mm(x, by_inputs), x, by_inputs)


@pytest.mark.cuda
@pytest.mark.parametrize("kind", [torch.bool, torch.float32])
def test_stacked_terms_of_an_odd_width(kind):
    """cuBLAS writes such a result with plain stores, which every sanitizer can follow."""
    spikes = _spikes((270, 141), 0.2)
    spikes[130:150, 60:100] = 1 / 3
    spikes, weight = spikes.to("cuda", kind), random_dense(141, 37, device="cuda")
    assert_matmul(spike_mm(spikes, weight, kernel="tensor"), spikes.float(), weight)


@pytest.mark.cuda
@pytest.mark.parametrize("order", ["n", "t"])
@pytest.mark.parametrize(
    "shape",
    [(1, 2, 2), (33, 130, 70), (250, 260, 4098), (250, 1094, 2050), (500, 4100, 2052)],
    ids=str,
)
def test_terms_that_are_made_in_registers(order, shape):
    """On Hopper, these take each size of block of the fused kernel."""
    batch, inner, width = shape
    weight, bias = random_dense(inner, width, device="cuda"), random_dense(width, device="cuda")
    spikes = _spikes((batch, inner), 0.3, "cuda")
    spikes[0, 1] = 1 / 3
    for given in (spikes, spikes.bool()):
        poison_free_memory("cuda", batch * width)
        result = torch.ops.spmm._spike_product(given, stored(weight, order), bias, "none", "tensor")
        assert_matmul(result, given.float(), weight, input=bias)


@pytest.mark.cuda
@pytest.mark.parametrize("width", [2, 3])
def test_terms_keep_inf_and_nan(width):
    weight = torch.ones(2, width, device="cuda")
    weight[0, 0], weight.view(torch.int32)[1, 1] = torch.inf, 0x7F800001
    result = spike_mm(torch.ones(1, 2, device="cuda"), weight, "tensor")
    assert result[0, 0] == torch.inf
    assert result[0, 1].isnan()


@pytest.mark.cuda
def test_weights_that_are_split_in_slabs():
    spikes, weight = _spikes((9, 4096), 0.2, "cuda"), random_dense(4096, 6001, device="cuda")
    layer = SpikeLinear(weight.t(), weight[0])
    layer.path = "tensor"
    assert_matmul(layer(spikes), spikes, weight, input=weight[0])


@pytest.mark.usefixtures("wide_sums")
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
def test_a_sum_that_cublas_splits_is_rounded_once(device, kernel, half):
    spikes = _spikes((257, 2049), 0.05, device, half)
    weight = random_dense(2049, 513, device=device, dtype=half)
    assert_matmul(spike_mm(spikes, weight, kernel=kernel), spikes, weight)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("rate", [0, 0.02, 1])
@pytest.mark.parametrize(
    "shape",
    [(0, 8, 8), (3, 0, 8), (3, 8, 0), (1, 1, 1), (1, 9000, 40), (5, 4096, 1001), (700, 300, 600)],
    ids=str,
)
def test_any_size_and_rate(device, kernel, rate, shape):
    batch, inner, width = shape
    spikes, weight = (
        _spikes((batch, inner), rate, device),
        random_dense(inner, width, device=device),
    )
    for given in (spikes, spikes.to(torch.uint8)):
        poison_free_memory(device, batch * width)
        assert_matmul(spike_mm(given, weight, kernel=kernel), spikes, weight)


@pytest.mark.parametrize("kernel", KERNELS)
def test_one_spike_gives_its_row_exactly_and_nan_is_kept(device, kernel):
    weight = random_dense(200, 64, device=device) * 10 ** torch.linspace(-20, 20, 64, device=device)
    spikes = torch.eye(200, device=device)
    spikes[7, 7], spikes[100, 100] = torch.nan, torch.inf
    assert_equal(spike_mm(spikes, weight, kernel=kernel), weight * spikes.diag()[:, None])


def test_events_leave_out_the_weights_of_silent_inputs(device):
    weight = torch.tensor([[torch.nan, torch.inf], [1, 2]], device=device)
    assert_equal(spike_mm(torch.tensor([False, True], device=device), weight, "events"), [1, 2])


@pytest.mark.parametrize(
    ("batch", "inner", "width"),
    [(2, 70, 8), (11, 4700, 72), (9, 600, 37), (3, 1100, 13_000), (4, 50, 6601), (30, 513, 1608)],
)
def test_events_where_most_inputs_fire(device, dtype, batch, inner, width):
    """On a GPU, rows then share the weights. Those of silent inputs are still left out."""
    spikes = random_dense(batch, inner, device=device, dtype=dtype).abs() + 1
    weight, bias = (random_dense(*e, device=device, dtype=dtype) for e in ([inner, width], [width]))
    spikes[:, 5] = 0
    broken = weight.index_fill(0, torch.tensor(5, device=device), torch.nan)
    for given in (spikes, spikes.to(torch.uint8)):
        poison_free_memory(device, batch * width)
        result = torch.ops.spmm._spike_product(given, broken, bias, "none", "events")
        assert_matmul(result, given.to(dtype), weight, input=bias)


def test_leading_dimensions_and_csr(device):
    spikes, weight = (
        _spikes((4, 5, 30), 0.2, device, torch.bool),
        random_dense(30, 7, device=device),
    )
    result = spike_mm(spikes, weight)
    torch.testing.assert_close(result, spikes.float() @ weight)
    events = spikes.flatten(0, 1).to_sparse_csr()
    torch.testing.assert_close(spike_mm(events, weight), result.flatten(0, 1))
    layer = SpikeLinear(weight.t(), weight[0], activation="relu")
    torch.testing.assert_close(layer(events), (result.flatten(0, 1) + weight[0]).relu())


def _pair(device="cpu", dtype=torch.float32, features=(141, 75), **options):
    linear = torch.nn.Linear(*features, device=device, dtype=dtype).requires_grad_(False)
    return linear, SpikeLinear.from_dense(linear, **options)


def _check(layer, linear, x):
    slack = 8 * torch.finfo(x.dtype).eps
    torch.testing.assert_close(layer(x), linear(x), rtol=slack, atol=slack)


@pytest.mark.parametrize("path", SpikeLinear.paths)
def test_the_layer_on_every_path(device, dtype, path):
    linear, layer = _pair(device, dtype, activation="relu")
    layer.path = path
    assert layer.weight.t().is_contiguous()
    x = _spikes((3, 20, 141), 0.1, device, dtype)
    x[1, 2, 3] = 0.3
    _check(layer, lambda x: linear(x).relu(), x)


def test_saving_moving_and_refreshing(device):
    (linear, layer), x = _pair(device), _spikes((9, 141), 0.1, device)
    layer.path = "tensor"
    state = safetensors.torch.load(safetensors.torch.save(layer.state_dict()))
    assert sorted(state) == ["bias", "format", "options", "weight"]
    loaded, assigned = _pair(device)[1], _pair("meta")[1]
    loaded.path = assigned.path = "tensor"
    loaded.load_state_dict(state)
    assigned.load_state_dict(state, assign=True)
    copies = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))
    for twin in (loaded, assigned.to(device), *copies, layer.double().cpu().float().to(device)):
        assert twin.weight.t().is_contiguous()
        _check(twin, linear, x)
    layer.weight = linear.weight.clone()
    layer.refresh()
    assert layer.weight.t().is_contiguous()
    _check(layer, linear, x)


def test_pytorch_features(device):
    (linear, layer), x = _pair(device), _spikes((9, 141), 0.1, device)
    layer.path = "tensor"
    torch.library.opcheck(spike_mm, (x.bool(), linear.weight.t()), {"kernel": "events"})
    _check(torch.compile(layer, fullgraph=True), linear, x)
    saved, batch = io.BytesIO(), {"input": {0: torch.export.Dim("batch")}}
    torch.export.save(torch.export.export(layer, (x,), dynamic_shapes=batch), saved)
    saved.seek(0)
    _check(torch.export.load(saved).module(), linear, x[:4])
    with torch.autocast(device, dtype=torch.bfloat16):
        assert layer(x.bool()).dtype == torch.bfloat16
    with pytest.raises(RuntimeError, match="spmm::spike_mm is forward only"):
        layer(x.requires_grad_()).sum().backward()


@pytest.mark.cuda
@pytest.mark.parametrize("path", ["events", "tensor", "tile"])
def test_a_graph_follows_a_change_of_rate_and_of_values(path):
    (linear, layer), x = _pair("cuda"), _spikes((300, 141), 0.01, "cuda")
    layer.path = path
    layer(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = layer(x)
    x.normal_()
    graph.replay()
    assert_matmul(result, x, linear.weight.t(), input=linear.bias)


@pytest.mark.cuda
@pytest.mark.parametrize(("batch", "rate", "path"), [(1, 0.01, "events"), (2048, 0.15, "tensor")])
def test_calibrate_and_the_default_agree_on_clear_cases(batch, rate, path):
    layer, x = _pair("cuda", features=(4096, 4096))[1], _spikes((batch, 4096), rate, "cuda")
    assert torch_spmm.explain(layer, x).kernel == path
    assert torch_spmm.calibrate(layer, x) == {"": path}


def test_bad_input(device):
    weight, x = torch.ones(4, 3, device=device), torch.ones(2, 4, device=device)
    for arguments, message in [
        ((x[:, :3], weight), r"spikes to have 4 inputs, but got shape \[2, 3\]"),
        ((x[:, :3].to_sparse_csr(), weight), "spikes to have 4 inputs"),
        ((x.to_sparse_coo(), weight), "spikes to have layout torch.sparse_csr"),
        ((x.long(), weight), "spikes to be bool, uint8 or floating point, but got Long"),
        ((x, weight[0]), "weight to be a matrix"),
        ((x, weight.int()), "weight to be float64"),
        ((x, weight, "fast"), "kernel to be one of events, tensor, tile, dense"),
    ]:
        with pytest.raises(RuntimeError, match=f"spmm::spike_mm: expected {message}"):
            spike_mm(*arguments)


@pytest.mark.parametrize(
    ("batch", "inner", "width", "dtype", "generation", "kernel"),
    [
        (32, 4096, 4096, torch.float32, 90, "events"),
        (33, 4096, 4096, torch.float32, 90, "dense"),
        (2, 4096, 4096, torch.bfloat16, 90, "events"),
        (4, 4096, 4096, torch.bfloat16, 90, "dense"),  # too slow if all fire
        (4, 1024, 1024, torch.bfloat16, 90, "events"),
        (5, 1024, 1024, torch.bfloat16, 90, "dense"),
        (1, 64, 64, torch.float32, 90, "dense"),
        (4, 1000, 10, torch.float32, 90, "events"),  # cuBLAS is slow on it
        (1, 1 << 18, 10, torch.float32, 90, "dense"),  # one block would take all inputs
        (8, 9, 1 << 22, torch.float32, 90, "dense"),
        (256, 4096, 4096, torch.float32, 90, "tensor"),
        (256, 4096, 4096, torch.float32, 80, "tensor"),
        (256, 4096, 4096, torch.float32, 75, "dense"),
        (256, 4096, 4096, torch.float16, 90, "dense"),
        (64, 1 << 20, 64, torch.float32, 90, "dense"),  # too many small slices
    ],
)
def test_the_rule_on_a_pretend_card(batch, inner, width, dtype, generation, kernel):
    spikes = torch.empty(batch, inner, dtype=torch.bool, device="meta")
    weight = torch.empty(inner, width, dtype=dtype, device="meta")
    assert torch.ops.spmm._spike_explain(spikes, weight, H100.gpu, generation)[0] == kernel
