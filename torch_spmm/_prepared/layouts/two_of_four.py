"""At most two entries in every four columns; see csrc/kernels/prepared/two_of_four/view.h."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ..source import Slab, Source
from .tiles import COLUMNS, ROWS, suits_band_kernels, tile_counts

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


def _in_fours(source: Source, slab: Slab, values: Tensor) -> Tensor:
    """Padded to whole tiles."""
    bands, across = tile_counts((slab.rows, source.columns))
    padded = values.new_zeros(bands * ROWS, across * COLUMNS)
    return padded.index_put_((slab.row, slab.col), values).view(bands * ROWS, -1, 4)


def _marks(source: Source, slab: Slab) -> Tensor:
    return _in_fours(source, slab, torch.ones_like(slab.col, dtype=torch.bool))


def survey(source: Source) -> dict[str, int] | None:
    """Below a sixteenth kept it is far larger than the tiles."""
    if not suits_band_kernels(source) or not 2 <= source.rows * source.columns / source.nnz <= 16:
        return None
    fours = (_marks(source, slab).sum(2, dtype=torch.uint8) for slab in source.slabs())
    return {} if all(each.max() <= 2 for each in fours) else None


def pack(source: Source) -> dict[str, Tensor]:
    bands, across = tile_counts(source.shape)
    values = source.zeros(bands, across * ROWS * COLUMNS // 2)
    pairs = source.zeros(bands, values.shape[1] // 16, dtype=torch.int32)
    shifts = torch.arange(0, 32, 2, device=source.device)
    for slab in source.slabs():
        # Two rising columns of each four, which cover its entries.
        one, two, three, four = _marks(source, slab).unbind(2)
        first = torch.where(one, 0, torch.where(two, 1, 2))
        second = torch.where(four | (first == 2), 3, torch.where(three, 2, 1 + first))
        chosen = torch.stack([first, second], 2)
        own = slice(slab.first // ROWS, slab.first // ROWS + len(chosen) // ROWS)
        kept = _in_fours(source, slab, slab.values).gather(2, chosen)
        values[own] = _in_order(kept, _VALUES).flatten(1)
        pairs[own] = (_in_order(chosen, _PLACES).reshape(-1, pairs.shape[1], 16) << shifts).sum(2)
    return {"pairs": pairs.flatten(), "values": values.flatten()}


def numbers(tensors: Mapping[str, Tensor]) -> dict[str, int]:
    return {}


def is_sound(tensors: Mapping[str, Tensor], shape: tuple[int, int]) -> bool:
    words = tensors["pairs"]
    return all((words >> at & 3).lt(words >> at + 2 & 3).all() for at in range(0, 32, 4))
