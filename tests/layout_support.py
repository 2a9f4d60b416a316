"""Matrices in layouts that the policy would not choose, and cards to pretend."""

from unittest import mock

import pytest
import torch
from support import assert_product, poison_free_memory, random_dense, random_pruned

import torch_spmm
from torch_spmm._card import Card, card_of
from torch_spmm._prepared import plan
from torch_spmm._prepared.storage import multiply
from torch_spmm.nn import SparseLinear

CPU = Card(None, 0)
H100 = Card((132, 232_448, 90), 90)
A100 = Card((108, 166_912, 80), 80)
T4 = Card((40, 65_536, 75), 75)
RTX_4090 = Card((128, 101_376, 89), 80)
RTX_5090 = Card((170, 101_376, 120), 80)
B200 = Card((148, 232_448, 100), 80)

every_holding = pytest.mark.parametrize("layouts", plan.HOLDINGS, ids="+".join)


def holding(*layouts):
    """While it lasts, every matrix is packed so, whether that pays on its device or not."""
    return mock.patch.object(plan, "choose", return_value=layouts)


def prepared_with_block_plan(a):
    with holding("csr", "block_plan"):
        return torch_spmm.prepare(a, assume_finite=True)


class Held:
    """A matrix in the given layout, which multiplies as a prepared one does."""

    def __init__(self, a, *layouts):
        with holding(*layouts):
            self.storage = SparseLinear(a).weight._storage

    def _multiply(self, *arguments, **options):
        return multiply(self.storage.operands(), *arguments, **options)


def held_from_ampere(a, *layouts):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs sm_80")
    return Held(a, *layouts)


def skip_unless_it_runs(path):
    if path == "wide" and card_of(torch.empty(0, device="cuda")).generation < 90:
        pytest.skip("needs sm_90a")


def check_linear(p, a, batch, path):
    like = {"device": a.device, "dtype": a.dtype}
    x, bias = random_dense(batch, a.shape[1], **like), random_dense(a.shape[0], **like)
    poison_free_memory(a.device, batch * a.shape[0])
    result = p._multiply(x, bias, linear=True, path=path)
    assert result.is_contiguous()
    assert_product(result.t().contiguous(), a, x.t(), input=bias[:, None])
    assert_product(p._multiply(x, linear=True, path=path).t().contiguous(), a, x.t())
    for activation in ("relu", "gelu"):
        expected = getattr(torch.nn.functional, activation)(result.double()).to(a.dtype)
        slack = 4 * torch.finfo(a.dtype).eps
        fused = p._multiply(x, bias, activation=activation, linear=True, path=path)
        torch.testing.assert_close(
            fused, expected, rtol=slack, atol=slack * float(result.abs().max())
        )


def two_of_four(rows, columns, density=0.8):
    kept = torch.rand(rows, columns // 4, 4).argsort(2).view(rows, columns) < 2
    return (random_pruned(rows, columns, density).to_dense() * kept).to_sparse_csr()
