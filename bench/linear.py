"""Times nn.SparseLinear beside nn.Linear, over densities and batch sizes."""

import argparse
import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import torch

import torch_spmm
from torch_spmm import _timing

from .reference import Reference
from .report import device_name


def _sweep(
    size: int, kept: float, dtype: torch.dtype, batches: Sequence[int], device: str
) -> Iterator[dict[str, object]]:
    random = partial(torch.randn, device=device, dtype=dtype)
    weight = random(size, size) * (torch.rand(size, size, device=device) < kept)
    a, bias = weight.to_sparse_csr(), random(size)
    # Each side rotates through enough copies of its own weights to leave the cache.
    sparse_copies = _timing.copies_needed(a._nnz() * (2 + dtype.itemsize))
    layers = [torch_spmm.nn.SparseLinear(a, bias) for _ in range(sparse_copies)]
    weights = [weight.clone() for _ in range(_timing.copies_needed(weight.nbytes))]
    unbiased = torch_spmm.nn.SparseLinear(layers[0].matrix)
    timer = _timing.graph_time if device == "cuda" else partial(_timing.wall_time, cuda=False)
    for batch in batches:
        x = random(batch, size)
        path = torch_spmm.explain(layers[0], x).kernel
        reference = Reference(a, x[:16].t())
        check = reference.check_roughly if path == "dense" else reference.check
        check(unbiased(x)[:16].t())
        ours = timer([partial(layer, x) for layer in layers])
        dense = timer([partial(torch.nn.functional.linear, x, each, bias) for each in weights])
        yield {
            "batch": batch,
            "path": path,
            "microseconds": round(ours, 2),
            "dense": round(dense, 2),
            "ratio": round(dense / ours, 3),
        }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.linear", description=__doc__)
    add = parser.add_argument
    add("--size", type=int, default=4096, help="inputs and outputs")
    add("--kept", nargs="+", type=float, default=[0.01, 0.1, 0.3, 0.5])
    add("--batch", nargs="+", type=int, default=[1, 4, 16, 64, 256, 2048])
    add(
        "--dtype",
        nargs="+",
        choices=("float32", "float16", "bfloat16", "float64"),
        default=["float32", "float16"],
    )
    add("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args(arguments)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    print(f"{device_name(device)}, {options.size} x {options.size}")
    print(f"{'dtype':<9}{'kept':>6}{'batch':>7} {'path':<8}{'us':>9}{'dense us':>10}{'ratio':>7}")
    line = (
        "{dtype:<9}{kept:>6.1%}{batch:>7} {path:<8}{microseconds:>9.1f}{dense:>10.1f}{ratio:>6.2f}x"
    )
    results = []
    for dtype in options.dtype:
        for kept in options.kept:
            for result in _sweep(options.size, kept, getattr(torch, dtype), options.batch, device):
                results.append({"dtype": dtype, "kept": kept, **result})
                print(line.format(**results[-1]), flush=True)
    if options.json:
        options.json.write_text(
            json.dumps({"device": device_name(device), "results": results}, indent=1) + "\n"
        )


if __name__ == "__main__":
    main()
