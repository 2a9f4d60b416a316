"""`mm` on PyTorch's other sparse layouts, and a dense matrix times a prepared one."""

import operator
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import torch_spmm
from torch_spmm import _timing
from torch_spmm._compare.peers import Entrant, MakeCall, on_each, product_bytes
from torch_spmm._compare.reference import Reference

from .. import registry as keys
from ..operands import csr_and_dense, tile_sparse
from ..precision import PRECISIONS
from ..registry import OURS, Point, Workload, register

_KEYS = (keys.MATRIX, keys.SIZE, keys.SPARSITY, keys.WIDTH, keys.DTYPE, keys.EAGER)


def _call(function: Callable[..., Tensor]) -> MakeCall:
    return lambda a, b: partial(function, a, b)


def _rotated(a: Tensor, b: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
    return [(a.clone(), b.clone()) for _ in range(_timing.copies_needed(size))]


def _timers(b: Tensor) -> dict[str, _timing.Timer]:
    """PyTorch's products of these layouts may wait for the device, and so cannot be captured."""
    return {"torch": _timing.timer_for(b.device.type, eager=True)}


def _in_layout(point: Point, device: str, layout: torch.layout) -> Workload:
    a, b = csr_and_dense(point, device)
    reference, size = Reference(a, b), product_bytes(a, b)
    coo = a.to_sparse_coo().coalesce()
    operands = _rotated(coo.to_sparse(layout=layout), b, size)
    ours, theirs = (on_each(_call(each), operands) for each in (torch_spmm.mm, torch.sparse.mm))
    return Workload(
        2 * a._nnz() * point.width,
        size,
        Entrant(OURS, ours, reference.check, torch_spmm.explain(a, b).kernel),
        [Entrant("torch", theirs, reference.check_roughly)],
        timers=_timers(b),
    )


register("coo_mm", *_KEYS)(partial(_in_layout, layout=torch.sparse_coo))
register("csc_mm", *_KEYS)(partial(_in_layout, layout=torch.sparse_csc))


@register("times_prepared", *_KEYS)
def times_prepared(point: Point, device: str) -> Workload:
    """`x @ p` beside PyTorch's `x @ a`, for a row-major x of `width` rows."""
    a, _ = csr_and_dense(point, device)
    x = torch.randn(point.width, a.shape[0], device=device).to(a.dtype)
    transposed = a.t().to_sparse_csr()
    reference, size = Reference(transposed, x.t()), product_bytes(transposed, x.t())
    operands = _rotated(a, x, size)

    def ours(a: Tensor, x: Tensor) -> Callable[[], Tensor]:
        call = partial(operator.matmul, x, torch_spmm.prepare(a))
        call()  # transposes
        return call

    theirs = on_each(lambda a, x: partial(operator.matmul, x, a), operands)
    kernel = torch_spmm.explain(x, torch_spmm.prepare(a)).kernel
    return Workload(
        2 * a._nnz() * point.width,
        size,
        Entrant(OURS, on_each(ours, operands), lambda y: reference.check(y.t()), kernel),
        [Entrant("torch", theirs, lambda y: reference.check_roughly(y.t()))],
        timers=_timers(x),
    )


@register("bsr_mm", *_KEYS[1:], keys.count("block", 32), keys.peers("dense", on_request=["torch"]))
def bsr_mm(point: Point, device: str) -> Workload:
    dtype, size = PRECISIONS[point.dtype], point.size
    dense = tile_sparse(size, size, point.block, point.sparsity, device).to(dtype)
    a, b = dense.to_sparse_bsr((point.block,) * 2), torch.randn(size, point.width, device=device)
    b = b.to(dtype)
    reference, entries = Reference(dense.to_sparse_csr(), b), a.values().numel()
    moved = (entries + 2 * b.numel()) * b.element_size()
    operands = _rotated(a, b, moved)
    ours = on_each(_call(torch_spmm.mm), operands)
    peers = {"dense": _rotated(dense, b, moved + dense.nbytes), "torch": operands}
    return Workload(
        2 * entries * point.width,
        moved,
        Entrant(OURS, ours, reference.check, torch_spmm.explain(a, b).kernel),
        [
            Entrant(name, on_each(_call(torch.mm), each), reference.check_roughly)
            for name, each in peers.items()
        ],
        timers=_timers(b),
    )
