"""Compressed tensor-core tiles; see csrc/kernels/prepared/tiles/view.h."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ..source import Slab, Source

ROWS, COLUMNS = 32, 64
_SIZE = ROWS * COLUMNS
CHECKED_TILES = 1024  # at a time
_BANKS = 32
_PADDING = -1


def _places(device: torch.device) -> Tensor:
    """Where each element of a tile lies among its MMA fragments; see kernel.cu."""
    row = torch.arange(ROWS, device=device)[:, None]
    k = torch.arange(COLUMNS, device=device)
    fragment = row // 16 * 4 + k // 32 * 2 + k // 4 % 2
    lane = row % 8 * 4 + k // 8 % 4
    register = row // 8 % 2 + k // 2 % 2 * 2
    return ((fragment * 32 + lane) * 4 + register) * 2 + k % 2


def tile_counts(shape: tuple[int, int]) -> tuple[int, int]:
    return -(-shape[0] // ROWS), -(-shape[1] // COLUMNS)


def suits_band_kernels(source: Source) -> bool:
    return source.dtype.itemsize == 2 and source.options.is_weight and source.suits_gpu_kernels


def are_pointers(pointers: Tensor, end: int) -> bool:
    return bool(pointers[0] == 0 and pointers[-1] == end and (pointers.diff() >= 0).all())


def ranks_among_equals(keys: Tensor) -> Tensor:
    """For each of the sorted keys, how many equal ones come before it."""
    return torch.arange(len(keys), device=keys.device) - torch.searchsorted(keys, keys)


def _tile_of_each(slab: Slab, across: int) -> Tensor:
    return (slab.first + slab.row) // ROWS * across + slab.col // COLUMNS


def survey(source: Source) -> dict[str, int] | None:
    """It counts on the most padding. The CSR arrays are faster where most of a tile is unused."""
    if 4 * source.columns <= COLUMNS:
        return None
    bands, across = tile_counts(source.shape)
    fours = (source.nnz + 3 * min(bands * across, source.nnz)) // 4
    return {"fours": fours} if suits_band_kernels(source) else None


def pack(source: Source) -> dict[str, Tensor]:
    bands, across = tile_counts(source.shape)
    counts = source.zeros(bands * across + 1, dtype=torch.int64)
    for slab in source.slabs():
        counts.index_add_(0, _tile_of_each(slab, across) + 1, torch.ones_like(slab.col))
    starts = ((counts + 3) // 4).cumsum(0)
    values = source.zeros(4 * int(starts[-1]))
    places = torch.full_like(values, _PADDING, dtype=torch.int16)
    table = _places(source.device)
    for slab in source.slabs():
        place, tile = table[slab.row % ROWS, slab.col % COLUMNS], _tile_of_each(slab, across)
        # In each tile: the first entry of each bank of shared memory, then the second, and so on.
        banks, order = (tile * _BANKS + place // 2 % _BANKS).sort(stable=True)
        rank = ranks_among_equals(banks)
        order = order[(banks // _BANKS * _SIZE + rank * _BANKS + banks % _BANKS).argsort()]
        tile = tile[order]
        rank = ranks_among_equals(tile)
        # A warp stores the same one of every lane's four together, so those get neighbours.
        lanes = (starts[tile + 1] - starts[tile] - rank // 128 * 32).clamp(max=32)
        slot = 4 * starts[tile] + rank // 128 * 128 + rank % 128 % lanes * 4 + rank % 128 // lanes
        places[slot], values[slot] = place[order].short(), slab.values[order]
    return {"starts": starts.int(), "places": places.view(torch.int32), "values": values}


def numbers(tensors: Mapping[str, Tensor]) -> dict[str, int]:
    return {"fours": tensors["values"].numel() // 4}


def _are_distinct(places: Tensor, starts: Tensor) -> bool:
    """Within each of the tiles that `starts` bounds."""
    own = places[4 * int(starts[0]) : 4 * int(starts[-1])]
    keys = (torch.repeat_interleave(4 * starts.diff()) * _SIZE + own)[own != _PADDING]
    return len(keys.unique()) == len(keys)


def is_sound(tensors: Mapping[str, Tensor], shape: tuple[int, int]) -> bool:
    places, starts = tensors["places"].view(torch.int16).flatten(), tensors["starts"].flatten()
    are_inside = bool(((places >= _PADDING) & (places < _SIZE)).all())
    if not (are_inside and are_pointers(starts, len(places) // 4)):
        return False
    parts = (
        starts[first : first + CHECKED_TILES + 1] for first in range(0, len(starts), CHECKED_TILES)
    )
    return all(_are_distinct(places, part) for part in parts)
