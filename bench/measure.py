"""Checks and times one case, for us and for each peer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

import torch
from torch import Tensor

import torch_spmm
from torch_spmm import _timing

from . import cusparse, matrices
from .cases import Case
from .reference import Reference

Operands = list[tuple[Tensor, Tensor]]
Calls = Sequence[Callable[[], Tensor]]
MakeCall = Callable[[Tensor, Tensor], Callable[[], Tensor]]

PEERS = ("torch", "cusparse", "dense")
_MAX_DENSE_ELEMENTS = 1 << 25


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


def _bytes(a: Tensor, b: Tensor) -> int:
    elements = a._nnz() + b.numel() + a.shape[0] * b.shape[1]
    return 4 * (a.shape[0] + 1 + a._nnz()) + b.element_size() * elements


def make_operands(case: Case, dtype: torch.dtype, device: str) -> Operands:
    """Equal copies of random operands, as many as the timer should rotate through."""
    pattern = _pattern(case.source, device)
    random = torch.Generator(device).manual_seed(1)
    values = torch.randn(pattern.nnz, generator=random, device=device).to(dtype)
    b = torch.randn(pattern.columns, case.width, generator=random, device=device).to(dtype)
    if case.column_major:
        b = b.t().contiguous().t()
    count = _timing.copies_needed(_bytes(pattern.with_values(values), b))
    return [(pattern.with_values(values.clone()), b.clone()) for _ in range(count)]


def _dense_product(a: Tensor, b: Tensor) -> Callable[[], Tensor]:
    rows = torch.repeat_interleave(a.crow_indices().diff())
    dense = b.new_zeros(a.shape).index_put_((rows, a.col_indices()), a.values(), accumulate=True)
    return partial(torch.mm, dense, b)


def _peer_variants(a: Tensor, b: Tensor) -> Iterator[tuple[str, str, MakeCall]]:
    """The peer, the variant's name, and what makes a call from a pair of operands."""
    yield "torch", "torch", lambda a, b: partial(torch.sparse.mm, a, b)
    if not b.is_cuda:
        return
    for algorithm, by_columns in cusparse.variants(b):
        name = algorithm + (", column-major result" if by_columns else "")
        make = partial(cusparse.Product, algorithm=algorithm, column_major_result=by_columns)
        yield "cusparse", name, make
    if a.shape.numel() <= _MAX_DENSE_ELEMENTS:
        yield "dense", "dense", _dense_product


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
    timer: Callable[[Calls], float] = _timing.graph_time
    if eager or not b.is_cuda:
        timer = partial(_timing.wall_time, cuda=b.is_cuda)

    options = {"kernel": kernel} if kernel else {}
    ours = [partial(torch.ops.spmm.csr_mm, *pair, **options) for pair in operands]
    snapshots = [torch_spmm.prepare(a, n=case.width) for a, _ in operands] if prepared else []
    if prepared:
        ours = [partial(matrix, b) for matrix, (_, b) in zip(snapshots, operands, strict=True)]
    reference.check(ours[0]())
    time = timer(ours)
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
        gigabytes_per_second=_bytes(a, b) / time / 1e3,
    )

    if prepared:
        result.prepare_microseconds = _timing.wall_time(
            [partial(torch_spmm.prepare, a)], cuda=b.is_cuda, rounds=3
        )

    for peer, name, make in _peer_variants(a, b):
        if peer not in peers:
            continue
        try:
            calls = [make(*pair) for pair in operands]
            reference.check_roughly(calls[0]())
            time = timer(calls)
        except (RuntimeError, ArithmeticError) as error:
            result.variants[name] = str(error).splitlines()[0]
            continue
        result.variants[name] = time
        result.peers[peer] = min(time, result.peers.get(peer, time))
    if b.is_cuda:
        torch.cuda.empty_cache()  # the memory of captured graphs is not reused until then
    return result
