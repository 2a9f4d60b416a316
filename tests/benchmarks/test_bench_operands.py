"""The benchmark's generators, and the checks that it makes before it times."""

import pytest
import torch
from support import small_a, small_x

from bench import dense, matrices, operands
from bench.workloads.spgemm import check_product
from torch_spmm._compare.reference import Reference


def test_generators():
    stencil = matrices.get("stencil5", "cpu")
    assert stencil.nnz == 13**3
    assert stencil.col[:8].tolist() == [0, 1, 5, 6, 25, 26, 30, 31]
    assert (matrices.get("uniform64x9", "cpu").col.view(64, 9).diff() > 0).all()
    assert (matrices.get("drawn64x9", "cpu").col.view(64, 9).diff() < 0).any()
    lengths = matrices.get("rmat10", "cpu").crow.diff()
    assert len(lengths) == 1024
    assert lengths.max() > 20 * lengths.float().mean()


def test_more_generators():
    def dense(name):
        pattern = matrices.get(name, "cpu")
        return pattern.with_values(torch.ones(pattern.nnz)).to_dense()

    assert torch.equal(dense("banded9x3"), torch.ones(9, 9).triu(-1).tril(1))
    assert torch.equal(dense("blocks5x3"), torch.block_diag(torch.ones(3, 3), torch.ones(2, 2)))
    assert dense("scattered4x900x50").shape == (4, 900)
    shuffled = dense("permuted:banded9x3")
    assert shuffled.sum(1).sort().values.tolist() == [2, 2] + [3] * 7
    assert not torch.equal(shuffled, dense("banded9x3"))


def test_structured_zeros():
    live = torch.ops.spmm.tile_mask(operands.tile_sparse(160, 320, 16, 0.75, "cpu"), 16)
    assert live.sum() == 50
    assert (operands.pruned(16, 0.5, "2:4", "cpu").view(-1, 4).count_nonzero(1) == 2).all()
    with pytest.raises(ValueError, match="at most half kept"):
        operands.pruned(16, 0.4, "2:4", "cpu")


@pytest.mark.parametrize("error", [1e-3, torch.nan])
def test_the_reference_notices_one_wrong_element(error):
    reference = Reference(small_a(), small_x())
    result = small_a().to_dense() @ small_x()
    reference.check(result)
    result[2, 1] += error
    with pytest.raises(ArithmeticError, match="1 of 6"):
        reference.check(result)


def test_the_check_of_a_square_notices_moved_values():
    pattern = matrices.get("uniform50x5", "cpu")
    a = pattern.with_values(torch.randn(pattern.nnz))
    c = torch.ops.spmm.spgemm(a, a)
    check_product(c, a, a)
    c.values().copy_(c.values().roll(1))
    with pytest.raises(ArithmeticError):
        check_product(c, a, a)


def test_the_check_of_a_layer_notices_a_lost_bias():
    x, weight, bias = torch.randn(3, 8), torch.randn(5, 8), torch.ones(5)
    check = dense.rough_layer_checker(x, weight, bias)
    check(x @ weight.T + bias)
    with pytest.raises(ArithmeticError):
        check(x @ weight.T)
