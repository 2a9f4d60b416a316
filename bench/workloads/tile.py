"""tile_mm, its scan included, and gemm, beside the dense products and PyTorch's BSR product.

Both multiply [width, size] by [size, columns], and the zero tiles are on the right.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from torch_spmm import _timing
from torch_spmm._compare.peers import Call, Entrant, Operands, on_each

from .. import dense
from .. import registry as keys
from ..operands import tile_sparse
from ..precision import PRECISIONS, sums_in_float32
from ..registry import OURS, Point, Workload, register

USUAL_TILE = 32
SEED = keys.Key("seed", 0, lambda x: type(x) is int, "an integer")
KEYS = (keys.SIZE, keys.SPARSITY, keys.WIDTH, keys.DTYPE, keys.EAGER, keys.COLUMNS,
        keys.choice("layout", "nn", ("nn", "nt", "tn", "tt")), SEED)  # fmt: skip


def dense_stored(
    point: Point, pair: Callable[[], tuple[Tensor, Tensor]], kept: float, **options: object
) -> tuple[Workload, Operands]:
    """The race of an op whose operands are both stored dense. Each copy is a new draw of `pair`."""
    m, k, n = point.width, point.size, point.values.get("columns") or point.size
    dtype, op = PRECISIONS[point.dtype], getattr(torch.ops.spmm, point.op)
    size = (m * k + k * n + m * n) * dtype.itemsize
    drawn = (pair() for _ in range(_timing.copies_needed(size)))
    operands = [(left.to(dtype), right.to(dtype)) for left, right in drawn]
    check_strictly = dense.checker(*operands[0], point.dtype)
    check_cublas = dense.checker(*operands[0], point.dtype, by_cublas=True)

    def entrant(name: str, variant: str = "", **kernel: str) -> Entrant:
        def check(result: Tensor) -> None:
            check_cublas(result)
            with sums_in_float32():
                check_strictly(op(*operands[0], **options, **kernel))

        calls = on_each(lambda left, right: partial(op, left, right, **options, **kernel), operands)
        return Entrant(name, calls, check, variant)

    peers = dense.product_peers(operands, point.dtype, check_cublas)
    forced = [entrant(name, kernel=name) for name in point.values.get("kernels", ())]
    return Workload(2 * m * k * n * kept, size, entrant(OURS, point.op), peers, forced), operands


def _pair(point: Point, tile: int, device: str) -> tuple[Tensor, Tensor]:
    drawn = (
        torch.randn(point.width, point.size, device=device),
        tile_sparse(point.size, point.columns or point.size, tile, point.sparsity, device),
    )
    w, a = (
        each.t().contiguous().t() if way == "t" else each
        for each, way in zip(drawn, point.layout, strict=True)
    )
    return w, a


def _bsr_product(w: Tensor, a: Tensor, tile: int) -> Call:
    """The conversion is not charged."""
    blocks = a.t().contiguous().to_sparse_bsr((tile, tile))
    return lambda: (blocks @ w.t()).t()


# PyTorch's BSR product compiles a kernel first, which takes seconds.
@register("tile_mm", *KEYS, keys.KERNELS, keys.choice("tile", 0, (16, 32, 64)),
          keys.peers("dense", on_request=["bsr"]))  # fmt: skip
def tile_mm(point: Point, device: str) -> Workload:
    torch.manual_seed(point.seed)
    tile, options = point.tile or USUAL_TILE, {"tile": point.tile} if point.tile else {}
    pair = partial(_pair, point, tile, device)
    work, operands = dense_stored(point, pair, 1 - point.sparsity, **options)
    bsr = Entrant("bsr", on_each(partial(_bsr_product, tile=tile), operands), work.ours.check)
    work.peers = [*work.peers, bsr]
    return work


@register("gemm", *KEYS)
def gemm(point: Point, device: str) -> Workload:
    torch.manual_seed(point.seed)
    return dense_stored(point, partial(_pair, point, USUAL_TILE, device), 1)[0]
