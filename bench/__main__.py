"""Times torch.ops.spmm.csr_mm beside torch.sparse.mm, cuSPARSE and a dense product."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch

from torch_spmm._compare.peers import PEERS
from torch_spmm._timing import device_name

from . import cases, report
from .measure import Result, measure

DTYPES = ("float32", "float16", "bfloat16", "float64")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("folder", nargs="?", type=Path, help="matrices (.npz, .mtx, .smtx) for the real suite")
    add("--suite", nargs="+", choices=cases.SUITES, help="default: all that can run")
    add("--matrix", nargs="+", help="instead of suites: files, or names such as rmat16, "
        "stencil64, uniform4096x40 and drawn4096x40")  # fmt: skip
    add("--width", nargs="+", type=int, default=[32, 256], help="columns of b, for --matrix")
    add("--column-major", action="store_true", help="the layout of b, for --matrix")
    add("--dtype", nargs="+", choices=DTYPES, default=["float32"])
    add("--device", choices=("cuda", "cpu"), default="cuda" if torch.cuda.is_available() else "cpu")
    add("--kernel", help="force one of our kernels")
    add("--prepared", action="store_true", help="time torch_spmm.prepare's product instead")
    add("--peers", nargs="*", choices=PEERS, default=PEERS)
    add("--eager", action="store_true", help="wall time of eager calls, not CUDA graph replays")
    add("--json", type=Path, help="also write the results to this file")
    return parser


def _cases(options: argparse.Namespace) -> list[cases.Case]:
    if options.matrix:
        if min(options.width) < 1:
            raise ValueError(f"expected positive widths, but got {options.width}")
        return [
            cases.Case("chosen", source, width, options.column_major)
            for source in options.matrix
            for width in options.width
        ]
    suites = options.suite or [name for name in cases.SUITES if options.folder or name != "real"]
    return [case for name in suites for case in cases.suite(name, options.folder)]


def _run(options: argparse.Namespace) -> None:
    chosen = _cases(options)
    timer = "graph replay" if options.device == "cuda" and not options.eager else "wall"
    print(f"{device_name(options.device)}, PyTorch {torch.__version__}, {timer} time")
    print(report.HEADER)
    results: list[Result] = []
    for dtype in options.dtype:
        for case in chosen:
            result = measure(
                case,
                getattr(torch, dtype),
                options.device,
                kernel=options.kernel,
                eager=options.eager,
                prepared=options.prepared,
                peers=options.peers,
            )
            results.append(result)
            print(report.row(result), flush=True)
            if options.json:  # every time, so that an interrupted run keeps what it measured
                report.write_json(options.json, results, options.device, timer)
    print(*report.summary(results), sep="\n")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and PyTorch sees none")
    if options.kernel and options.prepared:
        parser.error("--kernel forces a stateless kernel, so it does not go with --prepared")
    try:
        _run(options)
    except (ValueError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
