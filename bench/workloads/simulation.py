"""Large recurrent networks with sparse weights, beside loops in PyTorch and SciPy."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from examples import fly_brain as fly
from torch_spmm import _timing
from torch_spmm._compare.peers import Entrant

from .. import matrices
from .. import registry as keys
from ..records import Figures
from ..registry import OURS, Point, Workload, register
from .neuron import BETA, THRESHOLD

_CHECKED_STEPS = 300


def _check(spikes: Tensor, predicted: Tensor) -> None:
    """`predicted` follows from the earlier `spikes` themselves, so a stray spike stays one."""
    if (differing := int((spikes != predicted).sum())) > 1e-3 * spikes.sum():
        raise ArithmeticError(f"{differing} spikes do not follow from the earlier ones")


def _currents(x: Tensor, spikes: Tensor, weight: Tensor, delay: int) -> Tensor:
    entries = weight.crow_indices().diff().long()
    senders = torch.arange(len(weight), device=x.device).repeat_interleave(entries)
    currents = x.double()
    for now in range(delay, len(x)):
        fired = spikes[now - delay].bool()[senders]
        currents[now].index_add_(0, weight.col_indices()[fired], weight.values()[fired].double())
    return currents


def _scipy_loop(x: Tensor, weight: scipy.sparse.csr_matrix) -> Tensor:
    """It adds up only the rows that fired."""
    spikes, v = np.zeros(x.shape, np.float32), np.zeros(x.shape[1], np.float32)
    fired = np.zeros(0, np.int64)
    for step, out in zip(x.numpy(), spikes, strict=True):
        v *= BETA
        v += step
        v += np.ones(len(fired), np.float32) @ weight[fired]
        v[fired] -= THRESHOLD
        fired = np.flatnonzero(v > THRESHOLD)
        out[fired] = 1
    return torch.from_numpy(spikes)


def _torch_loop(x: Tensor, incoming: Tensor) -> Tensor:
    v, spikes = torch.zeros_like(x[0]), [torch.zeros_like(x[0])]
    for step in x:
        v = BETA * v + torch.addmv(step, incoming, spikes[-1]) - spikes[-1] * THRESHOLD
        spikes.append((v > THRESHOLD).float())
    return torch.stack(spikes[1:])


@register("sparse_network", keys.MATRIX, keys.count("steps", 200), keys.peers("scipy", "loop"))
def sparse_network(point: Point, device: str) -> Workload | None:
    """Noise drives it. With 100 synapses for each neuron, 2.6% fire at a step."""
    pattern = matrices.get(point.matrix, device)
    if pattern.rows != pattern.columns:
        return None
    weight = pattern.with_values(0.03 * torch.randn(pattern.nnz).to(device))
    x = 0.377 * torch.randn(point.steps, pattern.rows, device=device)

    def check(spikes: Tensor) -> None:
        currents, v, reset = _currents(x, spikes, weight, 1), torch.zeros_like(x[0]), 0 * x[0]
        for now in range(len(x)):
            v = currents[now] = BETA * v + currents[now] - reset
            reset = THRESHOLD * spikes[now]
        _check(spikes, currents > THRESHOLD)

    def ours() -> Tensor:
        spikes: Tensor = torch.ops.spmm.recurrent_lif(x, weight, BETA, THRESHOLD)[0]
        return spikes

    if x.is_cuda:
        name, theirs = "loop", partial(_torch_loop, x, weight.t().to_sparse_csr())
    else:
        arrays = weight.values(), weight.col_indices(), weight.crow_indices()
        matrix = scipy.sparse.csr_matrix(tuple(each.numpy() for each in arrays), weight.shape)
        name, theirs = "scipy", partial(_scipy_loop, x, matrix)
    return Workload(
        0,
        0,
        Entrant(OURS, lambda: [ours], check, "recurrent_lif"),
        [Entrant(name, lambda: [theirs], check)],
        figures=lambda: {"rate": round(float(ours().mean()), 4)},
    )


@register("fly", keys.SIZE, keys.count("steps", 10_000), keys.flag("events"))
def fly_brain(point: Point, device: str) -> Workload:
    """It gives counts, or else events, for which the host waits and is timed too."""
    size = max(point.size, fly.SENSORS)
    weight, x = fly.wiring(size, device), fly.stimulus(point.steps, size, device)
    run: Callable[..., tuple[Tensor, object]] = partial(
        torch.ops.spmm.recurrent_lif, x, weight, fly.BETA, fly.THRESHOLD, **fly.OPTIONS
    )

    def check(result: Tensor) -> None:
        events = run(events=True)[0]
        counts = events.indices()[1].bincount(minlength=size)
        if not (
            result.indices().equal(events.indices()) if point.events else (result == counts).all()
        ):
            raise ArithmeticError("two calls gave different spikes")
        first = torch.arange(min(_CHECKED_STEPS, point.steps), device=device)
        spikes, inputs = (each.index_select(0, first).to_dense() for each in (events, x))
        v = current = held = torch.zeros(size, device=device)
        predicted = torch.zeros_like(spikes)
        for now, step in enumerate(_currents(inputs, spikes, weight, fly.OPTIONS["delay"])):
            current = fly.OPTIONS["synapse"] * current + step
            v = (fly.BETA * v + fly.OPTIONS["alpha"] * current) * (held <= 0)
            predicted[now] = v > fly.THRESHOLD
            v = v * (1 - spikes[now])
            held = torch.where(spikes[now] > 0, fly.OPTIONS["refractory"], held - 1)
        _check(spikes, predicted)

    def figures() -> Figures:
        return {"spikes_in_a_step": round(float(run(counts=True)[0].sum()) / point.steps, 2)}

    calls = [lambda: run(events=point.events, counts=not point.events)[0]]
    timers = {OURS: partial(_timing.call_samples, cuda=x.is_cuda)} if point.events else {}
    ours = Entrant(OURS, lambda: calls, check, "recurrent_lif")
    return Workload(0, 0, ours, timers=timers, figures=figures)
