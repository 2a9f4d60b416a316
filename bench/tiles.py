"""Times tile_mm, its scan included, or gemm beside the dense products and PyTorch's BSR product."""

import argparse
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import torch_spmm  # noqa: F401
from torch_spmm import _timing
from torch_spmm._timing import device_name

from . import cublas

PRECISIONS = {
    "float32": torch.float32,
    "tf32": torch.float32,
    "bfloat16": torch.bfloat16,
    "float16": torch.float16,
}
Call = Callable[[], Tensor]
MakeCall = Callable[[Tensor, Tensor], Call]


@dataclass
class Result:
    shape: tuple[int, int, int]
    precision: str
    layout: str
    tile: int
    sparsity: float
    ours: dict[str, float] = field(default_factory=dict)  # microseconds, by kernel
    peers: dict[str, float | str] = field(default_factory=dict)  # a time, or why there is none

    def best_dense(self) -> float:
        times = (time for name, time in self.peers.items() if name != "BSR")
        return min(time for time in times if isinstance(time, float))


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


def make_operands(case: Result, device: str) -> list[tuple[Tensor, Tensor]]:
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


def measure(case: Result, kernels: Sequence[str], device: str, *, bsr: bool) -> None:
    """A wrong result of ours raises. A peer that fails is recorded, and left out."""
    operands = make_operands(case, device)
    check = checker(*operands[0], case.precision)

    def time(make: MakeCall) -> float:
        calls = [make(*pair) for pair in operands]
        check(calls[0]())
        if device == "cpu":
            return _timing.wall_time(calls, cuda=False)
        return _timing.graph_time(calls, replays=9)

    with precision_setting(case.precision):
        for kernel in kernels:
            case.ours[kernel] = time(partial(_our_call, kernel, case.tile))
        peers = dict(dense_peers(case.precision, device == "cuda"))
        for name, make in (
            peers | ({"BSR": partial(_bsr_product, tile=case.tile)} if bsr else {})
        ).items():
            try:
                case.peers[name] = time(make)
            except cublas.NoSuchAlgorithm:
                continue
            except (RuntimeError, ArithmeticError) as error:
                case.peers[name] = str(error).splitlines()[0]
    if device == "cuda":
        torch.cuda.empty_cache()


def _row(case: Result) -> str:
    dense, bsr = case.best_dense(), case.peers.get("BSR")
    parts = [f"{name} {time:.1f} us {dense / time:.2f}x" for name, time in case.ours.items()]
    parts += [f"best dense {dense:.1f} us"] + (
        [f"BSR {bsr:.1f} us"] if isinstance(bsr, float) else []
    )
    shape = "x".join(map(str, case.shape))
    return f"{shape} {case.layout} {case.precision}, {case.sparsity:.0%} zero: {', '.join(parts)}"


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
    device = "cuda" if torch.cuda.is_available() else "cpu"

    print(f"{device_name(device)}, PyTorch {torch.__version__}, tiles of {options.tile}")
    results = []
    for shape, precision, layout, sparsity in itertools.product(
        options.shape, options.precision, options.layout, options.sparsity
    ):
        case = Result(shape, precision, layout, options.tile, sparsity)
        measure(case, options.kernel, device, bsr=sparsity > 0 and not options.no_bsr)
        print(_row(case), flush=True)
        results.append(asdict(case))
        if options.json:
            document = {"device": device_name(device), "results": results}
            options.json.write_text(json.dumps(document, indent=1) + "\n")


if __name__ == "__main__":
    main()
