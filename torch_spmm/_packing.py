"""Analyses a CSR matrix and builds the layouts that `_prepared_mm` chooses among.

csrc/ops/prepared_call.h reads what is built here, and says when LAYOUT_NUMBER must change.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ._layouts import CsrArrays, entry_rows

LAYOUT_NUMBER = 1
DTYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)

_TILE_ROWS, _TILE_COLUMNS = 32, 64
_SLICE_ROWS = 32
_MAX_TILE_DENSITY = 0.45  # at four bytes an entry, denser tiles are as large as the dense matrix
# Below these densities no width of b makes a dense product the fastest, even with TF32.
_MIN_DENSE_DENSITY = {2: 0.002, 4: 0.004, 8: 0.03}


class Packed(NamedTuple):
    """A layout that does not suit the matrix is an empty tensor."""

    dense: Tensor
    panel_steps: Tensor
    panel_entries: Tensor
    tile_starts: Tensor
    tile_entries: Tensor
    tile_sources: Tensor  # the CSR entry behind each tile entry; only `repack_values` reads it


class Plan(NamedTuple):
    number: int
    columns: int
    dtype: int
    longest_row: int  # or any bound on it
    phase_rows: int


def to_dense(a: CsrArrays, columns: int) -> Tensor:
    """Repeats add up, and are rounded once."""
    wide = torch.promote_types(a.values.dtype, torch.float32)
    dense = a.values.new_zeros(len(a.crow) - 1, columns, dtype=wide)
    places = entry_rows(a.crow, len(a.col)), a.col.long()
    return dense.index_put_(places, a.values.to(wide), accumulate=True).to(a.values.dtype)


def _panel(
    a: CsrArrays, columns: int, longest: int, budget: int
) -> tuple[Tensor, Tensor, int] | None:
    slices = -(-(len(a.crow) - 1) // _SLICE_ROWS)
    step_bytes = _SLICE_ROWS * 2 * max(a.values.element_size(), 4)
    capacity = budget // (slices * step_bytes) - 1
    if capacity < longest:
        return None
    steps, _, _ = torch.ops.spmm._pack_panel(*a, columns, capacity)
    if steps.numel() == 0 or steps.min() < 0:
        return None
    steps, entries, phase_rows = torch.ops.spmm._pack_panel(*a, columns, int(steps.sum(1).max()))
    return (steps, entries, phase_rows) if steps.nbytes + entries.nbytes <= budget else None


def _tile_places(device: torch.device) -> Tensor:
    """Where each element of a tile lies among its MMA fragments; see tiles.cu."""
    row = torch.arange(_TILE_ROWS, device=device)[:, None]
    k = torch.arange(_TILE_COLUMNS, device=device)
    fragment = row // 16 * 4 + k // 32 * 2 + k // 4 % 2
    lane = row % 8 * 4 + k // 8 % 4
    register = row // 8 % 2 + k // 2 % 2 * 2
    return ((fragment * 32 + lane) * 4 + register) * 2 + k % 2


def _with_values(tile_entries: Tensor, values: Tensor, sources: Tensor) -> Tensor:
    tile_entries.view(values.dtype)[0::2] = values[sources]
    return tile_entries


def _tiles(a: CsrArrays, columns: int, budget: int) -> tuple[Tensor, Tensor, Tensor] | None:
    nnz, device = len(a.col), a.col.device
    band_tiles = -(-columns // _TILE_COLUMNS)
    tiles = -(-(len(a.crow) - 1) // _TILE_ROWS) * band_tiles
    if 4 * tiles + 8 * nnz > budget or nnz >= 1 << 30:
        return None
    row, col = entry_rows(a.crow, nnz), a.col.long()
    place = _tile_places(device)[row % _TILE_ROWS, col % _TILE_COLUMNS]
    size = _TILE_ROWS * _TILE_COLUMNS
    keys, order = ((row // _TILE_ROWS * band_tiles + col // _TILE_COLUMNS) * size + place).sort()
    bounds = torch.searchsorted(keys, torch.arange(tiles + 1, device=device) * size)
    starts = torch.nn.functional.pad(((bounds.diff() + 3) // 4).cumsum(0), (1, 0))
    repeats, fours = torch.stack([(keys.diff() == 0).any(), starts[-1]]).tolist()
    if repeats or 4 * (tiles + 1) + 32 * fours > budget:
        return None

    tile = entry_rows(4 * starts, 4 * fours)
    within = torch.arange(4 * fours, device=device) - 4 * starts[tile]
    sources = order[torch.minimum(bounds[tile] + within, bounds[tile + 1] - 1)].int()
    return starts.int(), _with_values(place[sources].int() << 16, a.values, sources), sources


def pack(a: CsrArrays, columns: int, *, may_pad: bool, allow_dense: bool) -> tuple[Plan, Packed]:
    """`may_pad` allows layouts that multiply absent entries as zeros. Waits for the device.

    Each sparse layout takes at most twice the memory of the CSR arrays.
    """
    rows, nnz = len(a.crow) - 1, len(a.col)
    plan = Plan(LAYOUT_NUMBER, columns, DTYPES.index(a.values.dtype), nnz, 0)
    packed = Packed(*(a.col.new_empty(0, dtype=torch.int32) for _ in Packed._fields))
    if nnz == 0 or a.values.is_meta:
        return plan, packed

    density, size = nnz / (rows * columns), a.values.element_size()
    if may_pad and allow_dense and density >= _MIN_DENSE_DENSITY[size]:
        packed = packed._replace(dense=to_dense(a, columns))
    if not a.values.is_cuda or max(rows, columns) >= 1 << 30:
        return plan, packed

    plan = plan._replace(longest_row=int(a.crow.diff().max()))
    budget = 2 * sum(array.nbytes for array in a)
    if panel := _panel(a, columns, plan.longest_row, budget):
        plan = plan._replace(phase_rows=panel[2])
        packed = packed._replace(panel_steps=panel[0], panel_entries=panel[1])
    wants_tiles = may_pad and size == 2 and columns % 8 == 0
    wants_tiles &= density <= _MAX_TILE_DENSITY or not allow_dense
    wants_tiles &= torch.cuda.get_device_capability(a.col.device) >= (8, 0)
    if tiles := wants_tiles and _tiles(a, columns, budget):
        packed = packed._replace(tile_starts=tiles[0], tile_entries=tiles[1], tile_sources=tiles[2])
    return plan, packed


def repack_values(a: CsrArrays, plan: Plan, packed: Packed) -> None:
    """Writes a's values into the layouts in place, so that captured graphs see them."""
    if packed.dense.numel():
        packed.dense.copy_(to_dense(a, plan.columns))
    if packed.panel_entries.numel():
        capacity = packed.panel_entries.shape[1] - 1
        packed.panel_entries.copy_(torch.ops.spmm._pack_panel(*a, plan.columns, capacity)[1])
    if packed.tile_entries.numel():
        _with_values(packed.tile_entries, a.values, packed.tile_sources)
