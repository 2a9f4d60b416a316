"""Checks and times one case, for us and for each peer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

import torch

import torch_spmm
from torch_spmm import _timing
from torch_spmm._compare.peers import (
    PEERS,
    Entrant,
    Operands,
    best_of,
    peers_of,
    product_bytes,
    rotated,
)
from torch_spmm._compare.reference import Reference

from . import matrices
from .cases import Case

MOST_DENSE = 1 << 25


@dataclass
class Result:
    suite: str
    matrix: str
    shape: tuple[int, int]
    nnz: int
    width: int
    column_major: bool
    dtype: str
    kernel: str
    microseconds: float
    gflops: float
    gigabytes_per_second: float  # counting each operand and the result once
    prepare_microseconds: float | None = None
    peers: dict[str, float] = field(default_factory=dict)  # microseconds, of each one's best
    variants: dict[str, float | str] = field(default_factory=dict)  # a time, or why there is none

    def ratio(self, peer: str) -> float | None:
        return self.peers[peer] / self.microseconds if peer in self.peers else None


_pattern = lru_cache(maxsize=1)(matrices.get)


def make_operands(case: Case, dtype: torch.dtype, device: str) -> Operands:
    """Equal copies of random operands, as many as the timer should rotate through."""
    pattern = _pattern(case.source, device)
    random = torch.Generator(device).manual_seed(1)
    values = torch.randn(pattern.nnz, generator=random, device=device).to(dtype)
    b = torch.randn(pattern.columns, case.width, generator=random, device=device).to(dtype)
    if case.column_major:
        b = b.t().contiguous().t()
    return rotated(pattern.with_values(values), b)


def measure(
    case: Case,
    dtype: torch.dtype,
    device: str,
    *,
    kernel: str | None = None,
    eager: bool = False,
    prepared: bool = False,
    peers: Sequence[str] = PEERS,
) -> Result:
    """A wrong result of ours raises. A peer that fails is recorded, and left out."""
    operands = make_operands(case, dtype, device)
    a, b = operands[0]
    reference = Reference(a, b)
    timer = _timing.timer_for(device, eager=eager)

    options = {"kernel": kernel} if kernel else {}
    ours = [partial(torch.ops.spmm.csr_mm, *pair, **options) for pair in operands]
    snapshots = [torch_spmm.prepare(a, n=case.width) for a, _ in operands] if prepared else []
    if prepared:
        ours = [partial(matrix, b) for matrix, (_, b) in zip(snapshots, operands, strict=True)]
    time = Entrant("ours", lambda: ours, reference.check).run(timer).median
    result = Result(
        suite=case.suite,
        matrix=case.matrix,
        shape=(a.shape[0], a.shape[1]),
        nnz=a._nnz(),
        width=case.width,
        column_major=case.column_major,
        dtype=str(dtype).removeprefix("torch."),
        kernel=kernel or torch_spmm.explain(snapshots[0] if prepared else a, b).kernel,
        microseconds=time,
        gflops=2 * a._nnz() * case.width / time / 1e3,
        gigabytes_per_second=product_bytes(a, b) / time / 1e3,
    )

    if prepared:
        result.prepare_microseconds = _timing.wall_time(
            [partial(torch_spmm.prepare, a)], cuda=b.is_cuda, rounds=3
        )

    entrants = peers_of(operands, reference.check_roughly, MOST_DENSE if b.is_cuda else 0)
    outcomes = [(peer, peer.attempt(timer)) for peer in entrants if peer.name in peers]
    for peer, outcome in outcomes:
        figure = outcome if isinstance(outcome, str) else outcome.median
        result.variants[peer.variant or peer.name] = figure
    for name, (_, best) in best_of(outcomes).items():
        if not isinstance(best, str):
            result.peers[name] = best.median
    if b.is_cuda:
        torch.cuda.empty_cache()  # the memory of captured graphs is not reused until then
    return result
