"""Weights with at most two entries in every four columns; see csrc/kernels/prepared/tiles.h."""

import torch
from torch import Tensor

from .._layouts import CsrArrays, entry_rows
from .dense import scattered
from .tiles import COLUMNS, ROWS


def _marks(a: CsrArrays, columns: int) -> tuple[Tensor, Tensor]:
    """Each entry's place in the matrix padded to whole tiles, and which places have an entry."""
    width = -(-columns // COLUMNS) * COLUMNS
    places = entry_rows(a.crow, len(a.col)) * width + a.col
    marks = places.new_zeros(-(-(len(a.crow) - 1) // ROWS) * ROWS * width, dtype=torch.bool)
    return places, marks.index_fill_(0, places, True).view(-1, width // 4, 4)


def _chosen(marks: Tensor) -> Tensor:
    """Two rising columns of each four, which cover its entries."""
    one, two, three, four = marks.unbind(2)
    first = torch.where(one, 0, torch.where(two, 1, 2))
    second = torch.where(four | (first == 2), 3, torch.where(three, 2, 1 + first))
    return torch.stack([first, second], 2)


def _by_lane(pairs: Tensor) -> Tensor:
    """By band, tile, half of the rows, half of the columns, row % 8, and row // 8 % 2; then the
    eight fours of a half tile as the kernel's exchange between lanes orders them; then the pair.
    """
    split = pairs.view(-1, 2, 2, 8, pairs.shape[1] // 16, 2, 2, 4, 2)
    ordered = split.permute(0, 4, 1, 5, 3, 2, 7, 6, 8)
    return ordered.reshape(*ordered.shape[:6], 2, 4, 2)


def _values(a: CsrArrays, places: Tensor, marks: Tensor, chosen: Tensor) -> Tensor:
    dense = scattered(a.values, places, marks.numel()).view(marks.shape)
    return _by_lane(dense.gather(2, chosen)).permute(0, 1, 2, 3, 4, 7, 6, 5, 8).flatten()


def pack(a: CsrArrays, columns: int, budget: int) -> tuple[Tensor, Tensor] | None:
    """The values, and their places within their fours."""
    rows = len(a.crow) - 1
    tiles = -(-rows // ROWS) * -(-columns // COLUMNS)
    if 2 * len(a.col) > rows * columns or tiles * ROWS * COLUMNS * 9 // 8 > budget:
        return None
    places, marks = _marks(a, columns)
    if marks.sum(2, dtype=torch.uint8).max() > 2:
        return None
    chosen = _chosen(marks)
    bits = _by_lane(chosen).permute(0, 1, 4, 3, 6, 2, 5, 7, 8).flatten(6)
    words = (bits << torch.arange(0, 32, 2, device=bits.device)).sum(6).int()
    return _values(a, places, marks, chosen), words.flatten()


def write_values(a: CsrArrays, columns: int, values: Tensor) -> None:
    places, marks = _marks(a, columns)
    values.copy_(_values(a, places, marks, _chosen(marks)))
