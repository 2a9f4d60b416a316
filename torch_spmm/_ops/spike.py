"""The product of spikes."""

import torch
from torch import Tensor

from .common import check_devices, matrix_product


def _spike_product(spikes: Tensor, weight: Tensor, bias: Tensor | None, *options: object) -> Tensor:
    row = spikes.new_empty(1, spikes.shape[-1], dtype=weight.dtype)
    matrix_product("spmm::spike_mm", row, weight, bias)
    return weight.new_empty(*spikes.shape[:-1], weight.shape[1])


def _spike_sparse_product(
    spikes: Tensor,
    crow: Tensor,
    col: Tensor,
    values: Tensor,
    columns: int,
    bias: Tensor | None,
    *options: object,
) -> Tensor:
    check_devices("spmm::spike_mm", crow, col, values)
    return _spike_product(spikes, values.new_empty(crow.shape[0] - 1, columns), bias)


torch.library.register_fake("spmm::_spike_product", _spike_product)
torch.library.register_fake("spmm::_spike_sparse_product", _spike_sparse_product)
