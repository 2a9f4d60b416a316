"""Measures of memory, in bytes."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

from .records import Figures


def csr_bytes(a: Tensor) -> int:
    return sum(each.nbytes for each in (a.crow_indices(), a.col_indices(), a.values()))


def peak(call: Callable[[], object]) -> int:
    """The most that the GPU's allocator holds for a call, its result included."""
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    call()
    return torch.cuda.max_memory_allocated() - before


def held(make: Callable[[], torch.nn.Module], x: Tensor, weight: Tensor) -> Figures:
    """What the allocator holds for a new layer or prepared matrix once it has multiplied x.

    The CPU's allocator keeps no count, so there are no figures for it.
    """
    if not x.is_cuda:
        return {}
    gc.collect()  # so that no earlier garbage is freed between the two readings
    before = torch.cuda.memory_allocated()
    module = make()
    module(x)
    gc.collect()
    size = torch.cuda.memory_allocated() - before
    dense = weight.shape.numel() * weight.element_size()
    return {"held_bytes": size, "held_over_dense": round(size / dense, 3)}
