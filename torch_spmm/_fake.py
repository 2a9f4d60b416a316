"""Shapes of the operators' results, for torch.compile, torch.export and the meta device."""

from collections.abc import Sequence

import torch
from torch import Tensor


def _product(crow: Tensor, col: Tensor, values: Tensor, b: Tensor) -> Tensor:
    torch._check(
        min(crow.dim(), col.dim(), values.dim(), b.dim()) > 0,
        lambda: "spmm::csr_mm: expected a's arrays and b to have a dimension, but got a scalar",
    )
    torch._check(
        values.dtype == b.dtype,
        lambda: f"spmm::csr_mm: expected b to have a's dtype, {values.dtype}, but got {b.dtype}",
    )
    batch = torch.broadcast_shapes(crow.shape[:-1], col.shape[:-1], values.shape[:-1], b.shape[:-2])
    width = b.shape[-1:] if b.dim() > 1 else ()
    return b.new_empty((*batch, crow.shape[-1] - 1, *width))


@torch.library.register_fake("spmm::csr_mm_arrays")
def _csr_mm(crow: Tensor, col: Tensor, values: Tensor, b: Tensor, *options: object) -> Tensor:
    return _product(crow, col, values, b)


@torch.library.register_fake("spmm::csr_addmm_arrays")
def _csr_addmm(
    input: Tensor, crow: Tensor, col: Tensor, values: Tensor, b: Tensor, **options: object
) -> Tensor:
    return _product(crow, col, values, b)


@torch.library.register_fake("spmm::_no_backward")
def _no_backward(grad: Tensor, size: Sequence[int], op: str) -> Tensor:
    return grad.new_empty(size)
