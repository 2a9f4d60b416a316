"""Graphs, streams, threads and scratch memory."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import CUDA_KERNELS
from support import arrays, assert_product, csr_mm, random_csr, random_dense

pytestmark = pytest.mark.cuda
every_kernel = pytest.mark.parametrize("kernel", [None, *CUDA_KERNELS])

EVEN, SKEWED = [31] * 1000, [1] * 999 + [30_001]


@every_kernel
def test_graph_replays_with_new_contents(kernel):
    """Capture fails on any wait for the device. The new rows also flip what the device decides."""
    a, b = random_csr(EVEN, 20_000, "cuda"), random_dense(40, 20_000, device="cuda").t()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = csr_mm(a, b, kernel=kernel)
    for lengths in (EVEN, SKEWED, EVEN):
        for old, new in zip(arrays(a), arrays(random_csr(lengths, 20_000)), strict=True):
            old.copy_(new)
        b.mul_(2)
        graph.replay()
        assert_product(result, a, b)


@every_kernel
@pytest.mark.parametrize("captured", [False, True], ids=["eager", "graph"])
def test_each_call_sees_the_one_before(kernel, captured):
    """Launches overlap on Hopper, and the allocator hands one call's memory to the next."""
    a = random_csr([3] * 9999 + [20_000], 10_000, "cuda")
    a.values()[-20_000:] /= 100
    start = random_dense(10_000, 32, device="cuda")

    def chain(between):
        x = start
        for _ in range(20):
            x = csr_mm(a, x, kernel=kernel)
            between()
        return x

    expected = chain(torch.cuda.synchronize)
    assert expected.isfinite().all()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = chain(lambda: None)
    for _ in range(10):
        graph.replay()
        assert torch.equal(replayed if captured else chain(lambda: None), expected)


@every_kernel
def test_threads_on_their_own_streams(kernel):
    a = random_csr(SKEWED, 20_000, "cuda")
    operands = [random_dense(20_000, 8 * (i + 1), device="cuda") for i in range(4)]
    expected = [csr_mm(a, b, kernel=kernel) for b in operands]
    torch.cuda.synchronize()

    def agrees(b, wanted):
        with torch.cuda.stream(torch.cuda.Stream()):
            late = torch.zeros_like(b)
            torch.cuda._sleep(5_000_000)  # a call on any other stream would read the zeros
            late.copy_(b)
            results = [csr_mm(a, late, kernel=kernel) for _ in range(20)]
            return all(torch.equal(result, wanted) for result in results)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, operands, expected))


@every_kernel
@pytest.mark.parametrize(
    ("lengths", "batch", "width"),
    [([400_000], 1, 32_768), ([400_000], 600, 64), ([40] * 4096, 1, 4096), ([1] * 2_000_000, 1, 4)],
    ids=["one row", "one row, batched", "wide", "tall"],
)
def test_scratch_memory_is_bounded(kernel, lengths, batch, width):
    a = random_csr(lengths, 4500, "cuda")
    a.values().fill_(1)
    scales = torch.arange(batch * width, device="cuda").view(batch, 1, width) % 7.0
    b = scales.expand(batch, 4500, width).contiguous()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = csr_mm(a, b, kernel=kernel)
    scratch = torch.cuda.max_memory_allocated() - before - result.nbytes
    assert scratch <= result.nbytes + sum(each.nbytes for each in arrays(a)) + (32 << 20)
    assert torch.equal(result, (lengths[0] * scales).expand_as(result))


def test_a_second_device():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    a, b = random_csr(SKEWED, 100, "cuda:1"), random_dense(100, 8, device="cuda:1")
    assert_product(csr_mm(a, b), a, b)
