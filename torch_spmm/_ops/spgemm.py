"""The products of two sparse matrices."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .common import check_devices


def _check_sparse_pair(op: str, a: Tensor, b: Tensor, *indices: Tensor | None) -> None:
    check_devices(op, a, b, *indices)
    torch._check(
        a.dtype == b.dtype,
        lambda: f"{op}: expected b to have a's dtype, {a.dtype}, but got {b.dtype}",
    )


def _spgemm(
    a_crow: Tensor,
    a_col: Tensor,
    a_values: Tensor,
    b_crow: Tensor,
    b_col: Tensor,
    b_values: Tensor,
    b_shape: Sequence[int],
    *mask: Tensor | None,
    widen: bool = False,
    **options: object,
) -> list[Tensor]:
    indices = (a_crow, a_col, b_crow, b_col)
    _check_sparse_pair("spmm::spgemm", a_values, b_values, *indices, *mask)
    wide = any(each.dtype == torch.int64 for each in indices) or b_shape[1] >= 1 << 31
    torch._check(
        wide or not widen,
        lambda: "spmm::spgemm: widen=True makes a dtype depend on the data, so it cannot be traced",
    )
    nnz, index = torch.library.get_ctx().new_dynamic_size(), torch.int64 if wide else torch.int32
    crow, col = a_crow.new_empty(a_crow.shape, dtype=index), a_col.new_empty(nnz, dtype=index)
    return [crow, col, a_values.new_empty(nnz)]


def _spgemm_values(
    a_crow: Tensor,
    a_col: Tensor,
    a_values: Tensor,
    b_crow: Tensor,
    b_col: Tensor,
    b_values: Tensor,
    b_shape: object,
    crow: Tensor,
    col: Tensor,
    **options: object,
) -> Tensor:
    op = "spmm::spgemm_values"
    _check_sparse_pair(op, a_values, b_values, a_crow, a_col, b_crow, b_col, crow, col)
    return a_values.new_empty(col.shape)


torch.library.register_fake("spmm::spgemm_arrays", _spgemm)
torch.library.register_fake("spmm::spgemm_values_arrays", _spgemm_values)
