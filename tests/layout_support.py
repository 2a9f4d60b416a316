"""Matrices in layouts that the policy would not choose, and cards to pretend."""

from unittest import mock

import pytest
import torch
from support import random_pruned

import torch_spmm
from torch_spmm._card import Card
from torch_spmm._prepared import plan
from torch_spmm._prepared.storage import multiply
from torch_spmm.nn import SparseLinear

CPU = Card(None, 0)
H100 = Card((132, 232_448), 90)
A100 = Card((108, 166_912), 80)
T4 = Card((40, 65_536), 75)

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


def two_of_four(rows, columns, density=0.8):
    kept = torch.rand(rows, columns // 4, 4).argsort(2).view(rows, columns) < 2
    return (random_pruned(rows, columns, density).to_dense() * kept).to_sparse_csr()
