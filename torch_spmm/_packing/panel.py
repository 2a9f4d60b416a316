"""Length-sorted slices of rows for the panel kernel; see csrc/kernels/csr/panel_layout.cuh."""

import torch
from torch import Tensor

from .._layouts import CsrArrays

_SLICE_ROWS = 32


def pack(
    a: CsrArrays, columns: int, longest: int, budget: int
) -> tuple[Tensor, Tensor, int, int] | None:
    """The table, the steps, the rows of b in a phase, and the phases in a window."""
    slices = -(-(len(a.crow) - 1) // _SLICE_ROWS)
    step_bytes = min(4 * a.values.element_size(), 16)  # for each row
    capacity = budget // (slices * _SLICE_ROWS * step_bytes) - 1
    if capacity * step_bytes < longest * 2 * a.values.element_size():
        return None
    table, steps, *ring = torch.ops.spmm._pack_panel(*a, columns, capacity)
    if table.numel() == 0:
        return None
    counts = table[:, _SLICE_ROWS // 4 :]
    least, most = torch.stack([counts.min(), counts.sum(1).max()]).tolist()
    steps = steps[:, : most + 1]
    fits = least >= 0 and table.nbytes + steps.nbytes <= budget
    return (table, steps.clone(memory_format=torch.contiguous_format), *ring) if fits else None


def write_values(a: CsrArrays, columns: int, steps: Tensor) -> None:
    steps.copy_(torch.ops.spmm._pack_panel(*a, columns, steps.shape[1] - 1)[1])
