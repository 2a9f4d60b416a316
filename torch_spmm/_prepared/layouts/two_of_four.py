"""At most two entries in every four columns; see csrc/kernels/prepared/two_of_four/layout.cpp."""

import torch
from torch import Tensor

from ..._csr_arrays import CsrArrays
from ..source import Packing, Source
from .dense import from_dense, scattered
from .tiles import COLUMNS, ROWS, suits_band_kernels

# The axes of the kept pairs, as they lie in the matrix. A tile has two halves of 16 rows and two of
# 32 columns; `high`, `middle` and `low` are the bits of a four's number within its half.
_AXES = {"band": -1, "row_half": 2, "eight": 2, "row": 8, "tile": 0, "column_half": 2}
_AXES |= {"high": 2, "middle": 2, "low": 2, "pair": 2}
# And as the kernel's lanes read the values, and the two bits that give each one's place.
_VALUES = "band tile row_half column_half row low high middle eight pair"
_PLACES = "band tile row column_half middle row_half eight low high pair"


def _in_order(pairs: Tensor, order: str) -> Tensor:
    """A view of [rows, fours, 2] with those axes."""
    sizes = _AXES | {"tile": pairs.shape[1] // (COLUMNS // 4)}
    return pairs.view(*sizes.values()).permute(*map(list(_AXES).index, order.split()))


def _padded(rows: int, columns: int) -> tuple[int, int]:
    return -(-rows // ROWS) * ROWS, -(-columns // COLUMNS) * COLUMNS


def _marks(source: Source) -> tuple[Tensor, Tensor]:
    """Each entry's place in the matrix padded to whole tiles, and which places have an entry."""
    (height, width), (row, col) = _padded(source.rows, source.columns), source.coordinates()
    places = row * width + col
    marks = places.new_zeros(height * width, dtype=torch.bool)
    return places, marks.index_fill_(0, places, True).view(-1, width // 4, 4)


def _chosen(marks: Tensor) -> Tensor:
    """Two rising columns of each four, which cover its entries."""
    one, two, three, four = marks.unbind(2)
    first = torch.where(one, 0, torch.where(two, 1, 2))
    second = torch.where(four | (first == 2), 3, torch.where(three, 2, 1 + first))
    return torch.stack([first, second], 2)


def _values(source: Source, places: Tensor, marks: Tensor, chosen: Tensor) -> Tensor:
    dense = scattered(source.arrays.values, places, marks.numel()).view(marks.shape)
    return _in_order(dense.gather(2, chosen), _VALUES).flatten()


def _shifts(like: Tensor) -> Tensor:
    return torch.arange(0, 32, 2, device=like.device)


def is_allowed(source: Source) -> bool:
    height, width = _padded(source.rows, source.columns)
    fits = (
        2 * source.nnz <= source.rows * source.columns and height * width * 9 // 8 <= source.budget
    )
    return suits_band_kernels(source) and fits


def pack(source: Source) -> Packing | None:
    places, marks = _marks(source)
    if marks.sum(2, dtype=torch.uint8).max() > 2:
        return None
    chosen = _chosen(marks)
    words = (_in_order(chosen, _PLACES).reshape(-1, 16) << _shifts(chosen)).sum(1).int()
    return Packing({"values": _values(source, places, marks, chosen), "places": words}, {})


def unpack(packing: Packing, shape: tuple[int, int], dtype: torch.dtype) -> CsrArrays:
    values, words = packing.tensors["values"], packing.tensors["places"]
    height, width = _padded(*shape)

    def as_pairs(flat: Tensor, order: str) -> Tensor:
        view = _in_order(pairs := flat.new_empty(height, width // 4, 2), order)
        view.copy_(flat.view(view.shape))
        return pairs

    chosen = as_pairs(words[:, None] >> _shifts(words) & 3, _PLACES)
    dense = values.new_zeros(height, width // 4, 4).scatter_(2, chosen, as_pairs(values, _VALUES))
    return from_dense(dense.view(height, width)[: shape[0], : shape[1]])


def write_values(source: Source, packing: Packing) -> None:
    places, marks = _marks(source)
    packing.tensors["values"].copy_(_values(source, places, marks, _chosen(marks)))
