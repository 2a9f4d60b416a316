"""The matrix with its zeros."""

from collections.abc import Mapping

from torch import Tensor

from ..._csr_arrays import CsrArrays
from ..source import Source, row_ranges


def survey(source: Source) -> dict[str, int] | None:
    return {} if source.options.is_weight and source.options.allow_dense else None


def pack(source: Source) -> dict[str, Tensor]:
    values = source.zeros(*source.shape)
    if isinstance(source.matrix, CsrArrays):
        for slab in source.slabs():
            values[slab.first + slab.row, slab.col] = slab.values
    else:
        for first, count in row_ranges(source.shape):
            values[first : first + count] = source.dense(first, count)
    return {"values": values}


def numbers(tensors: Mapping[str, Tensor]) -> dict[str, int]:
    return {}


def is_sound(tensors: Mapping[str, Tensor], shape: tuple[int, int]) -> bool:
    return tensors["values"].shape == shape
