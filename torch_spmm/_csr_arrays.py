"""Checks PyTorch's sparse layouts and turns them into CSR arrays.

Every stored entry stays an entry of its own: zeros are not dropped, and repeats are merged only on
request. PyTorch's own conversions do not promise that, and they trust the indices.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ._tensors import DTYPES

_BY_ROWS = (torch.sparse_csr, torch.sparse_bsr)
_BLOCKED = (torch.sparse_bsr, torch.sparse_bsc)


class CsrArrays(NamedTuple):
    crow: Tensor
    col: Tensor
    values: Tensor


def is_sparse(tensor: Tensor) -> bool:
    return tensor.layout != torch.strided


def check_tensor(caller: str, name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{caller}: expected {name} to be a tensor, but got {type(value).__name__}")


def check_matrix(caller: str, a: Tensor) -> None:
    """Refuses sparse tensors that are not a matrix of scalars, or a batch of compressed ones."""
    if a.sparse_dim() != 2 or a.dense_dim() != 0:
        raise RuntimeError(
            f"{caller}: expected the sparse operand to have two sparse dimensions and no dense "
            f"one, but got {a.sparse_dim()} and {a.dense_dim()} (shape {tuple(a.shape)})"
        )


def _compressed(a: Tensor) -> CsrArrays:
    if a.layout in _BY_ROWS:
        return CsrArrays(a.crow_indices(), a.col_indices(), a.values())
    return CsrArrays(a.ccol_indices(), a.row_indices(), a.values())


def _validate_coo(caller: str, a: Tensor) -> None:
    rows, columns = a._indices()
    stray = (rows < 0) | (rows >= a.shape[0]) | (columns < 0) | (columns >= a.shape[1])
    if stray.any():
        row, column = a._indices()[:, stray][:, 0].tolist()
        raise RuntimeError(
            f"{caller}: expected indices inside the shape {tuple(a.shape)}, "
            f"but got an entry in row {row}, column {column}"
        )


def _checked_arrays(caller: str, a: Tensor) -> tuple[CsrArrays, int]:
    """A compressed tensor's arrays, whose sizes fit its shape, and the bound on its indices."""
    arrays = _compressed(a)
    block = arrays.values.shape[-2:] if a.layout in _BLOCKED else (1, 1)
    lines, limit = (size // side for size, side in zip(a.shape[-2:], block, strict=True))
    if a.layout not in _BY_ROWS:
        lines, limit = limit, lines
    entries = (*a.shape[:-2], arrays.col.shape[-1])
    expected = (
        (*a.shape[:-2], lines + 1),
        entries,
        (*entries, *block) if a.layout in _BLOCKED else entries,
    )
    shapes = tuple(tuple(array.shape) for array in arrays)
    if shapes != expected:
        raise RuntimeError(
            f"{caller}: expected a {a.layout} tensor of shape {tuple(a.shape)} to have pointers, "
            f"indices and values of shapes {expected}, but got {shapes}"
        )
    return arrays, limit


def validate_indices(caller: str, a: Tensor) -> None:
    """Raises unless the indices of `a`, in any sparse layout, are valid. Waits for the device."""
    if a.layout == torch.sparse_coo:
        return _validate_coo(caller, a)
    (pointers, indices, _), limit = _checked_arrays(caller, a)
    if a.layout not in _BY_ROWS:
        caller += f" (reading {a.layout} as its transpose)"
    torch.ops.spmm._csr_validate(pointers, indices, limit, caller)


def _counting(count: int, like: Tensor) -> Tensor:
    """0, 1, ..., count - 1, once for each matrix of the batch that `like` belongs to."""
    return torch.arange(count, device=like.device).expand(*like.shape[:-1], count).contiguous()


def entry_rows(crow: Tensor, nnz: int) -> Tensor:
    """The row of each entry."""
    return torch.searchsorted(crow.long().contiguous(), _counting(nnz, crow), right=True) - 1


def compress(rows: Tensor, columns: Tensor, values: Tensor, row_count: int) -> CsrArrays:
    """Valid coordinates as CSR, with each row's entries in the order given."""
    rows, order = rows.sort(stable=True)
    crow = torch.searchsorted(rows.contiguous(), _counting(row_count + 1, rows))
    return CsrArrays(crow, columns.gather(-1, order), values.gather(-1, order))


def columns_rise(crow: Tensor, col: Tensor) -> bool:
    """Whether they do so in every row, which then repeats none."""
    falls = torch.nn.functional.pad(col.diff() <= 0, (1, 1))
    falls[crow] = False
    return not falls.any()


def canonical(a: CsrArrays, columns: int) -> CsrArrays:
    """One valid matrix with its columns sorted and its repeats added up."""
    keys = entry_rows(a.crow, len(a.col)) * columns + a.col
    if (keys.diff() > 0).all():
        return a
    keys, places = keys.unique(return_inverse=True)
    sums = a.values.new_zeros(len(keys), dtype=torch.float64)
    sums.index_put_((places,), a.values.double(), accumulate=True)
    return compress(keys // columns, keys % columns, sums.to(a.values.dtype), len(a.crow) - 1)


def without_repeats(a: CsrArrays, columns: int) -> CsrArrays:
    """As `canonical`, but a matrix that has no repeats keeps the order of its entries."""
    merged = canonical(a, columns)
    return merged if len(merged.col) < len(a.col) else a


def _coordinates(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The row, the column and the value of each stored entry."""
    if a.layout == torch.sparse_coo:
        # Only a coalesced tensor gives up its values with their link to autograd.
        if a.requires_grad and torch.is_grad_enabled():
            return a._indices()[0], a._indices()[1], a._values() + _zero_linked_to(a)
        return a._indices()[0], a._indices()[1], a._values()
    pointers, indices, values = _compressed(a)
    lines = entry_rows(pointers, indices.shape[-1])
    rows, columns = (lines, indices.long()) if a.layout in _BY_ROWS else (indices.long(), lines)
    if a.layout not in _BLOCKED:
        return rows, columns, values
    height, width = values.shape[-2:]
    rows = rows[..., None, None] * height + torch.arange(height, device=a.device)[:, None]
    columns = columns[..., None, None] * width + torch.arange(width, device=a.device)
    rows, columns = (each.expand(values.shape).flatten(-3) for each in (rows, columns))
    return rows, columns, values.flatten(-3)


def _zero_linked_to(a: Tensor) -> Tensor:
    return a.coalesce().values()[:0].sum()


def csr_arrays(
    caller: str, a: Tensor, *, transposed: bool = False, coalesced: bool = False
) -> CsrArrays:
    """`a` or its transpose as CSR. Free for CSR, and for the transpose of CSC.

    The repeats of a COO tensor stand for their sum. `coalesced` merges them, which any use but a
    sum of products needs.
    """
    check_matrix(caller, a)
    if a.layout == (torch.sparse_csc if transposed else torch.sparse_csr):
        return _checked_arrays(caller, a)[0]
    validate_indices(caller, a)
    rows, columns, values = _coordinates(a)
    if transposed:
        rows, columns = columns, rows
    arrays = compress(rows, columns, values, a.shape[-1 if transposed else -2])
    if coalesced and a.layout == torch.sparse_coo and not a.is_coalesced():
        return without_repeats(arrays, a.shape[-2 if transposed else -1])
    return arrays


def coordinates_as_csr(
    caller: str, indices: Tensor, values: Tensor, shape: tuple[int, int]
) -> CsrArrays:
    """Checks rows above columns against the shape. Repeats stay apart."""
    coo = torch.sparse_coo_tensor(indices.long(), values, shape, check_invariants=False)
    return csr_arrays(caller, coo)


def check_weight(caller: str, name: str, a: Tensor) -> None:
    check_tensor(caller, name, a)
    if a.dim() != 2 or a.dtype not in DTYPES:
        raise RuntimeError(
            f"{caller}: expected {name} to be one matrix of float64, float32, float16 or "
            f"bfloat16, but got {a.dtype} of shape {tuple(a.shape)}"
        )


def checked_csr(caller: str, name: str, a: Tensor) -> CsrArrays:
    """One validated matrix in any layout, the dense one included, as CSR arrays."""
    check_weight(caller, name, a)
    with torch.no_grad():
        a = a if is_sparse(a) else a.to_sparse_csr()
        arrays = csr_arrays(caller, a, coalesced=True)
        if a.layout == torch.sparse_csr:
            validate_indices(caller, a)
    return arrays
