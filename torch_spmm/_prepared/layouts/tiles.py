"""Compressed tensor-core tiles; see csrc/kernels/prepared/tiles/layout.cpp."""

import torch
from torch import Tensor

from ..._csr_arrays import CsrArrays, compress, entry_rows
from ..source import Packing, Source

ROWS, COLUMNS = 32, 64
_BANKS = 32


def _places(device: torch.device) -> Tensor:
    """Where each element of a tile lies among its MMA fragments; see kernel.cu."""
    row = torch.arange(ROWS, device=device)[:, None]
    k = torch.arange(COLUMNS, device=device)
    fragment = row // 16 * 4 + k // 32 * 2 + k // 4 % 2
    lane = row % 8 * 4 + k // 8 % 4
    register = row // 8 % 2 + k // 2 % 2 * 2
    return ((fragment * 32 + lane) * 4 + register) * 2 + k % 2


def suits_band_kernels(source: Source) -> bool:
    is_half = source.arrays.values.element_size() == 2
    return is_half and source.options.may_pad and source.suits_gpu_kernels


def is_allowed(source: Source) -> bool:
    tiles = -(-source.rows // ROWS) * -(-source.columns // COLUMNS)
    fits = 4 * tiles + 8 * source.nnz <= source.budget and source.nnz < 1 << 30
    return suits_band_kernels(source) and fits


def pack(source: Source) -> Packing | None:
    """Beside the parts, `sources` has the CSR entry behind each of theirs. Repeats do not suit."""
    nnz, device = source.nnz, source.arrays.col.device
    band_tiles = -(-source.columns // COLUMNS)
    tiles = -(-source.rows // ROWS) * band_tiles
    row, col = source.coordinates()
    place = _places(device)[row % ROWS, col % COLUMNS]
    size = ROWS * COLUMNS
    # Sorted by tile and then by the bank of shared memory that the place is in.
    in_banks = place // 2 % _BANKS * (size // _BANKS) + place // (2 * _BANKS) * 2 + place % 2
    keys, order = ((row // ROWS * band_tiles + col // COLUMNS) * size + in_banks).sort()
    bounds = torch.searchsorted(keys, torch.arange(tiles + 1, device=device) * size)
    starts = torch.nn.functional.pad(((bounds.diff() + 3) // 4).cumsum(0), (1, 0))
    repeats, fours = torch.stack([(keys.diff() == 0).any(), starts[-1]]).tolist()
    if repeats or 4 * (tiles + 1) + 32 * fours > source.budget:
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
    tensors = {"starts": starts.int(), "entries": place[sources].int() << 16, "sources": sources}
    write_values(source, packing := Packing(tensors, {"fours": fours}))
    return packing


def unpack(packing: Packing, shape: tuple[int, int], dtype: torch.dtype) -> CsrArrays:
    starts, entries = packing.tensors["starts"], packing.tensors["entries"]
    size, band_tiles = ROWS * COLUMNS, -(-shape[1] // COLUMNS)
    element = _places(entries.device).flatten().argsort()[(entries >> 16) % size]
    keys = entry_rows(4 * starts.long(), len(entries)) * size + element
    keys, place = keys.unique(return_inverse=True)  # the padding repeats entries
    values = entries.new_empty(len(keys), dtype=dtype).index_put_(
        (place,), entries.view(dtype)[::2]
    )
    row = keys // size // band_tiles * ROWS + keys % size // COLUMNS
    return compress(row, keys // size % band_tiles * COLUMNS + keys % COLUMNS, values, shape[0])


def write_values(source: Source, packing: Packing) -> None:
    values = source.arrays.values
    packing.tensors["entries"].view(values.dtype)[::2] = values[packing.tensors["sources"]]
