"""Sizes past 2^31, where 32-bit offsets wrap."""

import pytest
import torch
from support import assert_equal, csr, csr_mm, csr_mm_arrays

pytestmark = [pytest.mark.cuda, pytest.mark.large]
HALF = {"device": "cuda", "dtype": torch.float16}


@pytest.fixture(autouse=True)
def _release_memory():
    yield
    torch.cuda.empty_cache()


@pytest.mark.parametrize("kernel", [None, "thread", "vector", "block", "stream", "staged"])
@pytest.mark.parametrize("column_major", [False, True])
def test_last_row_of_a_huge_b(kernel, column_major):
    rows = 8_388_609
    b = torch.zeros(256, rows, **HALF).t() if column_major else torch.zeros(rows, 256, **HALF)
    b[-1] = torch.arange(256)
    a = csr([0, 1], [rows - 1], [1], (1, rows), index=torch.int32, **HALF)
    assert_equal(csr_mm(a, b, kernel=kernel), torch.arange(256)[None])


@pytest.mark.parametrize("kernel", [None, "thread", "staged", "panel"])
def test_huge_output(kernel):
    rows = 8_388_700
    crow = torch.arange(rows + 1, device="cuda", dtype=torch.int32)
    b = (torch.arange(5 * 256) % 1000).view(5, 256).to(**HALF)
    result = csr_mm_arrays(crow, crow[:-1] % 5, torch.ones(rows, **HALF), b, kernel=kernel)
    assert (result.view(-1, 5, 256) == b).all()


def test_huge_output_of_a_nearly_dense_matrix():
    rows, length = 8_388_700, 20
    crow = torch.arange(rows + 1, device="cuda", dtype=torch.int32) * length
    period = crow[:5, None] // length + crow[:length] // length
    b = (torch.arange(64 * 256) % 97).view(64, 256).to(**HALF)
    values = torch.ones(rows * length, **HALF)
    result = csr_mm_arrays(crow, period.flatten().repeat(rows // 5), values, b)
    assert (result.view(-1, 5, 256) == b[period].sum(1)).all()


@pytest.mark.parametrize("kernel", [None, "vector", "staged"])
def test_more_than_2_31_entries(kernel):
    nnz = (1 << 31) + 5000
    crow = torch.tensor([0, 7, nnz - 3, nnz], device="cuda")
    col, values = torch.zeros(nnz, device="cuda", dtype=torch.int32), torch.zeros(nnz, **HALF)
    places = [0, 1 << 30, (1 << 31) + 1, nnz - 1]
    col[places] = torch.tensor([1, 2, 3, 99_999], device="cuda", dtype=torch.int32)
    values[places] = 1
    b = (torch.arange(100_000) % 1000).to(**HALF)
    assert_equal(csr_mm_arrays(crow, col, values, b, kernel=kernel), [1, 5, 999])


def test_more_than_2_31_columns():
    columns = (1 << 32) + 10
    b = torch.zeros(columns, **HALF)
    b[-1], b[9] = 3, 100
    assert_equal(csr_mm(csr([0, 1], [columns - 1], [2], (1, columns), **HALF), b), [6])


def test_more_than_2_31_rows():
    rows = (1 << 31) + 10
    crow = torch.zeros(rows + 1, device="cuda", dtype=torch.int32)
    crow[-1] = 1
    result = csr_mm_arrays(crow, crow[:1], torch.full((1,), 2, **HALF), torch.full((1,), 3, **HALF))
    assert result[-1] == 6
    assert not result[:-1].any()
