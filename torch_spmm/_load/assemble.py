"""From checked entries to a CSR tensor, if there is memory for it."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import scipy.sparse
import torch
from torch import Tensor

from .fault import Fault

Array: TypeAlias = npt.NDArray[Any]


def check_room(shape: tuple[int, ...], entries: int, line: int | None = None) -> None:
    """The operating system would grant the memory, and kill the process when it is used."""
    index = 4 if max(*shape, entries) < 1 << 31 else 8
    needed = 2 * index * (shape[0] + 1) + (3 * index + 16) * entries
    if needed > (memory := torch.ops.spmm._host_memory()) or max(shape) >= 10**18:
        size = f"{shape[0]} x {shape[1]} " if shape[0] else ""
        raise Fault(
            f"a {size}matrix with {entries} or more entries needs "
            f"{needed / 2**30:.3g} GiB to load, and there are {memory / 2**30:.3g}",
            line,
        )


def working_type(dtype: torch.dtype) -> type[np.float32 | np.float64]:
    return np.float64 if dtype == torch.float64 else np.float32


def _cast(matrix: scipy.sparse.csr_array, dtype: torch.dtype) -> Tensor:
    if matrix.data.dtype.kind != "f":
        matrix.data = matrix.data.astype(working_type(dtype))
    values = torch.from_numpy(matrix.data)
    cast = values.to(dtype)
    if dtype.itemsize >= values.itemsize or len(cast) == 0:
        return cast
    if not torch.stack(cast.aminmax()).isfinite().all() or not cast.all():
        lost = (cast.isinf() & values.isfinite()) | ((cast == 0) & (values != 0))
        if lost.any():
            place = int(lost.nonzero()[0])
            row = np.searchsorted(matrix.indptr, place, "right") - 1
            size = "small" if cast[place] == 0 else "large"
            cause = f"the value {values[place]:g} in row {row} is too {size} for {dtype}"
            raise Fault(cause, remedy="pass dtype=torch.float64")
    return cast


def narrowed(matrix: scipy.sparse.csr_array, dtype: torch.dtype) -> scipy.sparse.csr_array:
    """Once its repeats are added up, a matrix can do with values of half the size."""
    if dtype != torch.float64:
        matrix.data = _cast(matrix, dtype).float().numpy()
    return matrix


def to_tensor(matrix: scipy.sparse.csr_array, dtype: torch.dtype) -> Tensor:
    """The matrix has valid indices, sorted columns and no repeats, and is used up."""
    index = torch.int32 if max(*matrix.shape, matrix.nnz) < 1 << 31 else torch.int64
    crow, col = (torch.from_numpy(each).to(index) for each in (matrix.indptr, matrix.indices))
    values = _cast(matrix, dtype)
    if matrix.nnz == 0:  # NumPy gives an empty array a stride that PyTorch's checks refuse
        col, values = col.new_empty(0), values.new_empty(0)
    return torch.sparse_csr_tensor(crow, col, values, matrix.shape, check_invariants=False)


def compress(
    shape: tuple[int, int], rows: Array, columns: Array, values: Array | None = None
) -> scipy.sparse.csr_array:
    """Adds up repeats, in the type of the values. Without values, it counts them exactly."""
    if values is None:
        values = np.ones(len(rows), np.min_scalar_type(len(rows)))
    matrix = scipy.sparse.coo_array((values, (rows, columns)), shape).tocsr()
    if matrix.nnz < len(values) and not np.isfinite([matrix.data.min(), matrix.data.max()]).all():
        listed, sums = ~np.isfinite(values), ~np.isfinite(matrix.data)
        if sums.sum() > compress(shape, rows[listed], columns[listed]).nnz:
            raise Fault("repeated entries add up to a value that is too large for any dtype")
    return matrix


def both_ways(matrix: scipy.sparse.csr_array, ids: Sequence[object], agree: bool) -> list[Array]:
    """The rows, columns and values of a square matrix, and of the mirror images that it lacks.

    With `agree`, an entry must equal a mirror image that is there. `ids` name nodes in a message.
    """
    listed = matrix.tocoo(copy=False)
    rows, columns, values = listed.row, listed.col, listed.data
    places = np.arange(1, len(rows) + 1, dtype=matrix.indptr.dtype)
    numbered = scipy.sparse.csr_array((places, matrix.indices, matrix.indptr), matrix.shape)
    mirror = np.asarray(numbered[columns, rows]).ravel() - 1
    lone, back = mirror < 0, values[mirror]
    differs = ~lone & (back != values) & ~(np.isnan(back) & np.isnan(values))
    if agree and differs.any():
        at = int(differs.argmax())
        raise Fault(
            f"the undirected edge from {ids[rows[at]]!r} to {ids[columns[at]]!r} adds up to "
            f"{values[at]}, and to {back[at]} the other way",
            remedy="pass undirected=False to have each direction as it is listed",
        )
    pairs = (rows, columns), (columns, rows), (values, values)
    return [np.append(entries, images[lone]) for entries, images in pairs]
