"""The CPU's choice between events and a dense product, and the forms that each takes."""

from functools import partial

import pytest
import torch
from support import operators_of, random_dense
from tile_support import assert_matmul, stored

spike_mm = torch.ops.spmm.spike_mm


def _takes_events(spikes, weight):
    result, names = operators_of(partial(spike_mm, spikes, weight))
    assert_matmul(result, spikes.to(weight.dtype), weight)
    return "spmm::csr_mm_arrays" in names


@pytest.mark.parametrize(
    ("rate", "outputs", "expected"), [(0.01, 1024, True), (0.9, 1024, False), (0.01, 2, False)]
)
def test_events_are_taken_where_they_pay(rate, outputs, expected):
    spikes = (torch.rand(64, 512) < rate).float()
    assert _takes_events(spikes, random_dense(512, outputs)) == expected


@pytest.mark.parametrize("silent", [(slice(None), slice(0, None, 8)), slice(0, 16)])
def test_the_sample_is_not_misled_by_silent_lines(silent):
    spikes = torch.ones(512, 512)
    spikes[silent] = 0
    assert not _takes_events(spikes, random_dense(512, 256))


@pytest.mark.parametrize("way", ["n", "t", "unaligned", "spaced"])
def test_events_are_what_is_not_zero(dtype, way):
    tiny = torch.finfo(dtype).tiny * torch.finfo(dtype).eps
    spikes, weight = torch.zeros(5, 37, dtype=dtype), torch.ones(37, 1, dtype=dtype)
    spikes[0, 36], spikes[1, 3], spikes[2, 16], spikes[4, 15:18] = tiny, -0.0, torch.nan, -2
    weight[3] = torch.inf
    result = spike_mm(stored(spikes, way), weight, kernel="events")
    expected = torch.tensor([[tiny], [0], [torch.nan], [0], [-6]], dtype=dtype)
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


def test_the_highest_bit_of_a_count_is_no_sign():
    spikes = torch.tensor([[128, 0, 0], [0, 0, 255]], dtype=torch.uint8)
    assert spike_mm(spikes, torch.ones(3, 1), kernel="events").tolist() == [[128], [255]]


@pytest.mark.parametrize("kind", [torch.bool, torch.float32])
@pytest.mark.parametrize("outputs", [1, 3, 50])
@pytest.mark.parametrize(("batch", "inputs"), [(2, 70), (40, 70), (40, 1100)])
def test_the_dense_product(dtype, kind, batch, inputs, outputs):
    """Narrow weights are transposed, and those in half precision may be widened."""
    weight, bias = random_dense(inputs, outputs, dtype=dtype), random_dense(outputs, dtype=dtype)
    spikes = (torch.rand(batch, 1, inputs) < 0.5).to(kind)
    result = torch.ops.spmm._spike_product(spikes, weight, bias, "none", "dense")
    assert result.shape == (batch, 1, outputs)
    assert result.is_contiguous()
    assert_matmul(result[:, 0], spikes[:, 0].to(dtype), weight, input=bias.expand(batch, -1))
