"""lif and recurrent_lif beside the same loop in PyTorch, and lif beside a copy of its input."""

from functools import partial

import torch
from torch import Tensor

from torch_spmm._compare.peers import Call, Entrant

from .. import matrices
from .. import registry as keys
from ..records import Figures
from ..registry import OURS, Point, Workload, register

BETA, THRESHOLD = 0.875, 1.0
KEYS = keys.SIZE, keys.WIDTH, keys.EAGER, keys.count("steps", 100)


def loop(x: Tensor, weight: Tensor | None, synapse: float | None = None) -> Tensor:
    membranes, spikes, outputs = torch.zeros_like(x[0]), torch.zeros_like(x[0]), []
    current = membranes
    for step in x:
        arriving = step if weight is None else torch.addmm(step, spikes, weight)
        current = arriving if synapse is None else synapse * current + arriving
        membranes = BETA * membranes + current - spikes * THRESHOLD
        spikes = (membranes > THRESHOLD).to(x.dtype)
        outputs.append(spikes)
    return torch.stack(outputs)


def _check(result: Tensor, expected: Tensor) -> None:
    """A membrane within rounding of the threshold sends a few spikes astray."""
    if (differing := int((result != expected).sum())) > 0.02 * expected.sum():
        raise ArithmeticError(f"{differing} spikes differ from the loop's")


def _race(op: str, call: Call, expected: Tensor, flops: float, **theirs: Call) -> Workload:
    ours = Entrant(OURS, lambda: [call], lambda results: _check(results[0], expected), op)
    # One peer computes nothing, and the other is what gave the expected spikes.
    peers = [Entrant(name, partial(list, [each]), lambda _: None) for name, each in theirs.items()]
    figures: Figures = {"rate": round(float(expected.mean()), 4)}
    return Workload(flops, 2 * expected.nbytes, ours, peers, figures=lambda: figures)


@register("lif", *KEYS, keys.flag("synapse"), keys.peers("copy", on_request=["loop"]))
def lif(point: Point, device: str) -> Workload:
    x = 0.3 * torch.randn(point.steps, point.width, point.size, device=device)
    synapse = 0.25 if point.synapse else None
    call = partial(torch.ops.spmm.lif, x, BETA, THRESHOLD, synapse=synapse)
    by_steps = partial(loop, x, None, synapse)
    return _race(point.op, call, by_steps(), 2 * x.numel(), copy=x.clone, loop=by_steps)


@register("recurrent_lif", keys.MATRIX, *KEYS)
def recurrent_lif(point: Point, device: str) -> Workload | None:
    """The weights are CSR for a matrix, and dense for a size."""
    if point.matrix:
        pattern = matrices.get(point.matrix, device)
        if pattern.rows != pattern.columns:
            return None
        weight = pattern.with_values(0.03 * torch.randn(pattern.nnz).to(device))
    else:
        weight = (0.2 / point.size**0.5 * torch.randn(point.size, point.size)).to(device)
    # The input alone makes about 2% fire.
    x = 0.337 * torch.randn(point.steps, point.width, len(weight), device=device)
    dense = weight.to_dense()
    expected = loop(x, dense)
    synaptic_events = float((expected.sum((0, 1)) * dense.count_nonzero(1)).sum())
    call = partial(torch.ops.spmm.recurrent_lif, x, weight, BETA, THRESHOLD)
    flops = 2 * (x.numel() + synaptic_events)
    return _race(point.op, call, expected, flops, loop=partial(loop, x, dense))
