"""The product with a prepared matrix."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._factors import scaled_sum
from .common import DECOMPOSITIONS, VmapInfo, check_devices, check_out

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


def _prepared_general(*arguments: Any) -> Tensor:  # noqa: ANN401
    *operands, _, _, reduce, linear = arguments
    return _prepared_product(*operands, reduce, "none", linear, None)  # type: ignore[call-arg]


def _prepared_general_into(out: Tensor, *arguments: Any) -> None:  # noqa: ANN401
    check_out(_NAME, out, _prepared_general(*arguments))


def _scaled_apart(*arguments: Any) -> Tensor:  # noqa: ANN401
    *operands, input, beta, alpha, beta_tensor, alpha_tensor, reduce, linear = arguments
    options = 1.0, 1.0, reduce, "none", linear, None
    result = torch.ops.spmm._prepared_product(*operands, None, *options)
    return scaled_sum(_NAME, result, input, (beta, alpha, beta_tensor, alpha_tensor))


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
torch.library.register_fake("spmm::_prepared_general", _prepared_general)
torch.library.register_fake("spmm::_prepared_general_into", _prepared_general_into)
DECOMPOSITIONS.impl("_prepared_general", _scaled_apart)
torch.library.register_fake("spmm::_prepared_rows", _prepared_rows)
