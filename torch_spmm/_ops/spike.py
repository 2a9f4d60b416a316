"""The product of spikes."""

import torch
from torch import Tensor

from .common import matrix_product


def _spike_product(spikes: Tensor, weight: Tensor, bias: Tensor | None, *options: object) -> Tensor:
    row = spikes.new_empty(1, spikes.shape[-1], dtype=weight.dtype)
    matrix_product("spmm::spike_mm", row, weight, bias)
    return weight.new_empty(*spikes.shape[:-1], weight.shape[1])


torch.library.register_fake("spmm::_spike_product", _spike_product)
