"""A write into the indices of a matrix with a plan of blocks is seen, with no refresh."""

import pytest
import torch
from layout_support import holding
from support import captured, random_dense
from tile_support import assert_matmul

import torch_spmm

pytestmark = pytest.mark.cuda


def _outside(p):
    p.col.data[63] = 200


def _repeat(p):
    p.col.data[70] = p.col[69]


def _swap(p):
    p.col.data[128:130] = p.col[128:130].flip(0)


def _move_entries(p):
    p.crow.data[100] += 9


def _all(p):
    p.col.data.random_(256)


def planned(dtype, whole=True):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs sm_80")
    pattern = torch.block_diag(*[torch.ones(64, 64)] * 4)
    dense = torch.randint(1, 5, (256, 256)) * (pattern if whole else pattern.triu(-50))
    with holding("csr", "block_plan"):
        return torch_spmm.prepare(dense.to("cuda", dtype).to_sparse_csr(), assume_finite=not whole)


def as_dense(p):
    rows = torch.repeat_interleave(p.crow.diff())
    dense = torch.zeros(p.shape, dtype=torch.float64, device="cuda")
    return dense.index_put_((rows, p.col), p.values.double(), accumulate=True)


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize("write", [_outside, _repeat, _swap, _move_entries, _all])
def test_a_write_is_seen(precision, write, whole):
    p = planned(precision, whole)
    b, bias = (random_dense(256, n, device="cuda", dtype=precision) for n in (600, 1))
    write(p)
    result = p._multiply(b, bias, beta=2, alpha=3, path="blocks")
    assert_matmul(result, as_dense(p).to(precision), b, input=bias, beta=2, alpha=3)


def test_a_graph_sees_it_and_skips_the_absent_entries():
    p, b = planned(torch.float16), torch.ones(256, 128, device="cuda", dtype=torch.float16)
    b[63] = torch.nan
    replay = captured(lambda: p._multiply(b, path="blocks"))
    _outside(p)
    assert replay().isnan()[:, 0].nonzero().flatten().tolist() == list(range(1, 64))


def test_the_result_may_take_the_place_of_the_input():
    dense = torch.block_diag(*torch.rand(8, 256, 256, device="cuda").add(0.5).half())
    p = torch_spmm.prepare(dense.to_sparse_csr(), allow_dense=False)
    b, input = (random_dense(2048, 1024, device="cuda", dtype=torch.float16) for _ in range(2))
    if torch_spmm.explain(p, b).kernel != "blocks":
        pytest.skip("this card has a faster path")
    p.col.data[255] = 2000
    out = input.clone()
    torch_spmm.addmm(out, p, b, out=out)
    assert_matmul(out, as_dense(p).half(), b, input=input)
