"""The 32 x 32 blocks that hold an entry: the block plan, and their values."""

import torch
from torch import Tensor

from ..source import Source
from .block_plan import BLOCK, indices, is_small, is_sound, live_blocks, numbers

__all__ = ["is_sound", "numbers", "pack", "survey"]


def survey(source: Source) -> dict[str, int] | None:
    suits = source.options.is_weight and source.dtype != torch.float64 and is_small(source)
    return {"blocks": int(live_blocks(source).sum())} if suits else None


def pack(source: Source) -> dict[str, Tensor]:
    live = live_blocks(source)
    tensors, block = indices(live), live.flatten().cumsum(0).view(live.shape) - 1
    values = source.zeros(len(tensors["steps"]), BLOCK, BLOCK)
    for first, _, row, col, own in source.slabs():
        values[block[(first + row) // BLOCK, col // BLOCK], row % BLOCK, col % BLOCK] = own
    return tensors | {"values": values.flatten()}
