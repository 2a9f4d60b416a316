"""Two of every four columns, and a remainder; see csrc/kernels/prepared/two_of_four/view.h."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from ..source import LEAST_FULL, Slab, Source
from .tiles import (
    CHECKED_TILES,
    COLUMNS,
    ROWS,
    are_pointers,
    ranks_among_equals,
    suits_band_kernels,
    tile_counts,
)

_MAIN, _LANES = ROWS * COLUMNS // 2, 32  # of a tile
# The axes of two numbers for each four, as they lie in the matrix. A tile has two halves of 16 rows
# and two steps of 32 columns, and a lane of a quad has one four in each 16 columns.
_AXES = {"band": -1, "half": 2, "eight": 2, "row": 8}
_AXES |= {"tile": 0, "step": 2, "sixteen": 2, "quad_lane": 4, "pair": 2}
# And in the order of the main values, of their columns, and of the remainder and its mask.
_VALUES = "band tile half step row quad_lane sixteen eight pair"
_COLUMNS = "band tile half row step sixteen eight quad_lane pair"
_BY_LANE = "band tile row quad_lane half step sixteen eight pair"


def _by_tile(pairs: Tensor, order: str) -> Tensor:
    """[rows, fours, 2] as [tiles, 1024]."""
    sizes = _AXES | {"tile": pairs.shape[1] // (COLUMNS // 4)}
    ordered = pairs.view(*sizes.values()).permute(*map(list(_AXES).index, order.split()))
    return ordered.reshape(-1, _MAIN)


def _words(fields: Tensor, bits: int) -> Tensor:
    shifts = torch.arange(0, 32, bits, device=fields.device, dtype=torch.int32)
    return (fields.view(len(fields), -1, len(shifts)).int() << shifts).sum(2, dtype=torch.int32)


def _fields(words: Tensor, bits: int) -> Tensor:
    shifts = torch.arange(0, 32, bits, device=words.device, dtype=torch.int32)
    return (words[..., None] >> shifts & (1 << bits) - 1).flatten(1)


def _in_fours(source: Source, slab: Slab, values: Tensor) -> Tensor:
    """Padded to whole tiles."""
    bands, across = tile_counts((slab.rows, source.columns))
    padded = values.new_zeros(bands * ROWS, across * COLUMNS)
    return padded.index_put_((slab.row, slab.col), values).view(bands * ROWS, -1, 4)


def _marked(source: Source) -> Iterator[tuple[Slab, Tensor, Tensor]]:
    """With each slab, which places hold an entry, and which of the last two are left over."""
    for slab in source.slabs():
        marks = _in_fours(source, slab, torch.ones_like(slab.col, dtype=torch.bool))
        one, two, three, four = marks.unbind(2)
        left = one & two & three, four & (one & two | three & (one | two))
        yield slab, marks, torch.stack(left, 2)


def _main_pairs(marks: Tensor, fours: Tensor) -> Tensor:
    """Two rising columns of each four, which cover its first two entries."""
    (one, two, three, _), at = marks.unbind(2), fours.unbind(-1)
    first = torch.where(one, at[0], torch.where(two, at[1], at[2]))
    second = torch.where(one & two, at[1], torch.where(three & (one | two), at[2], at[3]))
    return torch.stack([first, second], 2)


def _starts(source: Source) -> Tensor:
    eights = (
        (_by_tile(left, _BY_LANE).sum(1, dtype=torch.int16) + 7) // 8
        for *_, left in _marked(source)
    )
    return torch.cat([source.zeros(1, dtype=torch.int64), *eights]).cumsum(0)


def survey(source: Source) -> dict[str, int] | None:
    """With little kept it is far larger than the tiles, and past 7/8 than the dense matrix."""
    kept = source.nnz / (source.rows * source.columns)
    suits = suits_band_kernels(source) and LEAST_FULL <= kept <= 7 / 8
    return {"eights": int(_starts(source)[-1])} if suits else None


def pack(source: Source) -> dict[str, Tensor]:
    starts = _starts(source)
    tiles, eights, done = len(starts) - 1, int(starts[-1]), 0
    values = source.zeros(tiles * _MAIN + 8 * eights)
    main, rest = values[: tiles * _MAIN].view(tiles, _MAIN), values[tiles * _MAIN :]
    picks = source.zeros(tiles, (3 if eights else 2) * _LANES, dtype=torch.int32)
    for slab, marks, left in _marked(source):
        fours = _in_fours(source, slab, slab.values)
        own = slice(done, done := done + fours.numel() // (2 * _MAIN))
        columns = torch.arange(4, dtype=torch.uint8, device=source.device)
        main[own] = _by_tile(_main_pairs(marks, fours), _VALUES)
        picks[own, : 2 * _LANES] = _words(_by_tile(_main_pairs(marks, columns), _COLUMNS), 2)
        if eights:
            left = _by_tile(left, _BY_LANE)
            picks[own, 2 * _LANES :] = _words(left, 1)
            tile, place = left.nonzero().t().contiguous()
            last_two = _by_tile(fours[..., 2:].contiguous(), _BY_LANE)
            rest[8 * starts[own][tile] + ranks_among_equals(tile)] = last_two[tile, place]
    return {"starts": starts.int(), "picks": picks.flatten(), "values": values}


def numbers(tensors: Mapping[str, Tensor]) -> dict[str, int]:
    return {"eights": (tensors["values"].numel() - (tensors["starts"].numel() - 1) * _MAIN) // 8}


def _are_sound(picks: Tensor, eights: Tensor) -> bool:
    """The columns of a main pair rise, and any remainder lies past them and fills its eights."""
    columns = _fields(picks[:, : 2 * _LANES], 2)
    are_sound = (columns[:, ::2] < columns[:, 1::2]).all()
    if picks.shape[1] > 2 * _LANES:
        left, stored = _fields(picks[:, 2 * _LANES :], 1), _COLUMNS.split()[2:]
        columns = columns.view(-1, *(_AXES[axis] for axis in stored))
        by_lane = columns.permute(0, *(1 + stored.index(axis) for axis in _BY_LANE.split()[2:]))
        is_past = by_lane[..., 1:] < torch.arange(2, 4, device=picks.device)
        are_sound &= (is_past.flatten(1) >= left).all() & ((left.sum(1) + 7) // 8 == eights).all()
    return bool(are_sound)


def is_sound(tensors: Mapping[str, Tensor], shape: tuple[int, int]) -> bool:
    starts = tensors["starts"].flatten()
    picks = tensors["picks"].view(len(starts) - 1, -1)
    parts = zip(picks.split(CHECKED_TILES), starts.diff().split(CHECKED_TILES), strict=True)
    return are_pointers(starts, numbers(tensors)["eights"]) and all(
        _are_sound(*each) for each in parts
    )
