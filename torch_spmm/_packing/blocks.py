"""The 32 x 32 blocks that hold an entry, for the tile kernels; see csrc/kernels/tile/problem.h.

Those kernels take the transpose, so a strip is 32 rows here, and a step 32 columns.
"""

import torch
from torch import Tensor

from .._layouts import CsrArrays, entry_rows
from .dense import scattered

BLOCK = 32
_QUARTER = 16
_STRIPS = 8  # in a group


def _quarters(a: CsrArrays, row: Tensor, columns: int) -> Tensor:
    """Whether each holds an entry, by strip, half of its rows, step and half of its columns."""
    strips = -(-(len(a.crow) - 1) // (BLOCK * _STRIPS)) * _STRIPS
    steps = -(-columns // BLOCK)
    found = row.new_zeros(4 * strips * steps, dtype=torch.bool)
    return found.index_fill_(0, row // _QUARTER * (2 * steps) + a.col // _QUARTER, True).view(
        strips, 2, steps, 2
    )


def _places(a: CsrArrays, row: Tensor, live: Tensor) -> Tensor:
    number = live.flatten().cumsum(0).view(live.shape)[row // BLOCK, a.col // BLOCK] - 1
    return (number * BLOCK + row % BLOCK) * BLOCK + a.col % BLOCK


def pack(
    a: CsrArrays, columns: int, budget: int, *, may_pad: bool, most_live: float
) -> tuple[Tensor, Tensor, Tensor] | None:
    """The words of live bits, each strip's first block, and the blocks' rows.

    Without `may_pad`, every element of every block must be stored, once; and blocks must come in
    pairs of strips, as the kernels multiply two together.
    """
    rows, nnz = len(a.crow) - 1, len(a.col)
    table_bytes = 4 * -(-rows // (BLOCK * _STRIPS)) * (-(-columns // BLOCK) + _STRIPS)
    if table_bytes > a.values.nbytes // 8 or not (may_pad or nnz % BLOCK**2 == 0):
        return None
    row = entry_rows(a.crow, nnz).long()
    quarters = _quarters(a, row, columns)
    live = quarters.any(3).any(1)
    size = int(live.sum()) * BLOCK**2
    is_small = table_bytes + size * a.values.element_size() <= budget and size < 1 << 35
    if not is_small or size > most_live * rows * columns:
        return None
    places = _places(a, row, live)
    if not may_pad:
        is_whole = size == nnz and torch.equal(live[0::2], live[1::2])
        if not is_whole or places.bincount().max() > 1:
            return None

    bits = quarters.view(-1, _STRIPS, 2, live.shape[1], 2).permute(0, 3, 1, 4, 2).flatten(2)
    words = (bits.long() << torch.arange(32, device=row.device)).sum(2).int()
    counts = live.sum(1)
    starts = (counts.cumsum(0) - counts).int()
    return words, starts, scattered(a.values, places, size).view(-1, BLOCK)


def write_values(a: CsrArrays, columns: int, blocks: Tensor) -> None:
    row = entry_rows(a.crow, len(a.col)).long()
    places = _places(a, row, _quarters(a, row, columns).any(3).any(1))
    blocks.copy_(scattered(a.values, places, blocks.numel()).view_as(blocks))
