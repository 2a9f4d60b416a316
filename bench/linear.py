"""Times nn.SparseLinear beside nn.Linear, over densities and batch sizes."""

import argparse
import itertools
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import torch_spmm
from torch_spmm import _timing
from torch_spmm._compare.reference import Reference

from .report import Table
from .tiles import tile_sparse


def _weight(size: int, kept: float, pattern: str, device: str) -> Tensor:
    if pattern == "blocks":
        return tile_sparse(size, size, 32, 1 - kept, device)
    chance = torch.rand(size, size, device=device)
    if pattern == "2:4":
        chance = chance.view(size, -1, 4).argsort(2).view(size, size) / 4
    return torch.randn(size, size, device=device) * (chance < kept)


def _sweep(table: Table, weight: Tensor, batches: Sequence[int], **labels: object) -> None:
    size, dtype = len(weight), weight.dtype
    random = partial(torch.randn, device=weight.device, dtype=dtype)
    a, bias = weight.to_sparse_csr(), random(size)
    # Each side rotates through enough copies of its own weights to leave the cache.
    sparse_copies = _timing.copies_needed(a._nnz() * (2 + dtype.itemsize))
    layers = [torch_spmm.nn.SparseLinear(a, bias) for _ in range(sparse_copies)]
    weights = [weight.clone() for _ in range(_timing.copies_needed(weight.nbytes))]
    unbiased = torch_spmm.nn.SparseLinear(layers[0].matrix)
    for batch in batches:
        x = random(batch, size)
        path = torch_spmm.explain(layers[0], x).kernel
        reference = Reference(a, x[:16].t())
        check = reference.check_roughly if path == "dense" else reference.check
        check(unbiased(x)[:16].t())
        ours = table.time([partial(layer, x) for layer in layers])
        dense = table.time([partial(torch.nn.functional.linear, x, each, bias) for each in weights])
        table.add(**labels, batch=batch, path=path, **table.beside(ours, dense=dense))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.linear", description=__doc__)
    add = parser.add_argument
    add("--size", type=int, default=4096, help="inputs and outputs")
    add("--kept", nargs="+", type=float, default=[0.01, 0.1, 0.3, 0.5])
    add("--pattern", choices=("random", "blocks", "2:4"), default="random", help="of the zeros")
    add("--batch", nargs="+", type=int, default=[1, 4, 16, 64, 256, 2048])
    add(
        "--dtype",
        nargs="+",
        choices=("float32", "float16", "bfloat16", "float64"),
        default=["float32", "float16"],
    )
    add("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args(arguments)
    if options.pattern == "2:4" and (options.size % 4 or max(options.kept) > 0.5):
        parser.error("the 2:4 pattern needs a size that 4 divides, and at most half kept")
    table = Table(options.json)
    for dtype, kept in itertools.product(options.dtype, options.kept):
        weight = _weight(options.size, kept, options.pattern, table.device).to(
            getattr(torch, dtype)
        )
        _sweep(table, weight, options.batch, dtype=dtype, kept=kept)


if __name__ == "__main__":
    main()
