"""Every kernel, forced, against float64."""

import numpy as np
import pytest
import torch
from support import (
    REDUCTIONS,
    arrays,
    assert_product,
    csr_mm,
    poison_free_memory,
    random_csr,
    random_dense,
)

_random = np.random.default_rng(0)

# Row lengths, and the number of columns.
PATTERNS = {
    "one entry": ([1], 1),
    "rows of one": ([1] * 2500, 90),
    "short rows": (_random.integers(0, 6, 1500), 300),
    "even rows": (_random.integers(30, 45, 1100), 2000),
    "band": ([27] * 400 + [18, 0] + [26] * 300, 700),
    "power law": (np.minimum(_random.zipf(1.6, 700) - 1, 3000), 5000),
    "one long row": ([1] * 300 + [40_000] + [1] * 300, 30_000),
    "long rows side by side": ([9000, 17_000, 3, 0, 8500], 20_000),
    "rows that end with chunks": ([1024, 1024, 0, 0, 2048, 512, 511, 1, 4096, 256, 256], 700),
    "long gaps": ([0] * 9000 + [2] + [0] * 40_000 + [2500, 1] + [0] * 20_000 + [3, 0], 50),
    "no entries": ([0] * 2100, 10),
}


def _check(backend, pattern, width, dtype=torch.float32, reduce="sum", index=torch.int32):
    device, kernel = backend
    a = random_csr(*PATTERNS[pattern], device, dtype, index)
    b = random_dense(a.shape[1], width, device=device, dtype=dtype)
    poison_free_memory(device, a.shape[0] * width)
    assert_product(csr_mm(a, b, reduce=reduce, kernel=kernel), a, b, reduce)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("width", [1, 8, 44])
def test_row_lengths(backend, pattern, width):
    _check(backend, pattern, width)


@pytest.mark.parametrize("width", [2, 3, 4, 7, 16, 32, 33, 100, 136, 264])
def test_widths(backend, width):
    _check(backend, "power law", width, index=torch.int64)


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize(("pattern", "width"), [("short rows", 72), ("band", 32), ("power law", 3)])
def test_dtypes_and_reductions(backend, dtype, reduce, pattern, width):
    _check(backend, pattern, width, dtype, reduce)


@pytest.mark.parametrize("reduce", ["sum", "amin"])
def test_rows_shared_by_blocks_in_every_dtype(backend, dtype, reduce):
    _check(backend, "long rows side by side", 24, dtype, reduce)


@pytest.mark.cuda
@pytest.mark.parametrize("pattern", ["short rows", "no entries"])
@pytest.mark.parametrize("width", [1, 40])
def test_cusparse(dtype, pattern, width):
    a = random_csr(*PATTERNS[pattern], "cuda", torch.float64).to_dense().to_sparse_csr().to(dtype)
    b = random_dense(width, a.shape[1], device="cuda", dtype=dtype).t()
    slack = 64 * torch.finfo(dtype).eps
    expected = (a.to_dense().double() @ b.double()).to(dtype)
    torch.testing.assert_close(csr_mm(a, b, kernel="cusparse"), expected, rtol=slack, atol=slack)


# Launch shapes that the rule gives only to products too large for a test.
SHAPES = [
    *(("staged", {"across": lanes, "chunk": 2048}) for lanes in (1, 2, 4, 8, 16)),
    ("staged", {"across": 32, "chunk": 1536}),
    *(("stream", {"chunk": chunk}) for chunk in (33, 256, 9000)),
    ("scan", {"threads": 64, "chunk": 320}),
    ("staged", {"across": 8, "chunk": 768, "passes": 3}),
    ("staged", {"across": 32, "chunk": 256, "passes": 2, "repack": 0}),
    ("staged", {"across": 2, "chunk": 1024, "passes": 100, "repack": 1}),
    *(("thread", {"across": lanes, "chunk": 1024}) for lanes in (1, 4, 32)),
    *(("vector", {"across": 1, "along": lanes, "chunk": 64}) for lanes in (2, 8, 32)),
    ("vector", {"across": 4, "along": 4, "chunk": 0}),
    ("vector", {"across": 1, "along": 4, "run": 2}),
    *(("staged", {"across": lanes, "repack": 1}) for lanes in (8, 32)),
    ("block", {"across": 2, "chunk": 1000}),
    ("panel", {"capacity": 30_000}),  # so large that uneven rows do not fall back
    ("panel", {"capacity": 30_000, "threads": 64}),
    ("panel", {"capacity": 30_000, "lockstep": 1}),
    ("panel", {"capacity": 0}),
]


@pytest.mark.cuda
@pytest.mark.parametrize(("kernel", "settings"), SHAPES, ids=str)
@pytest.mark.parametrize(
    ("pattern", "width", "reduce", "dtype"),
    [
        ("power law", 200, "sum", torch.float32),
        ("power law", 37, "amax", torch.float16),
        ("band", 72, "mean", torch.float32),
        ("power law", 47, "sum", torch.float32),
        ("band", 139, "sum", torch.float16),
        ("one long row", 24, "mean", torch.float64),
        ("rows that end with chunks", 136, "sum", torch.bfloat16),
    ],
    ids=str,
)
@pytest.mark.parametrize("adds", [False, True], ids=["mm", "addmm"])
def test_launch_shapes(kernel, settings, pattern, width, reduce, dtype, adds):
    a = random_csr(*PATTERNS[pattern], "cuda", dtype)
    b = random_dense(a.shape[1], width, device="cuda", dtype=dtype)
    input = random_dense(width, a.shape[0], device="cuda", dtype=dtype).t()
    terms = {"input": input, "beta": -0.5, "alpha": 3} if adds else {}
    poison_free_memory("cuda", input.numel())
    result = torch.ops.spmm._csr_tuned(*arrays(a), b, kernel, settings, reduce=reduce, **terms)
    assert_product(result, a, b, reduce, **terms)


@pytest.mark.cuda
@pytest.mark.parametrize("lockstep", [0, 1])
@pytest.mark.parametrize("reduce", ["sum", "amax"])
def test_panel_blocks_take_several_tiles(dtype, lockstep, reduce):
    a = random_csr(_random.integers(5, 9, 700), 2000, "cuda", dtype)
    b = random_dense(2000, 1000, device="cuda", dtype=dtype)
    settings = {"threads": 32, "capacity": 100, "lockstep": lockstep}
    result = torch.ops.spmm._csr_tuned(*arrays(a), b, "panel", settings, reduce=reduce)
    assert_product(result, a, b, reduce)


@pytest.mark.cuda
@pytest.mark.parametrize("settings", [{"lockstep": 0}, {"lockstep": 1}, {"capacity": 0}], ids=str)
def test_panel_and_its_fallback_share_an_interleaved_b(dtype, settings):
    """The last run of interleaved vectors has every length, and its last vector is never whole."""
    a = random_csr([7] * 70, 300, "cuda", dtype)
    vector = 16 // a.values().element_size()
    for width in range(8 * vector + 1, 16 * vector, vector):
        b = random_dense(300, width, device="cuda", dtype=dtype)
        poison_free_memory("cuda", 70 * width)
        assert_product(torch.ops.spmm._csr_tuned(*arrays(a), b, "panel", settings), a, b)


@pytest.mark.cuda
@pytest.mark.parametrize("long_row", [0, 40, 3999], ids=["sampled", "not sampled", "last"])
def test_one_long_row_hands_the_panel_to_its_fallback(long_row):
    lengths = [3] * 4000
    lengths[long_row] = 500
    a, b = random_csr(lengths, 600, "cuda", torch.float32), random_dense(600, 45, device="cuda")
    poison_free_memory("cuda", 4000 * 45)
    assert_product(csr_mm(a, b, kernel="panel"), a, b)
