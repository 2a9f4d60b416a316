"""Analyses a CSR matrix and builds the layouts that `_prepared_mm` chooses among.

csrc/ops/prepared_call.h reads what is built here, and says when LAYOUT_NUMBER must change.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._layouts import CsrArrays
from . import blocks, panel, tiles, two_of_four
from .dense import to_dense

LAYOUT_NUMBER = 2
DTYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)

_MAX_TILE_DENSITY = 0.45  # at four bytes an entry, denser tiles are as large as the dense matrix
_MAX_LIVE_BLOCKS = 0.8  # above it, the dense copy is as fast
# Below these densities no width of b makes a dense product the fastest, even with TF32.
_MIN_DENSE_DENSITY = {2: 0.002, 4: 0.004, 8: 0.03}


class Options(NamedTuple):
    may_pad: bool  # allows layouts that multiply absent entries as zeros
    allow_dense: bool
    width: int | None = None  # leaves out the layouts that lose at this width of b


class Packed(NamedTuple):
    """A layout that does not suit the matrix is an empty tensor."""

    dense: Tensor
    panel_table: Tensor
    panel_steps: Tensor
    block_words: Tensor
    block_starts: Tensor
    block_rows: Tensor
    two_of_four_values: Tensor
    two_of_four_places: Tensor
    tile_starts: Tensor
    tile_entries: Tensor
    tile_sources: Tensor  # only `repack_values` reads it


class Plan(NamedTuple):
    number: int
    columns: int
    dtype: int
    longest_row: int  # or any bound on it
    phase_rows: int = 0
    window: int = 0


def _with(packed: Packed, layout: str, tensors: Sequence[Tensor] | None) -> Packed:
    names = [name for name in Packed._fields if name.startswith(layout)]
    return packed._replace(**dict(zip(names, tensors, strict=True))) if tensors else packed


def pack(a: CsrArrays, columns: int, options: Options) -> tuple[Plan, Packed]:
    """Waits for the device. Each sparse layout takes at most twice the memory of the CSR arrays."""
    rows, nnz = len(a.crow) - 1, len(a.col)
    plan = Plan(LAYOUT_NUMBER, columns, DTYPES.index(a.values.dtype), nnz)
    packed = Packed(*(a.col.new_empty(0, dtype=torch.int32) for _ in Packed._fields))
    if nnz == 0 or a.values.is_meta:
        return plan, packed

    density, size = nnz / (rows * columns), a.values.element_size()
    has_dense = options.may_pad and options.allow_dense and density >= _MIN_DENSE_DENSITY[size]
    if has_dense:
        packed = packed._replace(dense=to_dense(a, columns))
    if not a.values.is_cuda or max(rows, columns) >= 1 << 30:
        return plan, packed

    plan = plan._replace(longest_row=int(a.crow.diff().max()))
    budget = 2 * sum(array.nbytes for array in a)
    is_wide, is_narrow = (options.width or 32) >= 32, (options.width or 128) <= 128
    if is_wide and (slices := panel.pack(a, columns, plan.longest_row, budget)):
        plan = plan._replace(phase_rows=slices[2], window=slices[3])
        packed = _with(packed, "panel", slices[:2])
    if torch.cuda.get_device_capability(a.col.device) < (8, 0):
        return plan, packed
    if size < 8:
        most_live = _MAX_LIVE_BLOCKS if has_dense else math.inf
        found = blocks.pack(a, columns, budget, may_pad=options.may_pad, most_live=most_live)
        packed = _with(packed, "block", found)
    if options.may_pad and is_narrow and size == 2 and columns % 8 == 0:
        if pairs := two_of_four.pack(a, columns, budget):
            packed = _with(packed, "two_of_four", pairs)
        elif density <= _MAX_TILE_DENSITY or not has_dense:
            packed = _with(packed, "tile", tiles.pack(a, columns, budget))
    return plan, packed


def repack_values(a: CsrArrays, plan: Plan, packed: Packed) -> None:
    """Writes a's values into the layouts in place, so that captured graphs see them."""
    if packed.dense.numel():
        packed.dense.copy_(to_dense(a, plan.columns))
    if packed.panel_steps.numel():
        panel.write_values(a, plan.columns, packed.panel_steps)
    if packed.block_rows.numel():
        blocks.write_values(a, plan.columns, packed.block_rows)
    if packed.two_of_four_values.numel():
        two_of_four.write_values(a, plan.columns, packed.two_of_four_values)
    if packed.tile_entries.numel():
        tiles.write_values(packed.tile_entries, a.values, packed.tile_sources)
