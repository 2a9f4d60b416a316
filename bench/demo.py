"""Multiplies one matrix, checks the result, and compares the time with the peers'."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch

from torch_spmm._cli import compare, reading

from . import matrices


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.demo", description=__doc__)
    parser.add_argument("file", nargs="?", default="rmat16", help="any that torch_spmm.load reads")
    reading.add_options(parser)
    options = parser.parse_args(arguments)
    source = options.file
    device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        if Path(source).exists():
            a = reading.pattern(Path(source), options).to(device)
        else:
            pattern = matrices.get(source, device)
            a = pattern.with_values(torch.ones(pattern.nnz, device=device))
        compare.show(Path(source).name, a, 64, torch.float32)
    except (ValueError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
