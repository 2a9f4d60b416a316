"""Times tile_mm, its scan included, or gemm beside the dense products and PyTorch's BSR product."""

import argparse
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

import torch_spmm  # noqa: F401
from torch_spmm import _timing
from torch_spmm._compare.peers import Call, MakeCall

from . import cublas
from .report import Table

PRECISIONS = {
    "float32": torch.float32,
    "tf32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
}


class Case(NamedTuple):
    shape: tuple[int, int, int]
    precision: str
    layout: str
    tile: int
    sparsity: float


@contextmanager
def precision_setting(precision: str) -> Iterator[None]:
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


def tile_sparse(rows: int, columns: int, tile: int, sparsity: float, device: str) -> Tensor:
    """Random values, in which that share of the tiles, drawn at random, is zero."""
    down, across = -(-rows // tile), -(-columns // tile)
    live = torch.randperm(down * across, device=device) >= round(sparsity * down * across)
    kept = live.view(down, across).repeat_interleave(tile, 0).repeat_interleave(tile, 1)
    return torch.randn(rows, columns, device=device) * kept[:rows, :columns]


def make_operands(case: Case, device: str) -> list[tuple[Tensor, Tensor]]:
    """As many pairs as the timer should rotate through, each with its own zero tiles."""
    (m, k, n), dtype = case.shape, PRECISIONS[case.precision]
    torch.manual_seed(1)

    def pair() -> tuple[Tensor, Tensor]:
        drawn = (
            torch.randn(m, k, device=device),
            tile_sparse(k, n, case.tile, case.sparsity, device),
        )
        w, a = (
            (each.t().contiguous().t() if way == "t" else each).to(dtype)
            for each, way in zip(drawn, case.layout, strict=True)
        )
        return w, a

    return [pair() for _ in range(_timing.copies_needed((m * k + k * n + m * n) * dtype.itemsize))]


def checker(w: Tensor, a: Tensor, precision: str) -> Callable[[Tensor], None]:
    """Every element against float64, within a bound that scales with |w| |a|."""
    exact = w.double() @ a.double()
    per_product = 2**-10 if precision == "tf32" else 2**-23 * (4 + w.shape[1] ** 0.5)
    bound = (w.double().abs() @ a.double().abs()).mul_(per_product)
    bound.add_(exact.abs().add_(torch.finfo(w.dtype).tiny), alpha=torch.finfo(w.dtype).eps)

    def check(result: Tensor) -> None:
        if wrong := int((~((result - exact).abs_() <= bound)).sum()):
            raise ArithmeticError(f"{wrong} of {result.numel()} elements differ from float64's")

    return check


def _bsr_product(w: Tensor, a: Tensor, tile: int) -> Call:
    """The conversion is not charged."""
    blocks = a.t().contiguous().to_sparse_bsr((tile, tile))
    return lambda: (blocks @ w.t()).t()


def dense_peers(precision: str, on_gpu: bool) -> Iterator[tuple[str, MakeCall]]:
    yield "torch.mm", lambda w, a: partial(torch.mm, w, a)
    if on_gpu and precision == "float32":
        yield "SGEMM", cublas.Sgemm
    for rank in range(cublas.MOST_ALGORITHMS if on_gpu else 0):
        yield f"cuBLASLt {rank}", partial(cublas.Lt, tf32=precision == "tf32", rank=rank)


def _our_call(kernel: str, tile: int, w: Tensor, a: Tensor) -> Call:
    if kernel == "gemm":
        return partial(torch.ops.spmm.gemm, w, a)
    return partial(torch.ops.spmm.tile_mm, w, a, tile=tile, kernel=kernel)


def _measure(table: Table, case: Case, kernels: Sequence[str], *, bsr: bool) -> None:
    """A wrong result of ours raises. A peer that fails is recorded, and left out."""
    operands = make_operands(case, table.device)
    check = checker(*operands[0], case.precision)

    def time(make: MakeCall) -> float:
        calls = [make(*pair) for pair in operands]
        check(calls[0]())
        return round(table.time(calls), 2)

    ours = {kernel: time(partial(_our_call, kernel, case.tile)) for kernel in kernels}
    peers = dict(dense_peers(case.precision, table.device == "cuda"))
    times, failures = {}, {}
    for name, make in (peers | {"BSR": partial(_bsr_product, tile=case.tile)}).items():
        try:
            if bsr or name in peers:
                times[name] = time(make)
        except cublas.NoSuchAlgorithm:
            continue
        except (RuntimeError, ArithmeticError) as error:
            failures[name] = str(error).splitlines()[0]
    dense = min(each for name, each in times.items() if name in peers)
    labels = case._asdict() | {"shape": "x".join(map(str, case.shape))}
    for kernel, microseconds in ours.items():
        figures = table.beside(microseconds, dense=dense)
        details = {"peers": times | failures}
        table.add(details, **labels, kernel=kernel, **figures, bsr=times.get("BSR"))


def _shape(text: str) -> tuple[int, int, int]:
    sizes = [int(each) for each in text.split("x")]
    m, k, n = sizes * 3 if len(sizes) == 1 else sizes
    if min(sizes) < 1:
        raise ValueError(text)
    return m, k, n


def _share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ValueError(text)
    return float(text)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.tiles", description=__doc__)
    add = parser.add_argument
    add("--shape", nargs="+", type=_shape, default=[(4096,) * 3], help="MxKxN, or one size for all")
    add("--tile", type=int, choices=(16, 32, 64), default=32)
    add("--sparsity", nargs="+", type=_share, default=[0.9], help="the share of zero tiles")
    add("--precision", nargs="+", choices=PRECISIONS, default=["tf32", "bfloat16", "float32"])
    add("--layout", nargs="+", choices=("nn", "nt", "tn", "tt"), default=["nn"],
        help="t marks a transposed operand; x @ W.T is nt")  # fmt: skip
    add("--kernel", nargs="+", choices=("pipelined", "basic", "cp_async", "fma", "gemm"),
        default=["pipelined", "basic"])  # fmt: skip
    add("--no-bsr", action="store_true", help="leave out PyTorch's BSR product, which compiles")
    add("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args(arguments)
    table = Table(options.json)
    for shape, precision, layout, sparsity in itertools.product(
        options.shape, options.precision, options.layout, options.sparsity
    ):
        case = Case(shape, precision, layout, options.tile, sparsity)
        with precision_setting(precision):
            _measure(table, case, options.kernel, bsr=sparsity > 0 and not options.no_bsr)


if __name__ == "__main__":
    main()
