"""Times a calibrated SpikeLinear or TileSparseLinear beside nn.Linear, over batches and rates."""

import argparse
import itertools
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import torch_spmm
from torch_spmm import _timing
from torch_spmm.nn import SpikeLinear, TileSparseLinear

from .report import Table
from .tiles import PRECISIONS, checker, precision_setting, tile_sparse

LAYERS: dict[str, type[SpikeLinear | TileSparseLinear]] = {
    "spike": SpikeLinear,
    "tile": TileSparseLinear,
}


def _input(layer: str, batch: int, size: int, rate: float, device: str) -> Tensor:
    if layer == "tile":
        return tile_sparse(batch, size, 32, 1 - rate, device)
    return torch.rand(batch, size, device=device) < rate


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.activations", description=__doc__)
    add = parser.add_argument
    add("layer", choices=LAYERS)
    add("--size", type=int, default=4096, help="inputs and outputs")
    add("--rate", nargs="+", type=float, default=[0.005, 0.01, 0.05, 0.15, 0.5],
        help="the share of inputs that fire, or of tiles that are live")  # fmt: skip
    add("--batch", nargs="+", type=int, default=[1, 4, 16, 64, 256, 4096])
    add("--precision", nargs="+", choices=PRECISIONS, default=["float32", "bfloat16"])
    add("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args(arguments)
    table = Table(options.json)
    device, size = table.device, options.size

    for precision in options.precision:
        dtype = PRECISIONS[precision]
        linear = torch.nn.Linear(size, size, device=device, dtype=dtype).requires_grad_(False)
        copies = range(_timing.copies_needed(linear.weight.nbytes) if device == "cuda" else 1)
        layers = [LAYERS[options.layer].from_dense(linear) for _ in copies]
        weights = [linear.weight.clone() for _ in copies]
        unbiased = LAYERS[options.layer](linear.weight)
        for batch, rate in itertools.product(options.batch, options.rate):
            # Few rows read few weights, which only many patterns keep out of the cache.
            patterns = range(_timing.MAX_COPIES if batch <= 256 else len(copies))
            inputs = [_input(options.layer, batch, size, rate, device).to(dtype) for _ in patterns]
            with precision_setting(precision):
                path = torch_spmm.calibrate(layers[0], inputs[0])[""]
                for layer in (*layers, unbiased):
                    layer.path = path
                if path != "dense":
                    check = checker(inputs[0][:64], linear.weight.t(), precision)
                    check(unbiased(inputs[0])[:64])
                ours = table.time(
                    [partial(layer, x) for layer, x in zip(itertools.cycle(layers), inputs)]
                )
                dense = table.time(
                    [
                        partial(torch.nn.functional.linear, x, weight, linear.bias)
                        for weight, x in zip(itertools.cycle(weights), inputs)
                    ]
                )
            table.add(
                precision=precision,
                batch=batch,
                rate=rate,
                path=path,
                **table.beside(ours, dense=dense),
            )


if __name__ == "__main__":
    main()
