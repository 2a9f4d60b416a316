"""Sparse matrix products for PyTorch: try them on your own matrix."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch

from .. import _library
from .._load import DTYPES
from . import compare, info, reading

DTYPE_NAMES = [str(dtype).removeprefix("torch.") for dtype in DTYPES]


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, but got {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="torch-spmm", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    about = "describe a matrix, and time its product beside torch.sparse.mm, cuSPARSE and dense"
    comparing = commands.add_parser("compare", help=about, description=about)
    reading.add_options(comparing)
    add = comparing.add_argument
    add("file", type=Path, help="Matrix Market, its .tar.gz, .npz, .smtx or an edge list")
    add("-n", "--width", type=_positive, default=64, help="columns of the dense operand (64)")
    add("--dtype", choices=DTYPE_NAMES, default="float32")
    add("--device", choices=("cuda", "cpu"), help="by default the GPU, if there is one")
    add("--plot", nargs="?", const="", metavar="PICTURE",
        help="draw the pattern and the times; by default into NAME.png here")  # fmt: skip

    about = "print versions, architectures and the GPU"
    add = commands.add_parser("info", help=about, description=about).add_argument
    add("--library", action="store_true", help="print only the path of the compiled library")
    return parser


def _compare(options: argparse.Namespace) -> None:
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if device == "cuda" and not torch.cuda.is_available():
        raise ValueError("--device cuda needs a GPU, and PyTorch sees none")
    if options.plot is not None:
        from . import plot  # first, so that no time is spent if matplotlib is missing

        picture = plot.checked_path(options.plot or f"{reading.stem(options.file)}.png")
        if picture.exists() and picture.samefile(options.file):
            raise ValueError(f"{picture}: the picture would replace the matrix")
    a = reading.pattern(options.file, options).to(device)
    times = compare.show(options.file.name, a, options.width, getattr(torch, options.dtype))
    if options.plot is not None:
        plot.draw(picture, options.file.name, a, options.width, times)
        print(f"\nWrote {picture}")


def main(arguments: Sequence[str] | None = None) -> None:
    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    warnings.filterwarnings("ignore", "Sparse invariant checks are implicitly disabled")
    options = _parser().parse_args(arguments)
    try:
        if options.command == "compare":
            _compare(options)
        else:
            print(_library.PATH if options.library else info.report())
    except (ValueError, OSError, RuntimeError, ImportError) as error:
        sys.exit(f"torch-spmm: {error}")
