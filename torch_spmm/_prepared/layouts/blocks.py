"""The 32 x 32 blocks that hold an entry, for the tile kernels; see csrc/kernels/tile/problem.h.

Those kernels take the transpose, so a strip is 32 rows here, and a step 32 columns.
"""

import torch
from torch import Tensor

from ..._csr_arrays import CsrArrays, compress
from ..source import Packing, Source
from .dense import scattered

BLOCK = 32
_QUARTER = 16
_STRIPS = 8  # in a group


def _groups_and_steps(source: Source) -> tuple[int, int]:
    return -(-source.rows // (BLOCK * _STRIPS)), -(-source.columns // BLOCK)


def _table_bytes(source: Source) -> int:
    groups, steps = _groups_and_steps(source)
    return 4 * groups * (steps + _STRIPS)


def _quarters(source: Source, row: Tensor, col: Tensor) -> Tensor:
    """Whether each holds an entry, by strip, half of its rows, step and half of its columns."""
    groups, steps = _groups_and_steps(source)
    found = row.new_zeros(4 * groups * _STRIPS * steps, dtype=torch.bool)
    found.index_fill_(0, row // _QUARTER * (2 * steps) + col // _QUARTER, True)
    return found.view(groups * _STRIPS, 2, steps, 2)


def _places(row: Tensor, col: Tensor, live: Tensor) -> Tensor:
    number = live.flatten().cumsum(0).view(live.shape)[row // BLOCK, col // BLOCK] - 1
    return (number * BLOCK + row % BLOCK) * BLOCK + col % BLOCK


def is_allowed(source: Source) -> bool:
    may_be_whole = source.options.may_pad or source.nnz % BLOCK**2 == 0
    is_small = _table_bytes(source) <= source.arrays.values.nbytes // 8
    return source.suits_gpu_kernels and may_be_whole and is_small


def pack(source: Source) -> Packing | None:
    """Without `may_pad`, every element of every block must be stored, once; and blocks must come in
    pairs of strips, as the kernels multiply two together.
    """
    values, (row, col) = source.arrays.values, source.coordinates()
    quarters = _quarters(source, row, col)
    live = quarters.any(3).any(1)
    blocks = int(live.sum())
    size = blocks * BLOCK**2
    if _table_bytes(source) + size * values.element_size() > source.budget or size >= 1 << 35:
        return None
    places = _places(row, col, live)
    if not source.options.may_pad:
        is_whole = size == source.nnz and torch.equal(live[0::2], live[1::2])
        if not is_whole or places.bincount().max() > 1:
            return None

    # To group, step, and then the bits: strip, half of its columns, half of its rows.
    bits = quarters.view(-1, _STRIPS, 2, live.shape[1], 2).permute(0, 3, 1, 4, 2).flatten(2)
    words = (bits.long() << torch.arange(32, device=row.device)).sum(2).int()
    counts = live.sum(1)
    starts = (counts.cumsum(0) - counts).int()
    rows = scattered(values, places, size).view(-1, BLOCK)
    return Packing({"words": words, "starts": starts, "rows": rows}, {"blocks": blocks})


def unpack(packing: Packing, shape: tuple[int, int], dtype: torch.dtype) -> CsrArrays:
    words, blocks = packing.tensors["words"], packing.tensors["rows"].view(-1, BLOCK, BLOCK)
    shifts = torch.arange(0, 32, 4, device=words.device)[:, None]
    strip, step = (words[:, None] >> shifts & 15).flatten(0, 1).nonzero(as_tuple=True)
    block, row, col = blocks.nonzero(as_tuple=True)
    values = blocks[block, row, col]
    return compress(strip[block] * BLOCK + row, step[block] * BLOCK + col, values, shape[0])


def write_values(source: Source, packing: Packing) -> None:
    (row, col), rows = source.coordinates(), packing.tensors["rows"]
    places = _places(row, col, _quarters(source, row, col).any(3).any(1))
    rows.copy_(scattered(source.arrays.values, places, rows.numel()).view_as(rows))
