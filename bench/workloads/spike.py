"""spike_mm of [width, size] spikes by [size, columns] weights, beside the dense products."""

import torch
from torch import Tensor

from .. import registry as keys
from ..operands import tile_sparse
from ..registry import Point, Workload, register
from .tile import USUAL_TILE, dense_stored


@register("spike_mm", keys.SIZE, keys.SPARSITY, keys.WIDTH, keys.DTYPE, keys.KERNELS, keys.EAGER,
          keys.COLUMNS)  # fmt: skip
def spike_mm(point: Point, device: str) -> Workload:
    def pair() -> tuple[Tensor, Tensor]:
        # The baseline's spikes and weights depend on this very order of draws from the generator.
        chance = torch.rand_like(torch.randn(point.width, point.size, device=device))
        weight = tile_sparse(point.size, point.columns or point.size, USUAL_TILE, 0, device)
        return chance >= point.sparsity, weight

    work, operands = dense_stored(point, pair, 1 - point.sparsity)
    spikes, weight = operands[0]
    work.bytes -= int((~spikes.any(0)).sum()) * weight[0].nbytes  # rows that no spike reads
    return work
