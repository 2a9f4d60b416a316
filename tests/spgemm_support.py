"""Operands for sparse products, and SciPy's float64 results that they are held to."""

import numpy as np
import scipy.sparse
import torch
from support import arrays, csr

spgemm = torch.ops.spmm.spgemm
spgemm_values = torch.ops.spmm.spgemm_values


def from_rows(rows, columns, device="cpu", dtype=torch.float32, index=torch.int32):
    """A matrix with these lists of columns, and random values."""
    crow = np.cumsum([0, *map(len, rows)])
    col = np.concatenate([np.zeros(0, np.int64), *(np.asarray(row, np.int64) for row in rows)])
    return csr(crow, col, torch.randn(len(col)), (len(rows), columns), device, dtype, index)


def with_values(a, values):
    return torch.sparse_csr_tensor(*arrays(a)[:2], values, a.shape, check_invariants=False)


def _entries(a):
    crow, col, values = (each.cpu() for each in arrays(a))
    rows = np.repeat(np.arange(a.shape[0]), np.diff(crow.numpy()))
    return rows, col.long().numpy(), values.double().numpy()


class Reference:
    """The entries of a @ b in order, with their exact values and the error that each may have."""

    def __init__(self, a, b):
        self.shape, self.dtype, self.device = (a.shape[0], b.shape[1]), a.dtype, a.device
        (i, k, x), (inner, j, y) = _entries(a), _entries(b)
        self.names, j = np.unique(j, return_inverse=True)  # b may have 2^40 columns
        self.width = len(self.names) + 1

        def product(left, right):
            left = scipy.sparse.csr_array((left, (i, k)), shape=a.shape)
            right = scipy.sparse.csr_array((right, (inner, j)), shape=(b.shape[0], self.width))
            c = (left @ right).sorted_indices().tocoo()
            return c.row.astype(np.int64) * self.width + c.col, c.data

        # SciPy drops sums that are zero, so the pattern comes from counting the terms.
        self.keys, terms = product(np.ones_like(x), np.ones_like(y))
        self.exact = self._pick(*product(x, y), self.keys)
        magnitude = self._pick(*product(abs(x), abs(y)), self.keys)
        rounding = torch.finfo(a.dtype)
        summing = min(rounding.eps, torch.finfo(torch.float32).eps) * (4 + np.sqrt(terms))
        self.bound = summing * magnitude + rounding.eps / 2 * (abs(self.exact) + rounding.tiny)

    @staticmethod
    def _pick(keys, values, wanted):
        places = np.searchsorted(keys, wanted)
        return np.where(np.append(keys, -1)[places] == wanted, np.append(values, 0)[places], 0)

    def _keys_of(self, pattern):
        rows, columns, _ = _entries(pattern)
        places = np.searchsorted(self.names, columns)
        known = np.append(self.names, -1)[places] == columns
        return rows * self.width + np.where(known, places, self.width - 1)

    def check_values(self, values, pattern):
        assert (values.dtype, values.device) == (self.dtype, self.device)
        assert values.shape == pattern.col_indices().shape
        keys = self._keys_of(pattern)
        exact, bound = (self._pick(self.keys, each, keys) for each in (self.exact, self.bound))
        got = values.detach().cpu().double().numpy()
        wrong = np.flatnonzero(~(abs(got - exact) <= bound))
        assert len(wrong) == 0, (
            f"{len(wrong)} wrong, first in row {keys[wrong[0]] // self.width}: "
            f"{got[wrong[0]]} for {exact[wrong[0]]}"
        )

    def check(self, c, mask=None):
        assert (c.layout, tuple(c.shape)) == (torch.sparse_csr, self.shape)
        torch.sparse_csr_tensor(*(each.cpu() for each in arrays(c)), c.shape, check_invariants=True)
        keys = self.keys if mask is None else np.intersect1d(self.keys, self._keys_of(mask))
        np.testing.assert_array_equal(self._keys_of(c), keys)
        self.check_values(c.values(), c)


def product_with(a, b, limits, pattern=None):
    """spgemm, or spgemm_values, under other limits for the choice of a GPU's methods."""
    if not a.is_cuda:
        return spgemm(a, b) if pattern is None else spgemm_values(a, b, pattern)
    wanted = [] if pattern is None else arrays(pattern)[:2]
    result = torch.ops.spmm._spgemm_tuned(arrays(a), arrays(b), b.shape[1], wanted, limits)
    if pattern is not None:
        return result[0]
    return torch.sparse_csr_tensor(*result, (a.shape[0], b.shape[1]), check_invariants=False)


def near_pattern(c, ordered):
    """Most of c's entries, and others; unless `ordered`, shuffled and with repeats."""
    rows, columns, _ = _entries(c)
    random = np.random.default_rng(0)
    kept = random.random(len(rows)) < 0.8
    more = len(rows) // 8 + 5
    rows = np.append(rows[kept], random.integers(c.shape[0], size=more))
    columns = np.append(columns[kept], random.integers(c.shape[1], size=more))
    order = np.lexsort((columns if ordered else random.random(len(rows)), rows))
    crow = np.searchsorted(rows[order], np.arange(c.shape[0] + 1))
    return csr(crow, columns[order], torch.ones(len(rows)), c.shape, c.device, torch.bool)
