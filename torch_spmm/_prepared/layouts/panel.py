"""Length-sorted slices of rows for the panel kernel; see csrc/kernels/csr/panel_layout.cuh."""

import torch
from torch import Tensor

from ..._csr_arrays import CsrArrays, compress
from ..source import Packing, Source
from .csr import longest_row

_SLICE_ROWS = 32
_ORDER_WORDS = _SLICE_ROWS // 4  # a slice's table starts with a byte for each lane


def _packed(source: Source, capacity: int) -> tuple[Tensor, Tensor, int, int]:
    arguments = *source.arrays, source.columns, capacity, source.card.gpu
    packed: tuple[Tensor, Tensor, int, int] = torch.ops.spmm._pack_panel(*arguments)
    return packed


def is_allowed(source: Source) -> bool:
    return source.suits_gpu_kernels


def pack(source: Source) -> Packing | None:
    slices, size = -(-source.rows // _SLICE_ROWS), source.arrays.values.element_size()
    step_bytes = min(4 * size, 16)  # for each row
    capacity = source.budget // (slices * _SLICE_ROWS * step_bytes) - 1
    if capacity * step_bytes < longest_row(source) * 2 * size:
        return None
    table, steps, phase_rows, window = _packed(source, capacity)
    if table.numel() == 0:
        return None
    counts = table[:, _ORDER_WORDS:]
    least, most = torch.stack([counts.min(), counts.sum(1).max()]).tolist()
    steps = steps[:, : most + 1]
    if least < 0 or table.nbytes + steps.nbytes > source.budget:
        return None
    tensors = {"table": table, "steps": steps.clone(memory_format=torch.contiguous_format)}
    return Packing(tensors, {"phase_rows": phase_rows, "window": window, "capacity": most})


def unpack(packing: Packing, shape: tuple[int, int], dtype: torch.dtype) -> CsrArrays:
    table, steps = packing.tensors["table"], packing.tensors["steps"]
    by_entry = (*steps.shape[:2], _SLICE_ROWS, -1, 2)  # slice, step, lane, entry, then row or value
    values = steps.view(dtype).view(by_entry)[..., 1]
    words = steps.view({2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize])
    b_rows = words.view(by_entry)[..., 0].int()  # a gap is -1
    ends = table[:, _ORDER_WORDS:].cumsum(1)
    every_step = torch.arange(steps.shape[1], device=steps.device).repeat(len(steps), 1)
    phases = torch.searchsorted(ends, every_step, right=True)
    is_entry = (phases < ends.shape[1])[..., None, None] & (b_rows >= 0)
    part, step, lane, _ = is_entry.nonzero(as_tuple=True)
    row = part * _SLICE_ROWS + table.view(torch.uint8)[part, lane]
    col = phases[part, step] * packing.numbers["phase_rows"] + b_rows[is_entry]
    return compress(row, col, values[is_entry], shape[0])


def write_values(source: Source, packing: Packing) -> None:
    packing.tensors["steps"].copy_(_packed(source, packing.numbers["capacity"])[1])
