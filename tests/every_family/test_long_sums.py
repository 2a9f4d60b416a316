"""float32 keeps its accuracy over any K: at most twice the error of PyTorch's product."""

import pytest
import torch
from tile_support import KERNELS, tile_mm

from torch_spmm.nn import SpikeLinear


def assert_as_accurate(result, left, right):
    """Values of one sign make rounding errors add up."""
    exact = left.double() @ right.double()
    ours, theirs = (((each - exact) / exact).abs() for each in (result, left @ right))
    assert ours.max() <= 2 * theirs.max()
    assert ours.norm() <= 2 * theirs.norm()


@pytest.mark.parametrize("kernel", [None, *SpikeLinear.paths[1:]])
@pytest.mark.parametrize(("batch", "inner"), [(16, 65_536), (256, 65_536), (64, 300_001)])
def test_spikes(device, batch, inner, kernel):
    width = 256 if device == "cuda" else 32
    spikes = (torch.rand(batch, inner, device=device) < 0.9).float()
    weight = torch.rand(inner, width, device=device)
    assert_as_accurate(torch.ops.spmm.spike_mm(spikes, weight, kernel), spikes, weight)


@pytest.mark.cuda
@pytest.mark.parametrize("kind", [torch.uint8, torch.float32])
def test_graded_spikes_that_bfloat16_holds(kind):
    spikes = torch.randint(256, (512, 8192), device="cuda").to(kind)
    weight = torch.rand(8192, 512, device="cuda")
    assert_as_accurate(torch.ops.spmm.spike_mm(spikes, weight, "tensor"), spikes.float(), weight)


@pytest.mark.cuda
@pytest.mark.parametrize("kernel", [None, *KERNELS])
@pytest.mark.parametrize("inner", [16_384 + 40, 1 << 20])
def test_tiles(inner, kernel):
    w, a = torch.rand(64, inner, device="cuda"), torch.rand(inner, 64, device="cuda")
    assert_as_accurate(tile_mm(w, a, None, None, kernel), w, a)


@pytest.mark.cuda
@pytest.mark.parametrize("kernel", KERNELS)
def test_an_infinity_outlasts_the_subtotals(kernel):
    w, a = torch.ones(40, 9000, device="cuda"), torch.ones(9000, 40, device="cuda")
    w[3, 5] = torch.inf
    expected = torch.full((40, 40), 9000.0)
    expected[3] = torch.inf
    assert torch.equal(tile_mm(w, a, None, None, kernel).cpu(), expected)
    assert torch.equal(torch.ops.spmm.spike_mm(a.t(), w.t(), "events").cpu(), expected.t())
