"""The linear layers beside nn.Linear's product. `width` is the batch."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import cycle, islice
from typing import TypeVar

import torch
from torch import Tensor

import torch_spmm
from torch_spmm import _timing
from torch_spmm._compare.peers import Entrant, product_bytes
from torch_spmm._compare.reference import Reference
from torch_spmm.nn import SparseLinear, SpikeLinear, TileSparseLinear

from .. import dense, memory
from .. import registry as keys
from ..dense import CHECKED_ROWS
from ..operands import csr_and_dense, pruned, tile_sparse
from ..precision import PRECISIONS, sums_in_float32
from ..registry import OURS, Point, Workload, register

Held = TypeVar("Held")
KEYS = keys.SIZE, keys.SPARSITY, keys.WIDTH, keys.DTYPE, keys.EAGER, keys.EXTRAS, keys.flag("bias")
CALIBRATED: dict[str, type[SpikeLinear | TileSparseLinear]] = {
    "spike_linear": SpikeLinear,
    "tile_linear": TileSparseLinear,
}


def _race(
    layers: Sequence[torch.nn.Module],
    path: str,
    weight: Tensor,
    bias: Tensor | None,
    inputs: Sequence[Tensor],
    check_unbiased: Callable[[], None],
) -> tuple[Entrant, Sequence[Entrant]]:
    """Us and the dense peer. Each side rotates through its own copies of the weights."""
    check_roughly = dense.rough_layer_checker(inputs[0], weight, bias)

    def check(result: Tensor) -> None:
        check_roughly(result)
        if path != "dense":
            check_unbiased()

    def with_inputs(copies: Sequence[Held]) -> list[tuple[Tensor, Held]]:
        return list(islice(zip(cycle(inputs), cycle(copies)), max(len(inputs), len(copies))))

    calls = [partial(layer, x) for x, layer in with_inputs(layers)]
    weights = [weight.clone() for _ in range(_timing.copies_needed(weight.nbytes))]
    peers = dense.layer_peers(with_inputs(weights), bias, check_roughly)
    return Entrant(OURS, lambda: calls, check, path), peers


def _sparse_layers(a: Tensor, biased: bool, size: int) -> tuple[list[SparseLinear], Tensor | None]:
    """As many layers as leave the cache if each reads `size` bytes, and their bias."""
    bias = torch.randn(a.shape[0], device=a.device, dtype=a.dtype) if biased else None
    return [SparseLinear(a, bias) for _ in range(_timing.copies_needed(size))], bias


@lru_cache(maxsize=1)  # for the next batch of a sweep
def _pruned_layers(
    size: int, sparsity: float, pattern: str, dtype: torch.dtype, biased: bool, device: str
) -> tuple[Tensor, list[SparseLinear], Tensor | None]:
    a = pruned(size, sparsity, pattern, device).to(dtype).to_sparse_csr()
    return a, *_sparse_layers(a, biased, a._nnz() * (2 + dtype.itemsize))


@register("linear", keys.MATRIX, *KEYS,
          keys.choice("pattern", "uniform", ("uniform", "random", "blocks", "2:4")))  # fmt: skip
def sparse_linear(point: Point, device: str) -> Workload:
    if point.matrix and point.pattern != "uniform":
        raise ValueError("a matrix takes no pattern")
    if point.pattern == "uniform":
        a, b = csr_and_dense(point, device)
        layers, bias = _sparse_layers(a, point.bias, product_bytes(a, b))
        x = b.t().contiguous()
    else:
        dtype = PRECISIONS[point.dtype]
        a, layers, bias = _pruned_layers(
            point.size, point.sparsity, point.pattern, dtype, point.bias, device
        )
        torch.manual_seed(1)  # the input is the same whether or not the layers were cached
        x = torch.randn(point.width, point.size, device=device, dtype=dtype)

    def check_unbiased() -> None:
        result = torch.nn.functional.linear(x, layers[0].weight)[:CHECKED_ROWS]
        Reference(a, x[:CHECKED_ROWS].t()).check(result.t())

    path = torch_spmm.explain(layers[0], x).kernel
    race = _race(layers, path, a.to_dense(), bias, [x], check_unbiased)
    held = partial(memory.held, partial(SparseLinear, a, bias), x, a)
    work = 2 * a._nnz() * point.width, product_bytes(a, x.t())
    return Workload(*work, *race, figures=held if point.extras else dict)


@lru_cache(maxsize=1)  # for the next batch of a sweep
def _dense_layers(
    op: str, inputs: int, outputs: int, dtype: torch.dtype, biased: bool, device: str
) -> tuple[torch.nn.Linear, list[SpikeLinear | TileSparseLinear]]:
    linear = torch.nn.Linear(inputs, outputs, biased, device, dtype).requires_grad_(False)
    copies = _timing.copies_needed(linear.weight.nbytes)
    return linear, [CALIBRATED[op].from_dense(linear) for _ in range(copies)]


@register("spike_linear", *KEYS, keys.COLUMNS, keys.flag("uncalibrated"))
@register("tile_linear", *KEYS, keys.COLUMNS, keys.flag("uncalibrated"))
def calibrated(point: Point, device: str) -> Workload:
    """The zeros are in the input: silent neurons, or tiles of 32 x 32."""
    batch, size, dtype = point.width, point.size, PRECISIONS[point.dtype]
    outputs = point.columns or size
    linear, layers = _dense_layers(point.op, size, outputs, dtype, point.bias, device)

    def draw() -> Tensor:
        if point.op == "tile_linear":
            return tile_sparse(batch, size, 32, point.sparsity, device)
        return torch.rand(batch, size, device=device).lt(1 - point.sparsity)

    torch.manual_seed(1)  # the inputs are the same whether or not the layers were cached
    # Few rows read few weights, which only many patterns keep out of the cache.
    inputs = [draw().to(dtype) for _ in range(_timing.MAX_COPIES if batch <= 256 else len(layers))]
    x, weight = inputs[0], linear.weight
    path = layers[0].paths[0] if point.uncalibrated else torch_spmm.calibrate(layers[0], x)[""]

    def on_path(layer: SpikeLinear | TileSparseLinear) -> torch.nn.Module:
        layer.path = path
        return layer

    def check_unbiased() -> None:
        with sums_in_float32():  # the path "auto" may be cuBLAS
            result = on_path(CALIBRATED[point.op](weight))(x)[:CHECKED_ROWS]
        dense.checker(x[:CHECKED_ROWS], weight.t(), point.dtype)(result)

    race = _race(list(map(on_path, layers)), path, weight, linear.bias, inputs, check_unbiased)
    held = partial(memory.held, lambda: on_path(CALIBRATED[point.op].from_dense(linear)), x, weight)
    read = x.nbytes + (batch + int(x.any(0).sum())) * outputs * dtype.itemsize
    flops = 2 * int(x.count_nonzero()) * outputs
    return Workload(flops, read, *race, figures=held if point.extras else dict)
