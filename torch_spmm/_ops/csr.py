"""The CSR products. Under vmap, the mapped dimension is one more batch dimension of one call."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._factors import scaled_sum
from .common import DECOMPOSITIONS, VmapInfo, check_devices, check_out

_Dims = Sequence[int | None]


def product(crow: Tensor, col: Tensor, values: Tensor, b: Tensor, *others: Tensor) -> Tensor:
    check_devices("spmm::csr_mm", crow, col, values, b, *others)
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
    return product(crow, col, values, b)


def _csr_addmm(
    input: Tensor, crow: Tensor, col: Tensor, values: Tensor, b: Tensor, **options: object
) -> Tensor:
    return product(crow, col, values, b, input)


def _csr_product_into(out: Tensor, *arguments: Any) -> None:  # noqa: ANN401
    check_out("spmm::csr_mm", out, _csr_mm(*arguments))


def _scaled_apart(*arguments: Any) -> Tensor:  # noqa: ANN401
    *operands, input, beta, alpha, beta_tensor, alpha_tensor, reduce = arguments
    result = torch.ops.spmm.csr_mm_arrays(*operands, reduce)
    return scaled_sum("spmm::csr_addmm", result, input, (beta, alpha, beta_tensor, alpha_tensor))


def _rank(tensor: Tensor, dim: int | None) -> int:
    return tensor.dim() - (dim is not None)


def _in_front(tensor: Tensor, dim: int | None, rank: int) -> Tensor:
    """The tensor with its mapped dimension first, and `rank` dimensions after it."""
    tensor = tensor.unsqueeze(0) if dim is None else tensor.movedim(dim, 0)
    return tensor[(slice(None),) + (None,) * (rank + 1 - tensor.dim())]


def _mapped(
    op: Callable[..., Tensor], size: int, dims: _Dims, operands: Sequence[Tensor]
) -> tuple[Tensor, int]:
    """`operands` are the three arrays of a and then b, after addmm's input if there is one."""
    *inputs, crow, col, values, b = zip(operands, dims, strict=True)
    arrays = (crow, col, values)
    is_vector = _rank(*b) == 1
    batch_rank = max(_rank(*b) - 2, *(_rank(*array) - 1 for array in arrays))

    if is_vector and b[1] is not None and all(array.dim() == 1 for array, _ in arrays):
        # One matrix times many vectors is one matrix product, which reads the matrix once.
        columns = [_in_front(*operand, 1).t() for operand in (*inputs, b)]
        return op(*columns[:-1], *(array for array, _ in arrays), columns[-1]), 1

    dense = [_in_front(*operand, batch_rank + 2 - is_vector) for operand in (*inputs, b)]
    if is_vector:
        dense = [operand.unsqueeze(-1) for operand in dense]
    dense[-1] = dense[-1].expand(size, *dense[-1].shape[1:])
    sparse = [_in_front(*array, batch_rank + 1) for array in arrays]
    result = op(*dense[:-1], *sparse, dense[-1])
    return result.squeeze(-1) if is_vector else result, 0


def _register_vmap(name: str, tensors: int) -> None:
    def rule(info: VmapInfo, dims: _Dims, *arguments: Any, **options: object) -> tuple[Tensor, int]:  # noqa: ANN401
        def op(*operands: Tensor) -> Tensor:
            call: Callable[..., Tensor] = getattr(torch.ops.spmm, name)
            return call(*operands, *arguments[tensors:], **options)

        return _mapped(op, info.batch_size, dims[:tensors], arguments[:tensors])

    torch.library.register_vmap(f"spmm::{name}", rule)


torch.library.register_fake("spmm::csr_mm_arrays", _csr_mm)
torch.library.register_fake("spmm::csr_addmm_arrays", _csr_addmm)
torch.library.register_fake("spmm::_csr_product", _csr_mm)
torch.library.register_fake("spmm::_csr_product_into", _csr_product_into)
DECOMPOSITIONS.impl("_csr_product", _scaled_apart)
_register_vmap("csr_mm_arrays", tensors=4)
_register_vmap("csr_addmm_arrays", tensors=5)
