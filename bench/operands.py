"""The random operands that several families share."""

from functools import lru_cache

import torch
from torch import Tensor

from . import matrices
from .precision import PRECISIONS
from .registry import Point

_pattern = lru_cache(maxsize=1)(matrices.get)


def csr_and_dense(point: Point, device: str) -> tuple[Tensor, Tensor]:
    """The point's matrix, or else equal rows of random columns; and `width` dense columns."""
    per_row = max(1, round(point.size * (1 - point.sparsity)))
    pattern = _pattern(point.values.get("matrix") or f"uniform{point.size}x{per_row}", device)
    random, dtype = torch.Generator(device).manual_seed(1), PRECISIONS[point.dtype]
    values = torch.randn(pattern.nnz, generator=random, device=device)
    b = torch.randn(pattern.columns, point.values.get("width", 0), generator=random, device=device)
    return pattern.with_values(values.to(dtype)), b.to(dtype)


def tile_sparse(rows: int, columns: int, tile: int, sparsity: float, device: str) -> Tensor:
    """Random values, in which that share of the tiles, drawn at random, is zero."""
    down, across = -(-rows // tile), -(-columns // tile)
    live = torch.randperm(down * across, device=device) >= round(sparsity * down * across)
    kept = live.view(down, across).repeat_interleave(tile, 0).repeat_interleave(tile, 1)
    return torch.randn(rows, columns, device=device) * kept[:rows, :columns]


def pruned(size: int, sparsity: float, pattern: str, device: str) -> Tensor:
    """A dense square whose zeros are "random", in "blocks" of 32 x 32, or "2:4"."""
    if pattern == "blocks":
        return tile_sparse(size, size, 32, sparsity, device)
    chance = torch.rand(size, size, device=device)
    if pattern == "2:4":
        if size % 4 or sparsity < 0.5:
            raise ValueError("the 2:4 pattern needs a size that 4 divides, and at most half kept")
        chance = chance.view(size, -1, 4).argsort(2).view(size, size) / 4
    return torch.randn(size, size, device=device) * (chance < 1 - sparsity)
