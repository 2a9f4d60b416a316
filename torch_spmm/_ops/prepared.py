"""The product with a prepared matrix."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .common import VmapInfo, check_devices

_NAME = "torch_spmm.PreparedMatrix"


def _prepared_product(
    tensors: Sequence[Tensor],
    plan: object,
    rows: int,
    columns: int,
    b: Tensor,
    input: Tensor | None,
    beta: float,
    alpha: float,
    reduce: str,
    activation: str,
    linear: bool,
    path: str | None,
) -> Tensor:
    check_devices(_NAME, *tensors, b, input)
    dtype = next((each.dtype for each in tensors if each.is_floating_point()), b.dtype)
    torch._check(
        dtype == b.dtype,
        lambda: f"{_NAME}: expected b to have a's dtype, {dtype}, but got {b.dtype}",
    )
    shape, inner = list(b.shape), -1 if linear or b.dim() == 1 else -2
    torch._check(
        shape[inner] == columns,
        lambda: f"{_NAME}: expected {columns} inputs, but got {b.shape[inner]}",
    )
    shape[inner] = rows
    return b.new_empty(shape)


def _prepared_rows(
    tensors: Sequence[Tensor], plan: object, rows: int, columns: int, first: int, count: int
) -> Tensor:
    return next(each for each in tensors if each.is_floating_point()).new_empty(count, columns)


def _mapped(info: VmapInfo, dims: Sequence[Any], *arguments: Any) -> tuple[Tensor, int]:  # noqa: ANN401
    *matrix, b, input, beta, alpha, reduce, activation, linear, path = arguments
    if any(dim is not None for dim in (*dims[0], dims[5])):
        raise RuntimeError("torch_spmm: vmap maps only the dense operand of a prepared matrix")
    b = b.movedim(dims[4], 0)
    as_columns = b.dim() == 2 and not linear  # each item is a vector
    if as_columns:
        b, input = b.t(), None if input is None else input.unsqueeze(-1)
    options = beta, alpha, reduce, activation, linear, path
    return torch.ops.spmm._prepared_product(*matrix, b, input, *options), int(as_columns)


torch.library.register_vmap("spmm::_prepared_product", _mapped)
torch.library.register_fake("spmm::_prepared_product", _prepared_product)
torch.library.register_fake("spmm::_prepared_rows", _prepared_rows)
