"""lif, recurrent_lif and their layers, against a loop in float64."""

import copy
import io
import pickle

import pytest
import safetensors.torch
import torch
from neuron_support import check, eighths, loop, weights
from support import assert_equal, csr, poison_free_memory

from torch_spmm.nn import LIF, RecurrentLIF

lif = torch.ops.spmm.lif
recurrent_lif = torch.ops.spmm.recurrent_lif


@pytest.mark.parametrize("inclusive", [False, True])
@pytest.mark.parametrize("timing", ["delayed", "immediate", "corrected"])
@pytest.mark.parametrize("reset", ["subtract", "zero", "refractory", "none"])
def test_every_rule(device, reset, timing, inclusive):
    rule = {"reset": reset, "timing": timing, "inclusive": inclusive}
    rule |= {"alpha": 2, "offset": -0.25, "v_reset": -0.5}
    x, weight = eighths(12, 3, 50, device=device), weights(50, device)
    check(lif(x, 0.5, 1.0, **rule), loop(x, 0.5, 1, **rule))
    check(recurrent_lif(x, weight, 0.5, 1.0, **rule), loop(x, 0.5, 1, weight, **rule))


@pytest.mark.parametrize("shape", [(19,), (19, 70), (19, 2, 3, 5, 7), (5, 40, 4000)], ids=str)
def test_any_shape_with_parameters_for_each_neuron(device, dtype, shape):
    x = eighths(*shape, device=device, dtype=dtype)
    beta = torch.randint(2, shape[-1:] if len(shape) > 1 else (), device=device).to(dtype)
    threshold = 1 + eighths(*shape[2:3], *(1,) * (len(shape) - 3), low=0, device=device)
    beta = beta + (beta.dim() == 0) * (1 - beta)
    poison_free_memory(device, x.numel())
    result = lif(x, beta, threshold, bias=0.125 * threshold)
    assert (result[0].dtype, result[0].is_contiguous()) == (dtype, True)
    check(result, loop(x, beta, threshold, bias=0.125 * threshold))
    assert_equal(lif(x, beta, threshold, bias=0.125 * threshold, counts=True)[0], result[0].sum(0))


@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_csr], ids=["dense", "csr"])
def test_autocast_changes_nothing(device, dtype, layout):
    x, weight = eighths(9, 3, 50, device=device, dtype=dtype), weights(50, device, dtype)
    given = weight if layout == torch.strided else weight.to_sparse_csr()
    with torch.autocast(device, torch.bfloat16):
        results = lif(x, 0.5, 1.0), recurrent_lif(x, given, 0.5, 1.0)
    check(results[0], loop(x, 0.5, 1))
    check(results[1], loop(x, 0.5, 1, weight))


def test_any_strides(device):
    x = eighths(6, 12, 80, device=device)
    for view in (x.transpose(0, 1), x[:, :, 1::2], x.permute(1, 2, 0), x[0, :4].expand(9, 4, 80)):
        weight = weights(view.shape[2], device).t()
        check(lif(view, 0.5, 1.0), loop(view, 0.5, 1))
        check(recurrent_lif(view, weight, 0.5, 1.0), loop(view, 0.5, 1, weight))


@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_csr], ids=["dense", "csr"])
@pytest.mark.parametrize(("batch", "width"), [(1, 33), (5, 520)])
def test_recurrent(device, dtype, layout, batch, width):
    x, weight = (
        eighths(9, batch, width, device=device, dtype=dtype),
        weights(width, device, dtype),
    )
    given = weight if layout == torch.strided else weight.to_sparse_csr()
    beta, bias = (
        torch.randint(3, (width,), device=device) / 2,
        eighths(width, high=2, device=device),
    )
    poison_free_memory(device, x.numel())
    result = recurrent_lif(x, given, beta, 1.0, bias=bias)
    check(result, loop(x, beta, 1, weight, bias=bias))
    assert_equal(recurrent_lif(x, given, beta, 1.0, bias=bias, counts=True)[0], result[0].sum(0))


@pytest.mark.cuda
@pytest.mark.parametrize(("batch", "width"), [(1, 9001), (32, 4096), (3000, 600)])
def test_recurrent_sizes_beyond_a_chunk_or_a_resident_grid(batch, width):
    x, weight = eighths(12, batch, width, device="cuda"), weights(width, "cuda")
    expected = loop(x, 0.5, 1, weight)
    for given in (weight, weight.to_sparse_csr()):
        check(recurrent_lif(x, given, 0.5, 1.0), expected)


def test_repeated_and_unsorted_columns_add_up(device):
    weight = csr([0, 4, 4], [1, 0, 1, 1], [0.5, -9, 0.25, 0.5], (2, 2), device)
    x = torch.tensor([[[2.0, 0]], [[0, 0]]], device=device)
    assert_equal(recurrent_lif(x, weight, 0.0, 1.0)[0], [[[1, 0]], [[0, 1]]])


@pytest.mark.parametrize("recurrent", [False, True])
def test_chunks_give_the_whole(device, recurrent):
    x, weight = torch.randn(30, 3, 64, device=device), torch.randn(64, 64, device=device) / 4
    op, rest = (recurrent_lif, (weight, 0.9, 1.0)) if recurrent else (lif, (0.9, 1.0))
    whole, state, parts = op(x, *rest), None, []
    for chunk in x.split([0, 7, 1, 0, 22]):
        before = copy.deepcopy(state)
        spikes, reached = op(chunk, *rest, state)
        torch.testing.assert_close(state, before, rtol=0, atol=0)
        parts, state = [*parts, spikes], reached
    torch.testing.assert_close((torch.cat(parts), state), whole, rtol=0, atol=0)


@pytest.mark.cuda
def test_counts_need_no_memory_for_the_steps_and_a_graph_replays():
    x, weight = torch.full((4, 64), 2.0, device="cuda").bfloat16(), weights(64, "cuda").bfloat16()
    steps, graph = x.expand(20_001, 4, 64), torch.cuda.CUDAGraph()
    torch.cuda.reset_peak_memory_stats()
    counts = lif(steps, 0.0, 0.5, counts=True)[0]
    recurrent_lif(steps, weight, 0.5, 1.0, counts=True)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 1 << 14
    assert_equal(counts, torch.full((4, 64), 20_001))
    with torch.cuda.graph(graph):
        result = recurrent_lif(steps[:12], weight, 0.5, 1.0)
    for _ in range(2):
        x.copy_(eighths(4, 64))
        graph.replay()
        check(result, loop(steps[:12], 0.5, 1, weight))


def _layers(device, seed):
    torch.manual_seed(seed)
    beta, weight = torch.rand(20, device=device), weights(20, device)
    ring = torch.diag(beta + 0.5).roll(seed + 1, 1).to_sparse_csr()
    return [
        LIF(beta, 0.5, reset="zero"),
        RecurrentLIF(weight, 0.5 + seed / 4, bias=beta, inclusive=True),
        RecurrentLIF(weight.to_sparse_coo(), beta, counts=True),
        LIF(0.5, synapse=beta, refractory=2 + seed, threshold_jump=0.5, trace=True),
        RecurrentLIF(ring, beta, synapse=0.5, delay=torch.randint(1, 5, (20,)), max_delay=4),
    ]


@pytest.mark.parametrize("which", range(5))
def test_layers_save_and_copy(device, which):
    layer, other = (_layers(device, seed)[which] for seed in range(2))
    x = eighths(8, 2, 20, device=device)
    expected, before = layer(x), other(x)
    state = safetensors.torch.load(safetensors.torch.save(layer.state_dict()))
    for key in state:
        with pytest.raises(RuntimeError, match=f"checkpoint's '{key}'"):
            other.load_state_dict(state | {key: torch.ones(3, 3, 3)})
    torch.testing.assert_close(other(x), before, rtol=0, atol=0)
    other.load_state_dict(state)
    for twin in (other, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        torch.testing.assert_close(twin(x), expected, rtol=0, atol=0)


@pytest.mark.parametrize("which", range(5))
def test_pytorch_features(device, which):
    layer, x = _layers(device, 0)[which], eighths(8, 2, 20, device=device)
    first = layer(x)
    torch.testing.assert_close(
        torch.compile(layer, fullgraph=True)(x, first[1]), layer(x, first[1])
    )
    saved = io.BytesIO()
    torch.export.save(torch.export.export(layer, (x,)), saved)
    saved.seek(0)
    torch.testing.assert_close(torch.export.load(saved).module()(x), first)
    torch.library.opcheck(lif.float, (x, 0.5, 1.0, first[1][:1]), {"counts": bool(which)})
    with torch.autocast(device, dtype=torch.bfloat16):
        assert layer(x.bfloat16())[1][0].dtype == torch.float32
    with pytest.raises(RuntimeError, match="spmm::lif is forward only"):
        layer(x.requires_grad_())[0].sum().backward()


def test_bad_input(device):
    x, weight = torch.ones(3, 2, 4, device=device), torch.ones(4, 4, device=device)
    for call, message in [
        (lambda: lif(x.long(), 0.5, 1.0), "lif: expected x to be float64"),
        (lambda: lif(x[0, 0, 0], 0.5, 1.0), "time as its first dimension"),
        (lambda: lif(x, 1.5, 1.0), "beta from 0 to 1, but got 1.5"),
        (lambda: lif(x, 0.5, torch.nan), "threshold to be a number"),
        (lambda: lif(x, x[0, :, 0], 1.0), r"beta to be real, and to broadcast .* \[2, 4\]"),
        (lambda: lif(x, 0.5, 1.0, [x]), r"state for a step of shape \[2, 4\]"),
        (lambda: lif(x, 0.5, 1.0, reset="half"), "reset to be one of subtract, zero"),
        (
            lambda: recurrent_lif(x, weight[:3], 0.5, 1.0),
            "recurrent_lif: expected weight to be 4 x 4",
        ),
        (lambda: recurrent_lif(x, weight[:, :3].to_sparse_csr(), 0.5, 1.0), "weight to be square"),
        (lambda: recurrent_lif(x, weight.half(), 0.5, 1.0), "weight to have the dtype of x"),
        (lambda: recurrent_lif(x, weight, 0.5, 1.0, [x[0]]), "of 2 tensors, but got 1"),
        (lambda: LIF(0.5, timing="late"), "timing to be one of delayed"),
        (lambda: RecurrentLIF(weight[:3], 0.5), "weight to be a square matrix"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()
    with pytest.raises(ValueError, match="LIF: expected beta from 0 to 1, but got -2"):
        LIF(torch.tensor([0.5, -2]))
    with pytest.raises(TypeError, match=r"expected options among .*, but got \['tau'\]"):
        LIF(0.5, tau=2)
    stray = csr([0, 1, 1, 1, 1], [4], [1], (4, 4), device)
    with torch.sparse.check_sparse_tensor_invariants(), pytest.raises(RuntimeError, match="row 0"):
        recurrent_lif(x, stray, 0.5, 1.0)


@pytest.mark.parametrize(("key", "value"), [("beta", 1.5), ("threshold", torch.nan)])
def test_a_checkpoint_with_impossible_parameters_changes_nothing(key, value):
    layer = LIF(0.5, 2.0)
    with pytest.raises(ValueError, match=f"checkpoint's '{key}': expected {key}"):
        layer.load_state_dict(LIF(0.25, 1.0).state_dict() | {key: torch.tensor(value)})
    assert (layer.beta, layer.threshold) == (0.5, 2)


@pytest.mark.parametrize("steps", [1 << 24, 20_000_001])
def test_counts_are_exact_past_the_integers_of_float32(device, steps):
    x = torch.full((1, 1), 2.0, device=device).expand(steps, 1)
    counts, _ = lif(x, 0.0, 1.0, reset="zero", counts=True)
    assert counts.item() == steps
    assert counts.dtype == lif(x.to("meta"), 0.0, 1.0, counts=True)[0].dtype
