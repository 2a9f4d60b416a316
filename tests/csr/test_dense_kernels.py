"""The two kernels that multiply absent entries on the tensor cores, and repair what that spoils."""

import subprocess
import sys

import pytest
import torch
from support import (
    arrays,
    assert_product,
    csr_mm,
    from_arrays,
    one_element_in,
    poison_free_memory,
    random_csr,
    random_dense,
    random_pruned,
)

import torch_spmm
from torch_spmm._card import card_of

pytestmark = pytest.mark.cuda
HALF, BRAIN = torch.float16, torch.bfloat16
WAYS = [
    ("tensor", HALF),
    ("tensor", BRAIN),
    ("expand", HALF),
    ("expand", BRAIN),
    ("expand", torch.float32),
]


@pytest.fixture(params=WAYS, ids=str)
def way(request):
    """A kernel and a dtype."""
    needed = 90 if request.param[0] == "tensor" else 80
    if card_of(torch.empty(0, device="cuda")).generation < needed:
        pytest.skip(f"needs sm_{needed}")
    return request.param


def _tuned(a, b, kernel, settings, **options):
    poison_free_memory("cuda", a.shape[0] * b.shape[1])
    return torch.ops.spmm._csr_tuned(*arrays(a), b, kernel, settings, **options)


@pytest.mark.parametrize(
    ("rows", "inner", "width", "kept"),
    [
        (1, 1, 8, 1),
        (70, 500, 136, 0.3),
        (200, 1301, 40, 0.6),
        (9000, 130, 264, 0.05),
        (5, 9000, 21, 1),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"windows": 9}, {"windows": 2, "slab": 65}], ids=str)
def test_shapes(way, rows, inner, width, kept, settings):
    kernel, dtype = way
    a = random_pruned(rows, inner, kept, "cuda", dtype)
    b = random_dense(inner, width, device="cuda", dtype=dtype)
    assert_product(_tuned(a, b, kernel, settings), a, b)


def test_options_and_strides(way):
    kernel, dtype = way
    crow, col, values = arrays(random_pruned(150, 700, 0.2, "cuda", dtype))
    a = from_arrays(crow.int(), one_element_in(col.int()), one_element_in(values), (150, 700))
    b, input = (random_dense(48, rows, device="cuda", dtype=dtype).t() for rows in (700, 150))
    assert_product(_tuned(a, b, kernel, {}, reduce="mean"), a, b, "mean")
    terms = {"input": input, "beta": -0.5, "alpha": 3}
    assert_product(_tuned(a, b, kernel, {"slab": 64}, **terms), a, b, **terms)
    same_rows = b[:1].contiguous().expand(700, 48)
    assert_product(_tuned(a, same_rows, kernel, {}), a, same_rows)


@pytest.mark.corrupt  # threads race for a repeated column, in a row that is then repaired
@pytest.mark.parametrize("windows", [1, 9])
def test_unsorted_and_repeated_columns(way, windows):
    kernel, dtype = way
    clean = arrays(random_pruned(90, 500, 0.3, "cuda", dtype))
    drawn = arrays(random_csr([0, 1, 2, 150, 5000] * 8, 500, "cuda", dtype, torch.int64))
    crow = torch.cat([clean[0], drawn[0][1:] + clean[0][-1]])
    a = from_arrays(crow, *map(torch.cat, zip(clean[1:], drawn[1:], strict=True)), (130, 500))
    b = random_dense(500, 72, device="cuda", dtype=dtype)
    assert_product(_tuned(a, b, kernel, {"windows": windows}), a, b)


@pytest.mark.parametrize("windows", [2, 9])
@pytest.mark.parametrize("adds", [False, True])
def test_what_is_not_finite_reaches_only_rows_with_its_entry(way, windows, adds):
    """The values are whole numbers, so that every kernel is exact."""
    kernel, dtype = way
    crow, col, values = arrays(random_pruned(100, 400, 0.2, "cuda", dtype))
    values = torch.randint_like(values, -1, 2)  # with stored zeros
    values[7] = torch.inf
    a = from_arrays(crow, col, values, (100, 400))
    b = torch.randint(-2, 3, (400, 80), device="cuda").to(dtype)
    b[3], b[150, 9], b[399, 79] = torch.nan, torch.inf, -torch.inf
    terms = {"input": torch.ones(80, device="cuda", dtype=dtype), "beta": 2} if adds else {}
    expected = _tuned(a, b, "staged", {}, **terms)
    assert 0.5 < expected.isfinite().float().mean() < 0.95
    result = _tuned(a, b, kernel, {"windows": windows}, **terms)
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.corrupt
def test_a_plan_of_windows_may_be_stale(way):
    kernel, dtype = way
    a, b = random_pruned(128, 1500, 0.3, "cuda", dtype), random_dense(1500, 64, device="cuda")
    p, b = torch_spmm.prepare(a), b.to(dtype)
    assert len(p.window_starts) > 1 or dtype == torch.float32
    assert_product(p._multiply(b, path=kernel), a, b)
    p.window_starts.random_(-50, 2000)
    assert_product(p._multiply(b, path=kernel), a, b)


@pytest.mark.parametrize("dtype", [HALF, BRAIN])
def test_a_long_sum_stays_in_float32(dtype):
    """PyTorch's default lets cuBLAS add the parts of such a sum in half precision."""
    a = torch.rand(16, 60_000, device="cuda").to(dtype).to_sparse_csr()
    b = random_dense(60_000, 16, device="cuda", dtype=dtype)
    assert_product(csr_mm(a, b, kernel="expand"), a, b)


def test_the_rule_chooses_them_for_every_form():
    a = random_pruned(1024, 2048, 0.3, "cuda", HALF)
    b, input = (random_dense(rows, 512, device="cuda", dtype=HALF) for rows in (2048, 1024))
    b[5] = torch.nan
    expected = csr_mm(a, b, kernel="staged").float()
    for left in (a, torch_spmm.prepare(a)):
        assert torch_spmm.explain(left, b).kernel in ("tensor", "expand")
        out, two = input.clone(), torch.tensor(2.0, device="cuda")
        torch_spmm.addmm(out, left, b, alpha=two, out=out)
        torch.testing.assert_close(
            out, (input + 2 * expected).half(), atol=0.1, rtol=2e-3, equal_nan=True
        )
    assert torch_spmm.explain(torch_spmm.prepare(a, allow_dense=False), b).kernel not in (
        "tensor",
        "expand",
    )


def test_the_first_call_can_be_captured():
    """It makes the handle of cuBLAS."""
    script = """
import torch, torch_spmm
a = torch.ones(256, 256).half().to_sparse_csr().cuda()
b, graph = torch.ones(256, 64).half().cuda(), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = torch.ops.spmm.csr_mm(a, b, kernel="expand")
graph.replay()
assert y.eq(256).all()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("kernel", "dtype", "reduce", "message"),
    [
        ("tensor", torch.float32, "sum", "half precision"),
        ("expand", torch.float64, "sum", "does not take float64"),
        ("expand", HALF, "amax", "only sums and means"),
        ("planned", HALF, "sum", "a prepared matrix"),
    ],
)
def test_refusals(kernel, dtype, reduce, message):
    a, b = random_pruned(9, 9, 0.5, "cuda", dtype), random_dense(9, 8, device="cuda", dtype=dtype)
    with pytest.raises(RuntimeError, match=f"kernel '{kernel}' cannot run.*{message}"):
        csr_mm(a, b, reduce=reduce, kernel=kernel)
