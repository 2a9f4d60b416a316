"""For each op: its operands, the useful work, and who races."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

import torch_spmm
from torch_spmm import _timing
from torch_spmm._compare.peers import (
    Call,
    Entrant,
    Operands,
    on_each,
    peers_of,
    product_bytes,
    rotated,
)
from torch_spmm._compare.reference import Reference

from .. import spgemm, tiles
from ..cases import Case
from ..measure import MOST_DENSE, make_operands
from .sweeps import Point

OURS = "torch_spmm"


@dataclass
class Workload:
    flops: float  # two for each product of two entries that are not zero
    bytes: float  # of the operands that are needed and of the result, once each
    ours: Entrant  # the automatic choice, whose kernel is its variant
    peers: Sequence[Entrant]
    forced: Sequence[Entrant] = ()
    timer: _timing.Timer | None = None  # if not the usual one


def _dtype(point: Point) -> torch.dtype:
    return torch.float32 if point.dtype == "tf32" else getattr(torch, point.dtype)


def _calls(
    op: Callable[..., Tensor], operands: Operands, **options: object
) -> Callable[[], list[Call]]:
    return on_each(lambda x, y: partial(op, x, y, **options), operands)


def _forced(
    point: Point, op: Callable[..., Tensor], operands: Operands, check: Callable[[Tensor], None]
) -> list[Entrant]:
    return [Entrant(name, _calls(op, operands, kernel=name), check) for name in point.kernels]


def _csr_operands(point: Point, device: str) -> Operands:
    per_row = max(1, round(point.size * (1 - point.sparsity)))
    source = point.matrix or f"uniform{point.size}x{per_row}"
    return make_operands(Case("", source, point.width), _dtype(point), device)


def _csr_mm(point: Point, device: str) -> Workload:
    operands = _csr_operands(point, device)
    (a, b), op = operands[0], torch.ops.spmm.csr_mm
    reference = Reference(a, b)
    ours = Entrant(OURS, _calls(op, operands), reference.check, torch_spmm.explain(a, b).kernel)
    if point.op == "prepared":
        prepare = partial(torch_spmm.prepare, n=point.width)
        calls = on_each(lambda a, b: partial(prepare(a), b), operands)
        ours = Entrant(OURS, calls, reference.check, torch_spmm.explain(prepare(a), b).kernel)
    peers = list(peers_of(operands, reference.check_roughly, MOST_DENSE))
    forced = _forced(point, op, operands, reference.check)
    return Workload(2 * a._nnz() * point.width, product_bytes(a, b), ours, peers, forced)


def _spgemm(point: Point, device: str) -> Workload | None:
    a = _csr_operands(point, device)[0][0]
    if a.shape[0] != a.shape[1]:
        return None
    call = partial(torch.ops.spmm.spgemm, a, a)
    ours = Entrant(OURS, lambda: [call], lambda c: spgemm.check_square(c, a), "spgemm")
    # The peers' results are unsorted or not tensors, and are taken on trust.
    peer = Entrant("torch" if a.is_cuda else "scipy", lambda: [spgemm.peer_call(a)], lambda _: None)
    size = spgemm.csr_bytes(a) + spgemm.csr_bytes(call())
    timer = partial(_timing.call_samples, cuda=a.is_cuda)
    return Workload(2 * spgemm.products_in_square(a), size, ours, [peer], timer=timer)


def _linear(point: Point, device: str) -> Workload:
    a, b = _csr_operands(point, device)[0]
    x, reference = b.t().contiguous(), Reference(a, b)
    path = torch_spmm.explain(torch_spmm.nn.SparseLinear(a), x).kernel
    check = reference.check_roughly if path == "dense" else reference.check
    layers = on_each(
        lambda a, x: partial(torch_spmm.nn.SparseLinear(a), x),
        [(each, x) for each, _ in rotated(a, b)],
    )
    weights = [
        (x, a.to_dense()) for _ in range(_timing.copies_needed(a.numel() * a.element_size()))
    ]
    dense = Entrant(
        "dense",
        _calls(torch.nn.functional.linear, weights),
        lambda y: reference.check_roughly(y.t()),
    )
    ours = Entrant(OURS, layers, lambda y: check(y.t()), path)
    return Workload(2 * a._nnz() * point.width, product_bytes(a, b), ours, [dense])


def _dense_stored(point: Point, device: str) -> Workload:
    """tile_mm and gemm are [width, size] times [size, size], with zero tiles on the right; spike_mm
    has its zeros on the left."""
    size, dtype, is_spikes = point.size, _dtype(point), point.op == "spike_mm"

    def pair() -> tuple[Tensor, Tensor]:
        left = torch.randn(point.width, size, device=device)
        if is_spikes:
            left = torch.rand_like(left) >= point.sparsity
        right = tiles.tile_sparse(size, size, 32, 0 if is_spikes else point.sparsity, device)
        return left.to(dtype), right.to(dtype)

    full = (2 * point.width + size) * size * dtype.itemsize
    operands = [pair() for _ in range(_timing.copies_needed(full))]
    (left, right), op = operands[0], getattr(torch.ops.spmm, point.op)
    check = tiles.checker(left, right, point.dtype)
    peers = [
        Entrant("dense", on_each(make, operands), check, name)
        for name, make in tiles.dense_peers(
            point.dtype, device == "cuda" and dtype != torch.float64
        )
    ]
    unread = int((~left.any(0)).sum()) * size * dtype.itemsize if is_spikes else 0
    flops = 2 * point.width * size * size * (1 if point.op == "gemm" else 1 - point.sparsity)
    ours = Entrant(OURS, _calls(op, operands), check, point.op)
    return Workload(flops, full - unread, ours, peers, _forced(point, op, operands, check))


def build(point: Point, device: str) -> Workload | None:
    """None where the op does not apply to the matrix."""
    torch.manual_seed(0)
    builders = {"csr_mm": _csr_mm, "prepared": _csr_mm, "spgemm": _spgemm, "linear": _linear}
    return builders.get(point.op, _dense_stored)(point, device)
