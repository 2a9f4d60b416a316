"""The pass over feature maps, against the same steps one by one."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from neuron_support import eighths, loop
from strategies import seed
from support import assert_equal, poison_free_memory

spmm = torch.ops.spmm

WINDOWS = {
    "none": [],
    "halves": [2, 2, 2, 2, 0, 0],
    "overlapping": [3, 3, 2, 2, 1, 1],
    "with gaps": [1, 2, 3, 4, 0, 1],
    "too large to count": [6, 6, 1, 1, 0, 0],
}


def run(x, window, divisor, dtype, *, residual=None, gain=1.0, synapse=None, state=()):
    """Gives the operator's results, and checks them."""
    channels, rule = x.shape[-1], {} if synapse is None else {"synapse": synapse}
    scale, bias = (torch.arange(channels, device=x.device) % n - 1.0 for n in (4, 3))
    names = " ".join(["scale", "bias", "beta", "gain", *rule])
    dynamics = names, [scale, bias], [0.0, gain, *rule.values()], "subtract", "immediate", False
    poison_free_memory(x.device.type, x.numel())
    out, *reached = spmm._fire_maps(x, state, *dynamics, window, divisor, residual, dtype)
    spikes, membranes, _ = loop(x * scale + bias, 0, 1, timing="immediate", **rule)
    images = (gain * spikes).flatten(0, 1).movedim(3, 1)
    if window:
        parts = window[:2], window[2:4], window[4:]
        images = (
            F.avg_pool2d(images, *parts, divisor_override=divisor)
            if divisor
            else F.max_pool2d(images, *parts)
        )
    expected = images.movedim(1, 3).unflatten(0, x.shape[:2])
    assert spikes.mean() > 0.01
    assert out.dtype == dtype
    assert_equal(out, expected if residual is None else expected + residual)
    assert_equal(reached[0], membranes)


@pytest.mark.parametrize("divisor", [0, 4])
@pytest.mark.parametrize("window", WINDOWS.values(), ids=WINDOWS)
def test_pools(device, dtype, window, divisor):
    x = eighths(5, 2, 7, 10, 12, device=device, dtype=dtype)
    run(x, window, divisor, dtype)
    run(x, window, divisor, dtype, gain=-0.5, synapse=0.5)


@given(st.data(), st.sampled_from([0, 1, 8]), st.sampled_from([None, 0.5]))
def test_any_window(device, data, divisor, synapse):
    seed(data.draw)
    size, stride = ([data.draw(st.integers(1, 5)) for _ in range(2)] for _ in range(2))
    padding = [data.draw(st.integers(0, each // 2)) for each in size]
    pixels = [data.draw(st.integers(each, 12)) for each in size]
    x = eighths(
        data.draw(st.integers(1, 9)), 3, *pixels, 4 * data.draw(st.integers(1, 9)), device=device
    )
    run(x, size + stride + padding, divisor, x.dtype, synapse=synapse)


@pytest.mark.parametrize("steps", [1, 32, 33, 70])
@pytest.mark.parametrize("stored", [torch.uint8, torch.float16, torch.float32])
def test_sums_and_narrow_spikes_over_any_steps(device, steps, stored):
    for channels in (8, 7):
        x = eighths(steps, 2, 5, 5, channels, device=device)
        residual = torch.randint(4, (steps, 2, 3, 3, channels), device=device)
        for held in (residual.to(torch.uint8), residual.half(), residual.float()):
            run(x, WINDOWS["overlapping"], 1, stored, residual=held, synapse=1.0)


@pytest.mark.parametrize("shape", [(3, 70, 33), (2, 16, 200), (5, 3, 9), (300, 16, 16)], ids=str)
def test_transposing(device, dtype, shape):
    counts = torch.randint(256, shape, device=device, dtype=torch.uint8)
    for each in (counts, counts.to(dtype)):
        result = spmm._transposed(each, dtype)
        assert (result.dtype, result.is_contiguous()) == (dtype, True)
        assert torch.equal(result, counts.mT.to(dtype))


def test_folding_a_norm(device, dtype):
    mean, variance, weight, bias = torch.rand(4, 300, device=device).to(dtype)
    x, scale, shift = torch.randn(3, 300, device=device).to(
        torch.promote_types(dtype, torch.float32)
    )
    factor, term = spmm._folded_norm(mean, variance, weight, bias, 0.01, scale, shift)
    norm = (each.to(x.dtype) for each in (mean, variance, weight, bias))
    torch.testing.assert_close(
        x * factor + term, F.batch_norm((x * scale + shift)[None], *norm, eps=0.01)[0]
    )


@pytest.mark.cuda
def test_halved_rows_keep_the_bits_of_tf32():
    matrix = (
        torch.randn(67, 100, device="cuda") * torch.logspace(-25, 35, 67, device="cuda")[:, None]
    )
    matrix[3], matrix[4, 0], matrix[5, 0] = 0, torch.inf, torch.nan
    halves, scales = spmm._halved_rows(matrix)
    torch.testing.assert_close(
        halves * scales[:, None], matrix, rtol=2**-11, atol=0, equal_nan=True
    )
