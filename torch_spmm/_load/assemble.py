"""From checked entries to a CSR tensor, if there is memory for it."""

from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import scipy.sparse
import torch
from torch import Tensor

from .fault import Fault

Array: TypeAlias = npt.NDArray[np.generic]


def check_room(shape: tuple[int, ...], entries: int, line: int | None = None) -> None:
    """The operating system would grant the memory, and kill the process when it is used."""
    index = 4 if max(*shape, entries) < 1 << 31 else 8
    needed = 2 * index * (shape[0] + 1) + (3 * index + 12) * entries
    if needed > (memory := torch.ops.spmm._host_memory()) or max(shape) >= 10**18:
        raise Fault(
            f"a {' x '.join(map(str, shape))} matrix with {entries} entries needs "
            f"{needed / 2**30:.3g} GiB to load, and there are {memory / 2**30:.3g}",
            line,
        )


def working_type(dtype: torch.dtype) -> type[np.float32 | np.float64]:
    return np.float64 if dtype == torch.float64 else np.float32


def _cast(matrix: scipy.sparse.csr_array, dtype: torch.dtype) -> Tensor:
    values = torch.from_numpy(matrix.data)
    cast = values.to(dtype)
    is_safe = (
        dtype == values.dtype or len(cast) == 0 or torch.stack(cast.aminmax()).isfinite().all()
    )
    if not is_safe and (lost := cast.isinf() & values.isfinite()).any():
        place = int(lost.nonzero()[0])
        row = np.searchsorted(matrix.indptr, place, "right") - 1
        raise Fault(f"the value {values[place]:g} in row {row} is too large for {dtype}")
    return cast


def to_tensor(matrix: scipy.sparse.csr_array, dtype: torch.dtype) -> Tensor:
    """The matrix has valid indices and floating-point values, and is used up."""
    matrix.sum_duplicates()
    index = torch.int32 if max(*matrix.shape, matrix.nnz) < 1 << 31 else torch.int64
    crow, col = (torch.from_numpy(each).to(index) for each in (matrix.indptr, matrix.indices))
    values = _cast(matrix, dtype)
    if matrix.nnz == 0:  # NumPy gives an empty array a stride that PyTorch's checks refuse
        col, values = col.new_empty(0), values.new_empty(0)
    return torch.sparse_csr_tensor(crow, col, values, matrix.shape, check_invariants=False)


def compress(
    rows: Array, columns: Array, values: Array, shape: tuple[int, int]
) -> scipy.sparse.csr_array:
    return scipy.sparse.coo_array((values, (rows, columns)), shape).tocsr()
