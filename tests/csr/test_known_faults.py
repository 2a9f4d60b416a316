"""Inputs that have broken other sparse libraries, with the right results."""

import pytest
import torch
from support import (
    REDUCTIONS,
    Y,
    arrays,
    assert_equal,
    assert_product,
    csr,
    csr_addmm,
    csr_mm,
    csr_mm_arrays,
    from_arrays,
    one_element_in,
    poison_free_memory,
    random_csr,
    random_dense,
    small_a,
    small_x,
)

NAN, INF = torch.nan, torch.inf


def test_expanded_values(backend):
    device, kernel = backend
    crow, col, _ = arrays(small_a(device))
    a = from_arrays(crow, col, torch.ones(1, device=device).expand(4), (3, 4))
    assert_equal(csr_mm(a, small_x(device), kernel=kernel), [[8, 10], [0, 0], [8, 10]])


def test_strided_sparse_arrays(backend):
    device, kernel = backend
    strided = (each.repeat_interleave(2)[::2] for each in arrays(small_a(device)))
    assert_equal(csr_mm_arrays(*strided, small_x(device), kernel=kernel), Y)


def test_strided_dense_operand(backend):
    device, kernel = backend
    x = small_x(device)
    for b in (torch.stack([x, -x], dim=2)[:, :, 0], x.t().contiguous().t()):
        assert_equal(csr_mm(small_a(device), b, kernel=kernel), Y)


@pytest.mark.parametrize("width", [1, 3, 4, 8])
def test_alignment(backend, dtype, width):
    device, kernel = backend
    a = random_csr([3, 0, 40, 7], 20, device, dtype)
    b = random_dense(20, width, device=device, dtype=dtype)
    assert_product(csr_mm_arrays(*map(one_element_in, (*arrays(a), b)), kernel=kernel), a, b)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_halves_accumulate_in_float32(backend, half):
    device, kernel = backend
    a = csr([0, 4096], range(4096), torch.ones(4096), (1, 4096), device, half)
    b = torch.ones(4096, 32, device=device, dtype=half)
    assert_equal(csr_mm(a, b, kernel=kernel), [[4096] * 32])


def test_partial_sums_may_pass_the_range_of_float16(backend):
    device, kernel = backend
    values = [100.0] * 20_000 + [-100.0] * 19_999
    a = csr([0, 39_999], [0] * 39_999, values, (1, 30_000), device, torch.float16)
    b = torch.ones(30_000, 8, device=device, dtype=torch.float16)
    assert_equal(csr_mm(a, b, kernel=kernel), [[100] * 8])


@pytest.mark.parametrize("width", [1, 64])
def test_a_very_long_row_does_not_drift(backend, width):
    device, kernel = backend
    nnz = 1_000_000
    a = csr([0, nnz], torch.zeros(nnz), torch.full((nnz,), 0.1), (1, 1), device)
    result = csr_mm(a, torch.ones(1, width, device=device), kernel=kernel)
    assert result[0].tolist() == pytest.approx(
        [100_000] * width, rel=1e-4
    )  # one total gives 100,958


def test_scaling(device):
    c = torch.full((3, 2), 4.0, device=device)
    result = csr_addmm(c, small_a(device), small_x(device), beta=0.5, alpha=2)
    assert_equal(result, [[32, 38], [2, 2], [60, 74]])


def test_zero_beta_ignores_input(device):
    c = torch.full((3, 2), NAN, device=device)
    assert_equal(csr_addmm(c, small_a(device), small_x(device), beta=0), Y)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_empty_input_gives_exact_zeros(backend, reduce):
    device, kernel = backend
    a, b = csr([0] * 4, [], [], (3, 10), device), random_dense(10, 150, device=device)
    poison_free_memory(device, 450)
    result = csr_mm(a, b, reduce=reduce, kernel=kernel)
    assert_equal(result.view(torch.int32), torch.zeros(3, 150))  # not even -0


@pytest.mark.parametrize(("reduce", "expected"), [("sum", 730), ("amax", 500), ("mean", 730 / 3)])
def test_repeated_unsorted_columns(backend, reduce, expected):
    device, kernel = backend
    a = csr([0, 3], [1, 0, 1], [2, 3, 5], (1, 2), device)
    result = csr_mm(a, torch.tensor([10.0, 100.0], device=device), reduce=reduce, kernel=kernel)
    assert result.tolist() == pytest.approx([expected], rel=2e-7)


@pytest.mark.parametrize("column_major", [False, True])
@pytest.mark.parametrize("width", [1_048_561, 2_500_001])
def test_more_columns_than_a_grid_holds(backend, width, column_major):
    device, kernel = backend
    b = torch.ones(width, 4, device=device).t()
    result = csr_mm(small_a(device), b if column_major else b.contiguous(), kernel=kernel)
    assert_equal(result, torch.tensor([[3], [0], [7]]).expand(3, width))


def test_more_batch_items_than_a_grid_holds(backend):
    device, kernel = backend
    scales = torch.arange(70_000.0, device=device).view(-1, 1, 1)
    result = csr_mm(small_a(device), small_x(device) * scales, kernel=kernel)
    assert_equal(result, torch.tensor(Y, device=device) * scales)


def test_same_bits_on_every_run(backend):
    device, kernel = backend
    dense = torch.randn(1000, 1000) * (torch.rand(1000, 1000) < 0.25)
    dense[500] = torch.randn(1000)
    a, b = dense.to_sparse_csr().to(device), random_dense(1000, 1000, device=device)
    first = csr_mm(a, b, kernel=kernel)
    torch.testing.assert_close(
        first.cpu().double(), dense.double() @ b.cpu().double(), rtol=0, atol=1e-3
    )
    assert all(torch.equal(csr_mm(a, b, kernel=kernel), first) for _ in range(50))


def test_same_bits_with_any_number_of_threads():
    a, b = random_csr([50] * 500 + [9000], 800), random_dense(800, 70)
    threads = torch.get_num_threads()
    try:
        results = []
        for count in (1, 2, 5):
            torch.set_num_threads(count)
            results.append(csr_mm(a, b))
    finally:
        torch.set_num_threads(threads)
    assert all(torch.equal(result, results[0]) for result in results)


def test_absent_entries_are_skipped_and_stored_zeros_are_not(backend):
    device, kernel = backend
    x = small_x(device)
    x[1, 0] = NAN
    assert_equal(csr_mm(csr([0, 2], [0, 3], [1, 2], (1, 4), device), x, kernel=kernel), [[15, 18]])
    with_zero = csr([0, 3], [0, 1, 3], [1, 0, 2], (1, 4), device)
    assert_equal(csr_mm(with_zero, x, kernel=kernel), [[NAN, 18]])


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("width", [1, 32])
def test_non_finite_values_reach_only_their_rows(backend, reduce, width):
    """Row 0 of b is also what kernels read in place of an entry that is not there."""
    device, kernel = backend
    crow, col, values = arrays(random_csr([3, 1, 0, 9, 20_001] + [5] * 300, 20_000, device))
    col = col.clamp(min=1)
    col[[1, 15_000]] = 0
    b = random_dense(20_000, width, device=device)
    b[0] = NAN
    result = csr_mm_arrays(crow, col, values, b, reduce=reduce, kernel=kernel)
    assert result.isnan().any(1).nonzero().flatten().tolist() == [0, 4]
    assert result[[0, 4]].isnan().all()


def test_infinite_extremes(backend):
    device, kernel = backend
    a, b = small_a(device), torch.full((4, 1), -INF, device=device)
    assert_equal(csr_mm(a, b, reduce="amax", kernel=kernel), [[-INF], [0], [-INF]])
    assert_equal(csr_mm(a, -b, reduce="amin", kernel=kernel), [[INF], [0], [INF]])


def test_reductions(backend):
    device, kernel = backend
    a, x = small_a(device), small_x(device)
    assert_equal(csr_mm(a, x, reduce="mean", kernel=kernel), [[7.5, 9], [0, 0], [14.5, 18]])
    assert_equal(csr_mm(a, -x, reduce="amax", kernel=kernel), [[-1, -2], [0, 0], [-9, -12]])
