"""Compressed tensor-core tiles; see csrc/kernels/prepared/tiles.h."""

import torch
from torch import Tensor

from .._layouts import CsrArrays, entry_rows

ROWS, COLUMNS = 32, 64
_BANKS = 32


def _places(device: torch.device) -> Tensor:
    """Where each element of a tile lies among its MMA fragments; see tiles.cu."""
    row = torch.arange(ROWS, device=device)[:, None]
    k = torch.arange(COLUMNS, device=device)
    fragment = row // 16 * 4 + k // 32 * 2 + k // 4 % 2
    lane = row % 8 * 4 + k // 8 % 4
    register = row // 8 % 2 + k // 2 % 2 * 2
    return ((fragment * 32 + lane) * 4 + register) * 2 + k % 2


def write_values(tile_entries: Tensor, values: Tensor, sources: Tensor) -> Tensor:
    tile_entries.view(values.dtype)[0::2] = values[sources]
    return tile_entries


def pack(a: CsrArrays, columns: int, budget: int) -> tuple[Tensor, Tensor, Tensor] | None:
    """Each tile's start, the entries, and the CSR entry behind each of those."""
    nnz, device = len(a.col), a.col.device
    band_tiles = -(-columns // COLUMNS)
    tiles = -(-(len(a.crow) - 1) // ROWS) * band_tiles
    if 4 * tiles + 8 * nnz > budget or nnz >= 1 << 30:
        return None
    row, col = entry_rows(a.crow, nnz), a.col.long()
    place = _places(device)[row % ROWS, col % COLUMNS]
    size = ROWS * COLUMNS
    # Sorted by tile and then by the bank of shared memory that the place is in.
    in_banks = place // 2 % _BANKS * (size // _BANKS) + place // (2 * _BANKS) * 2 + place % 2
    keys, order = ((row // ROWS * band_tiles + col // COLUMNS) * size + in_banks).sort()
    bounds = torch.searchsorted(keys, torch.arange(tiles + 1, device=device) * size)
    starts = torch.nn.functional.pad(((bounds.diff() + 3) // 4).cumsum(0), (1, 0))
    repeats, fours = torch.stack([(keys.diff() == 0).any(), starts[-1]]).tolist()
    if repeats or 4 * (tiles + 1) + 32 * fours > budget:
        return None

    # Each bank's first entry, then each one's second, and so on.
    banks = keys // (size // _BANKS)
    rank = torch.arange(nnz, device=device) - torch.searchsorted(banks, banks)
    order = order[(keys // size * size + rank * _BANKS + banks % _BANKS).argsort()]
    # A warp stores the same one of every lane's four together, so those get neighbours.
    tile = entry_rows(4 * starts, 4 * fours)
    within = torch.arange(4 * fours, device=device) - 4 * starts[tile]
    lanes = (starts[tile + 1] - starts[tile] - within // 128 * 32).clamp(max=32)
    first = bounds[tile] + within // 128 * 128 + within % 128 // 4
    wanted = first + within % 4 * lanes
    sources = order[torch.where(wanted < bounds[tile + 1], wanted, first)].int()
    return starts.int(), write_values(place[sources].int() << 16, a.values, sources), sources
