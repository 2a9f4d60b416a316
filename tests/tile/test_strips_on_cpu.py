"""The CPU multiplies strip by strip only on large, sparse operands, which these are."""

from functools import partial

import pytest
import torch
from support import operators_of, random_dense
from tile_support import assert_matmul, spread, stored, tile_mm

from torch_spmm.nn import TileSparseLinear

M, K, N = 1500, 4100, 330


def _mask(tile):
    """Strips with no run, one and several; twins; and the ragged corner."""
    mask = torch.zeros(-(-K // tile), -(-N // tile), dtype=torch.bool)
    mask[0, 0] = mask[3:5, 1] = mask[9, 1] = mask[7, 2:4] = mask[2, -1] = mask[-1, -1] = True
    return mask


def _products(names):
    return names.count("aten::mm") + names.count("aten::addmm")


@pytest.mark.parametrize("ways", ["nn", "tt", ("unaligned", "spaced")], ids=str)
def test_strips_of_a_scan(dtype, ways):
    w, a = random_dense(M, K, dtype=dtype), random_dense(K, N, dtype=dtype)
    a *= spread(_mask(32), 32, a.shape)
    result, names = operators_of(partial(tile_mm, stored(w, ways[0]), stored(a, ways[1])))
    assert_matmul(result[::50], w[::50], a)
    if dtype.itemsize > 2:  # in half precision it depends on the processor
        assert _products(names) == 5


@pytest.mark.parametrize("tile", [16, 32, 64])
def test_strips_of_a_mask(tile):
    w, a, mask = random_dense(M, K), random_dense(K, N), _mask(tile)
    kept = spread(mask, tile, a.shape)
    call = partial(tile_mm, w, a.masked_fill(~kept, torch.nan), mask=mask.t().contiguous().t())
    result, names = operators_of(call)
    assert_matmul(result[::50], w[::50], a * kept)
    assert _products(names) == 5


def test_strips_of_a_layer():
    weight, bias, x = random_dense(M, K), random_dense(M), random_dense(N, K)
    x *= spread(_mask(32), 32, (K, N)).t()
    result, names = operators_of(partial(TileSparseLinear(weight, bias), x))
    assert_matmul(result[:, ::50], x, weight[::50].t(), input=bias[::50].expand(N, -1))
    assert _products(names) == 5


@pytest.mark.parametrize(("shape", "live"), [((M, 512, N), 0.9), ((2, 8, 20_000), 0.01)])
def test_one_product_where_strips_would_be_slower(shape, live):
    m, k, n = shape
    w, a = random_dense(m, k), random_dense(k, n)
    a *= spread(torch.rand(-(-k // 32), -(-n // 32)) < live, 32, a.shape)
    result, names = operators_of(partial(tile_mm, w, a))
    assert_matmul(result, w, a)
    assert _products(names) == 1
