"""The dense and tile-sparse products."""

import torch
from torch import Tensor

from .common import matrix_product


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None, **options: object) -> Tensor:
    return matrix_product("spmm::gemm", a, b, c)


def _gemm_into(c: Tensor, a: Tensor, b: Tensor, *options: object) -> None:
    matrix_product("spmm::gemm_", a, b, c)


def _tile_mask(a: Tensor, tile: int = 32) -> Tensor:
    torch._check(
        a.dim() == 2 and tile in (16, 32, 64),
        lambda: (
            f"spmm::tile_mask: expected a matrix and a tile of 16, 32 or 64, "
            f"but got shape {list(a.shape)} and {tile}"
        ),
    )
    return a.new_empty([(size + tile - 1) // tile for size in a.shape], dtype=torch.bool)


def _tile_mm(
    w: Tensor, a: Tensor, tile: object = None, mask: Tensor | None = None, *options: object
) -> Tensor:
    return matrix_product("spmm::tile_mm", w, a, mask)


def _tile_linear(x: Tensor, weight: Tensor, bias: Tensor | None, *options: object) -> Tensor:
    matrix_product("TileSparseLinear", x.new_empty(1, x.shape[-1]), weight.t(), bias)
    return x.new_empty(*x.shape[:-1], weight.shape[0])


torch.library.register_fake("spmm::gemm", _gemm)
torch.library.register_fake("spmm::_gemm_into", _gemm_into)
torch.library.register_fake("spmm::tile_mask", _tile_mask)
torch.library.register_fake("spmm::tile_mm", _tile_mm)
torch.library.register_fake("spmm::_tile_linear", _tile_linear)
