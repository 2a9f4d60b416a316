"""The CPU's kernels for a layer, with each instruction set. A batch of 1 takes the vector's."""

import pytest
import torch
from support import (
    arrays,
    assert_equal,
    assert_product,
    csr,
    one_element_in,
    random_csr,
    random_dense,
    random_pruned,
)

import torch_spmm

PATTERNS = {
    "every length": lambda: random_csr([*range(40), 0, 0, 3], 51),
    "in several windows": lambda: random_pruned(131, 9001, 0.05),
    "unsorted in several windows": lambda: random_csr([500, 0, 4100, 2049, 2052, 7], 9001),
    "in several bands": lambda: random_csr([2, 0, 9] * 200 + [3000, 0], 30),
    "one column": lambda: random_csr([1, 0, 2], 1),
    "one row": lambda: random_csr([5], 9),
    "no entries": lambda: random_csr([0, 0], 9),
}


def _linear(p, x, kernel, bias=None, **options):
    """With a row for each of the matrix's, as `assert_product` takes it."""
    return p._multiply(x, bias, linear=True, path=kernel, **options).t().contiguous()


@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_width_of_panel(cpu_kernel, dtype, pattern):
    a = PATTERNS[pattern]().to(dtype)
    p, bias = torch_spmm.prepare(a), random_dense(a.shape[0], dtype=dtype)
    for batch in (1, 2, 7, 16, 29, 67):
        x = random_dense(batch, a.shape[1], dtype=dtype)
        assert_product(_linear(p, x, cpu_kernel, bias), a, x.t(), input=bias[:, None])


def test_many_panels_for_few_rows(cpu_kernel):
    a, x = random_csr([20] * 9, 9000), random_dense(300, 9000)
    assert_product(_linear(torch_spmm.prepare(a), x, cpu_kernel), a, x.t())


@pytest.mark.parametrize("batch", [1, 11])
def test_any_strides_and_factors(cpu_kernel, dtype, batch):
    a, x = random_pruned(21, 70, 0.3, dtype=dtype), random_dense(batch, 140, dtype=dtype)
    p, bias = torch_spmm.prepare(a), random_dense(42, dtype=dtype)[::2]
    views = x[:, ::2], x[:, :70], x[:1, :1].expand(batch, 70), x.t().contiguous()[:70].t()
    for view in (*views, one_element_in(x[:, :70])):
        result = _linear(p, view, cpu_kernel, bias, beta=2, alpha=-3)
        assert_product(result, a, view.t(), input=bias[:, None], beta=2, alpha=-3)


@pytest.mark.parametrize("batch", [1, 5, 64])
def test_a_nan_reaches_only_the_rows_that_refer_to_it(cpu_kernel, dtype, batch):
    a = csr([0, 1, 2, 3, 3, 12], [1, 0, 1, *[1] * 9], [1, 1, torch.inf, *[1] * 9], (5, 2))
    x = torch.tensor([[torch.nan, 2]] * batch, dtype=dtype)
    expected = torch.tensor([2, torch.nan, torch.inf, 0, 18])[:, None].expand(5, batch)
    assert_equal(_linear(torch_spmm.prepare(a.to(dtype)), x, cpu_kernel), expected)


@pytest.mark.parametrize("batch", [1, 3, 32, 70, 330])
def test_the_same_bits_on_any_number_of_threads(cpu_kernel, threads, batch):
    a, x = random_pruned(300, 3000, 0.1), random_dense(batch, 3000)
    p, results = torch_spmm.prepare(a), []
    for count in (1, 2, 3, 7):
        threads(count)
        results.append(_linear(p, x, cpu_kernel))
    assert_product(results[0], a, x.t())
    assert all(each.equal(results[0]) for each in results[1:])


@pytest.mark.parametrize("batch", [1, 4])
def test_a_long_sum_of_one_sign_stays_accurate(cpu_kernel, batch):
    entries = 1 << 22
    a = csr([0, entries], torch.arange(entries) % 1000, torch.rand(entries), (1, 1000))
    x = torch.rand(batch, 1000)
    exact = x.double()[:, a.col_indices()] @ a.values().double()
    result = _linear(torch_spmm.prepare(a), x, cpu_kernel)[0]
    torch.testing.assert_close(result.double(), exact, rtol=2e-6, atol=0)


@pytest.mark.corrupt
@pytest.mark.parametrize("batch", [1, 3, 40])
@pytest.mark.parametrize("column", [-1, 9001, -(1 << 31)])
def test_a_bad_column_is_named_wherever_it_lies(cpu_kernel, batch, column):
    a, x = random_csr([3, 0, 601, 10], 9001), random_dense(batch, 9001)
    p = torch_spmm.prepare(a, assume_finite=True)
    for entry in (0, 2, *range(3, 20), 300, *range(595, 614)):
        col = p.state_dict()["col"].copy_(arrays(a)[1])
        col[entry] = column
        row = 0 if entry < 3 else 2 if entry < 604 else 3
        for path in (cpu_kernel, "dense"):
            with pytest.raises(RuntimeError, match=f"but row {row} has column {column}"):
                _linear(p, x, path)


@pytest.mark.corrupt
@pytest.mark.parametrize("batch", [1, 3])
def test_bad_row_pointers_are_named(batch):
    p = torch_spmm.prepare(random_csr([30] * 4, 50), assume_finite=True)
    p.state_dict()["crow"][2] = 1 << 30
    for path in ("csr", "dense"):
        with pytest.raises(RuntimeError, match="must not decrease, but row 2"):
            _linear(p, random_dense(batch, 50), path)
