"""The scan kernel's letters between blocks, and its guesses."""

import numpy as np
import pytest
import torch
from support import (
    REDUCTIONS,
    arrays,
    assert_product,
    csr_mm,
    csr_mm_arrays,
    random_csr,
    random_dense,
)

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("threads", [64, 256])
def test_rows_that_end_at_every_distance_from_a_chunk(reduce, threads):
    """So each is taken whole by the next chunk, or cut, just before and after the slack."""
    a = random_csr(np.arange(1500) % 641 * (np.arange(1500) % 7 > 0), 3000, "cuda")
    b = random_dense(3000, device="cuda")
    result = torch.ops.spmm._csr_tuned(*arrays(a), b, "scan", {"threads": threads}, reduce=reduce)
    assert_product(result, a, b, reduce)


@pytest.mark.parametrize("reduce", ["sum", "amax"])
@pytest.mark.parametrize("index", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("length", [9000, pytest.param(700_000, id="more letters than threads")])
def test_a_row_over_many_chunks(dtype, index, reduce, length):
    a = random_csr([3, length, 0, 5], 100, "cuda", dtype, index)
    b = random_dense(100, device="cuda", dtype=dtype)
    assert_product(csr_mm(a, b, reduce=reduce, kernel="scan"), a, b, reduce)


def test_a_graph_replays_it_with_other_values_and_rows():
    """A letter or a guess that outlived its call would show as the old result."""
    first = random_csr([5000, 2, 0, 9000, 7] * 20, 900, "cuda")
    held, b = [each.clone() for each in arrays(first)], random_dense(900, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [csr_mm_arrays(*held, b, kernel="scan") for _ in range(3)]
    for a in (first, random_csr([7, 9000, 2, 5000, 0] * 20, 900, "cuda"), first):
        for target, source in zip(held, arrays(a), strict=True):
            target.copy_(source)
        b.normal_()
        graph.replay()
        for result in results:
            assert_product(result, a, b)


def test_streams_share_no_letters():
    a = random_csr([4000, 1] * 200, 900, "cuda")
    vectors = [random_dense(900, device="cuda") for _ in range(4)]
    expected = [csr_mm(a, b, kernel="scan") for b in vectors]
    torch.cuda.synchronize()
    streams, results = [torch.cuda.Stream() for _ in vectors], []
    for stream, b in zip(streams * 20, vectors * 20, strict=True):
        with torch.cuda.stream(stream):
            results.append(csr_mm(a, b, kernel="scan"))
    torch.cuda.synchronize()
    assert all(map(torch.equal, results, expected * 20))
