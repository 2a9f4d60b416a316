"""Multiplies one matrix, checks the result, and compares the time with torch.sparse.mm."""

import argparse
from collections.abc import Sequence

import torch

import torch_spmm

from .cases import Case
from .measure import make_operands, measure
from .report import device_name


def _show(case: Case, device: str) -> None:
    a, b = make_operands(case, torch.float32, device)[0]
    print(f"a: {case.matrix}, {a.shape[0]} x {a.shape[1]} with {a._nnz()} entries (random values)")
    print(f"b: {b.shape[0]} x {b.shape[1]}, float32, on {device_name(device)}")
    print(f"kernel {torch_spmm.explain(a, b)}")
    result = measure(case, torch.float32, device, peers=("torch", "cusparse"))
    print("The result matches float64.\n")
    print(f"{'torch_spmm':<18}{result.microseconds:>10.1f} us")
    for peer, label in (("torch", "torch.sparse.mm"), ("cusparse", "cuSPARSE's best")):
        if ratio := result.ratio(peer):
            print(f"{label:<18}{result.peers[peer]:>10.1f} us, {ratio:.2f}x our time")
        elif peer in result.variants:
            print(f"{label:<18}failed: {result.variants[peer]}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.demo", description=__doc__)
    parser.add_argument("file", nargs="?", default="rmat16", help="a .npz, .mtx or .mtx.gz file")
    case = Case("demo", parser.parse_args(arguments).file, width=64)
    try:
        _show(case, "cuda" if torch.cuda.is_available() else "cpu")
    except ValueError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
