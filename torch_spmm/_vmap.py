"""vmap rules: the mapped dimension becomes one more batch dimension of a single call."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

_Dims = Sequence[int | None]


class _Info(Protocol):
    batch_size: int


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


def _register(name: str, tensors: int) -> None:
    def rule(info: _Info, dims: _Dims, *arguments: Any, **options: object) -> tuple[Tensor, int]:  # noqa: ANN401
        def op(*operands: Tensor) -> Tensor:
            call: Callable[..., Tensor] = getattr(torch.ops.spmm, name)
            return call(*operands, *arguments[tensors:], **options)

        return _mapped(op, info.batch_size, dims[:tensors], arguments[:tensors])

    torch.library.register_vmap(f"spmm::{name}", rule)


_register("csr_mm_arrays", tensors=4)
_register("csr_addmm_arrays", tensors=5)


def _prepared_rule(info: _Info, dims: Sequence[Any], *arguments: Any) -> tuple[Tensor, int]:  # noqa: ANN401
    *matrix, b, input, beta, alpha, reduce, activation, linear, path = arguments
    if any(dim is not None for dim in (*dims[:3], dims[6])):
        raise RuntimeError("torch_spmm: vmap maps only the dense operand of a prepared matrix")
    b = b.movedim(dims[5], 0)
    as_columns = b.dim() == 2 and not linear  # each item is a vector
    if as_columns:
        b, input = b.t(), None if input is None else input.unsqueeze(-1)
    options = beta, alpha, reduce, activation, linear, path
    return torch.ops.spmm._prepared_mm(*matrix, b, input, *options), int(as_columns)


torch.library.register_vmap("spmm::_prepared_mm", _prepared_rule)
