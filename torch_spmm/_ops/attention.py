"""Scores and attention on a sparse pattern."""

import torch
from torch import Tensor

from .common import check_devices


def _sddmm(crow: Tensor, col: Tensor, query: Tensor, key: Tensor) -> Tensor:
    check_devices("spmm::sddmm", crow, col, query, key)
    return key.new_empty((col.shape[0], *key.shape[1:-1]))


def _csr_attention(
    crow: Tensor, col: Tensor, query: Tensor, key: Tensor, value: Tensor, *options: object
) -> Tensor:
    others = (each for each in options if isinstance(each, Tensor))
    check_devices("spmm::csr_attention", crow, col, query, key, value, *others)
    return value.new_empty((crow.shape[0] - 1, *value.shape[1:]))


torch.library.register_fake("spmm::sddmm_arrays", _sddmm)
torch.library.register_fake("spmm::csr_attention_arrays", _csr_attention)
