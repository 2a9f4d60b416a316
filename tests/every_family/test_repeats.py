"""A column that a row repeats a million times keeps the digits of its sum."""

import numpy as np
import pytest
import torch
from spgemm_support import spgemm, spgemm_values
from support import csr

import torch_spmm

COUNT = 1 << 20
SUM = COUNT * float(np.float32(0.1))


def repeating(device, rows=1, order="sorted"):
    """Between them the rows hold COUNT tenths in column 1, and each a one in columns 0 and 2."""
    row = np.array([0, *[1] * (COUNT // rows), 2])[:: 1 if order == "sorted" else -1]
    col = np.tile(row, rows)
    crow = np.arange(rows + 1) * len(row)
    return csr(crow, col, np.where(col == 1, 0.1, 1), (rows, 3), device)


def assert_sums(values, rows=1):
    expected = torch.tensor([rows, SUM, rows])
    torch.testing.assert_close(values.cpu().flatten(), expected, rtol=5e-5, atol=0)


@pytest.mark.parametrize("order", ["sorted", "unsorted"])
@pytest.mark.parametrize("rows", [1, 1024, 8192])
def test_in_the_second_of_two_sparse_matrices(device, rows, order):
    a = torch.ones(1, rows, device=device).to_sparse_csr()
    b = repeating(device, rows, order)
    c = spgemm(a, b)
    for values in (c.values(), spgemm_values(a, b, c), spgemm(a, b, mask=c).values()):
        assert_sums(values, rows)


@pytest.mark.parametrize("odd", [torch.inf, torch.nan])
def test_what_is_not_finite_among_them_stays_so(device, odd):
    b = repeating(device, 64)
    b.values()[5] = odd
    a = torch.ones(1, 64, device=device).to_sparse_csr()
    c = spgemm(a, b)
    for values in (c.values(), spgemm_values(a, b, c)):
        torch.testing.assert_close(values.cpu(), torch.tensor([64, odd, 64]), equal_nan=True)


def test_times_a_dense_matrix(device):
    a, b = repeating(device), torch.eye(3, device=device)
    p = torch_spmm.prepare(a, assume_finite=True)
    assert_sums(torch_spmm.mm(a, b))
    assert_sums(torch_spmm.nn.SparseLinear(a)(b))
    for path in ("csr", "dense"):
        assert_sums(p._multiply(b, path=path))


def test_as_the_weights_of_spikes(device):
    assert_sums(torch.ops.spmm.spike_mm(torch.ones(1, 1, device=device), repeating(device)))
