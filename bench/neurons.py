"""Times lif beside a copy, and recurrent_lif beside the same loop in PyTorch."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import scipy.sparse
import torch
from torch import Tensor

import torch_spmm

from .report import Table

BETA, THRESHOLD = 0.875, 1.0


def loop(x: Tensor, weight: Tensor | None) -> Tensor:
    membranes, spikes, outputs = torch.zeros_like(x[0]), torch.zeros_like(x[0]), []
    for step in x:
        current = step if weight is None else torch.addmm(step, spikes, weight)
        membranes = BETA * membranes + current - spikes * THRESHOLD
        spikes = (membranes > THRESHOLD).to(x.dtype)
        outputs.append(spikes)
    return torch.stack(outputs)


def _check(result: Tensor, expected: Tensor) -> float:
    """The firing rate. A membrane within rounding of the threshold sends a few spikes astray."""
    if (differing := int((result != expected).sum())) > 0.02 * expected.sum():
        raise ArithmeticError(f"{differing} spikes differ from the loop's")
    return round(float(expected.mean()), 4)


def _independent(table: Table, steps: int, batch: int, size: int) -> None:
    x = 0.3 * torch.randn(steps, batch, size, device=table.device)
    call = partial(torch.ops.spmm.lif, x, BETA, THRESHOLD)
    rate = _check(call()[0], loop(x, None))
    times = table.beside(table.time([call]), copy=table.time([x.clone]))
    table.add(op="lif", weights="none", batch=batch, rate=rate, **times)


def _recurrent(table: Table, steps: int, batch: int, name: str, weight: Tensor) -> None:
    """The input alone makes about 2% fire."""
    x = 0.337 * torch.randn(steps, batch, len(weight), device=table.device)
    dense = weight.to_dense()
    call = partial(torch.ops.spmm.recurrent_lif, x, weight, BETA, THRESHOLD)
    rate = _check(call()[0], loop(x, dense))
    times = table.beside(table.time([call]), loop=table.time([partial(loop, x, dense)]))
    table.add(op="recurrent_lif", weights=name, batch=batch, rate=rate, **times)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.neurons", description=__doc__)
    add = parser.add_argument
    add("connectome", nargs="?", type=Path, help="a square .npz matrix, to use as CSR weights")
    add("--size", type=int, default=4096, help="neurons")
    add("--steps", type=int, default=100)
    add("--batch", nargs="+", type=int, default=[1, 32], help="of the recurrent layer")
    add("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args(arguments)
    table = Table(options.json)
    torch.manual_seed(0)

    _independent(table, options.steps, 256, options.size)
    weights = {"dense": 0.2 / options.size**0.5 * torch.randn(options.size, options.size)}
    if options.connectome:
        pattern = torch_spmm.from_scipy(scipy.sparse.load_npz(options.connectome)).float()
        pattern.values().normal_(0, 0.03)
        weights[options.connectome.stem] = pattern
    for name, weight in weights.items():
        for batch in options.batch:
            _recurrent(table, options.steps, batch, name, weight.to(table.device))


if __name__ == "__main__":
    main()
