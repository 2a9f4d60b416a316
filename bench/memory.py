"""Measures of memory, in bytes."""

import copy
import gc
from collections.abc import Callable
from functools import partial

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


def _allocated(make: Callable[[], object]) -> int:
    """What the GPU's allocator holds for what is made."""
    gc.collect()  # so that no earlier garbage is freed between the two readings
    before = torch.cuda.memory_allocated()
    made = make()
    gc.collect()
    size = torch.cuda.memory_allocated() - before
    del made
    return size


def _figures(size: int, dense: int) -> Figures:
    return {"held_bytes": size, "held_over_dense": round(size / dense, 3)}


def held(make: Callable[[], torch.nn.Module], x: Tensor, weight: Tensor) -> Figures:
    """Of a new layer or prepared matrix, once it has multiplied x.

    The CPU's allocator keeps no count, so there are no figures for it.
    """

    def used() -> torch.nn.Module:
        module = make()
        module(x)
        return module

    dense = weight.shape.numel() * weight.element_size()
    return _figures(_allocated(used), dense) if x.is_cuda else {}


def of_model(converted: torch.nn.Module, original: torch.nn.Module) -> Figures:
    """The same, of a copy of each."""
    if not next(original.parameters()).is_cuda:
        return {}
    return _figures(*(_allocated(partial(copy.deepcopy, each)) for each in (converted, original)))
