"""Shapes of the operators' results, for torch.compile, torch.export and the meta device."""

from collections.abc import Sequence

import torch
from torch import Tensor


def _product(crow: Tensor, col: Tensor, values: Tensor, b: Tensor, *others: Tensor) -> Tensor:
    # One meta operand among real ones also leads here, and must not yield a real, unwritten result.
    devices = {each.device for each in (crow, col, values, b, *others)}
    torch._check(
        len(devices) == 1,
        lambda: f"spmm::csr_mm: expected all operands on one device, but got {devices}",
    )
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


def _csr_mm(crow: Tensor, col: Tensor, values: Tensor, b: Tensor, *options: object) -> Tensor:
    return _product(crow, col, values, b)


def _csr_addmm(
    input: Tensor, crow: Tensor, col: Tensor, values: Tensor, b: Tensor, **options: object
) -> Tensor:
    return _product(crow, col, values, b, input)


def _prepared_mm(
    crow: Tensor,
    col: Tensor,
    values: Tensor,
    packed: object,
    plan: Sequence[int],
    b: Tensor,
    input: Tensor | None,
    beta: float,
    alpha: float,
    reduce: str,
    activation: str,
    linear: bool,
    path: str | None,
) -> Tensor:
    inner = b.shape[-1 if linear or b.dim() == 1 else -2]
    torch._check(
        inner == plan[1], lambda: f"torch_spmm: expected {plan[1]} inputs, but got {inner}"
    )
    result = _product(
        crow, col, values, b.unsqueeze(-1) if linear else b, *([] if input is None else [input])
    )
    return b.new_empty(result.shape[:-1]) if linear else result


def _no_backward(grad: Tensor, size: Sequence[int], op: str) -> Tensor:
    return grad.new_empty(size)


torch.library.register_fake("spmm::csr_mm_arrays", _csr_mm)
torch.library.register_fake("spmm::csr_addmm_arrays", _csr_addmm)
torch.library.register_fake("spmm::_prepared_mm", _prepared_mm)
torch.library.register_fake("spmm::_no_backward", _no_backward)
