"""The matrix with its zeros."""

import torch
from torch import Tensor

from ..._csr_arrays import CsrArrays, compress, entry_rows
from ..source import Packing, Source

# The least density, by the size of a value. It keeps the copy under about 170 times the CSR arrays.
_LEAST_DENSITY = {2: 0.002, 4: 0.004, 8: 0.03}


def scattered(values: Tensor, places: Tensor, size: int) -> Tensor:
    """A flat tensor with the values at their places. Repeats add up, and are rounded once."""
    wide = torch.promote_types(values.dtype, torch.float32)
    flat = values.new_zeros(size, dtype=wide)
    return flat.index_put_((places,), values.to(wide), accumulate=True).to(values.dtype)


def to_dense(a: CsrArrays, columns: int) -> Tensor:
    rows = len(a.crow) - 1
    places = entry_rows(a.crow, len(a.col)).long() * columns + a.col
    return scattered(a.values, places, rows * columns).view(rows, columns)


def from_dense(matrix: Tensor) -> CsrArrays:
    """The matrix's elements that are not zero, as CSR arrays."""
    row, col = matrix.nonzero(as_tuple=True)
    return compress(row, col, matrix[row, col], len(matrix))


def is_allowed(source: Source) -> bool:
    least = _LEAST_DENSITY[source.arrays.values.element_size()]
    is_wanted = source.options.may_pad and source.options.allow_dense
    return is_wanted and source.nnz / (source.rows * source.columns) >= least


def pack(source: Source) -> Packing:
    return Packing({"values": to_dense(source.arrays, source.columns)}, {})


def unpack(packing: Packing, shape: tuple[int, int], dtype: torch.dtype) -> CsrArrays:
    return from_dense(packing.tensors["values"])


def write_values(source: Source, packing: Packing) -> None:
    packing.tensors["values"].copy_(to_dense(source.arrays, source.columns))
