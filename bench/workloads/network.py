"""A two-layer spiking network through convert_snn, beside the library that it was written for.

Each library is imported only for its own points, as that takes seconds.
"""

from collections.abc import Callable
from functools import partial

import scipy.sparse
import torch
from torch import Tensor, nn

import torch_spmm
from torch_spmm import _timing
from torch_spmm._compare.peers import Entrant

from .. import registry as keys
from ..registry import OURS, Point, Workload, register

# A model, and how its library runs it from rest on [steps, batch, inputs].
Network = tuple[nn.Module, Callable[[Tensor], Tensor]]


def _network(inputs: int, linear: type[nn.Linear], node: Callable[[], nn.Module]) -> nn.Sequential:
    """Random weights, large enough for both layers to fire."""
    torch.manual_seed(0)
    model = nn.Sequential(linear(inputs, 512), node(), linear(512, 10), node())
    for each in (model[0], model[2]):
        nn.init.normal_(each.get_parameter("weight"), std=0.25)
    return model.eval().requires_grad_(False)


def _snntorch(inputs: int, device: str) -> Network:
    import snntorch

    leaky = partial(snntorch.Leaky, beta=0.9, init_hidden=True)
    model = _network(inputs, nn.Linear, leaky).to(device)

    def run(x: Tensor) -> Tensor:
        for module in model:
            if isinstance(module, snntorch.Leaky):
                module.reset_mem()
        return torch.stack([model(step) for step in x])

    return model, run


def _spikingjelly(inputs: int, device: str, *, multi_step: bool) -> Network:
    """In multi-step mode it picks its fastest back end itself."""
    from spikingjelly.activation_based import functional, layer, neuron

    model = _network(inputs, layer.Linear, partial(neuron.LIFNode, decay_input=False)).to(device)
    if multi_step:
        functional.set_step_mode(model, "m")

    def run(x: Tensor) -> Tensor:
        functional.reset_net(model)
        result: Tensor = model(x) if multi_step else torch.stack([model(step) for step in x])
        return result

    return model, run


LIBRARIES: dict[str, Callable[[int, str], Network]] = {
    "snntorch": _snntorch,
    "spikingjelly": partial(_spikingjelly, multi_step=False),
    "spikingjelly_multi_step": partial(_spikingjelly, multi_step=True),
}


def _input(point: Point) -> Tensor:
    """Random spikes, or recordings: an .npz matrix with a row for each step of each sample."""
    if not point.matrix:
        return torch.rand(point.steps, point.width, point.size).ge(point.sparsity).float()
    events, rows = scipy.sparse.load_npz(point.matrix).tocsr(), point.steps * point.width
    if rows > events.shape[0]:
        raise ValueError(f"expected at most {events.shape[0]} steps in all, but got {rows}")
    samples: Tensor = torch.tensor(events[:rows].toarray()).view(point.width, point.steps, -1)
    return samples.float().transpose(0, 1).contiguous()


@register("network", keys.MATRIX, keys.SIZE, keys.SPARSITY, keys.WIDTH, keys.count("steps", 300),
          keys.choice("library", None, list(LIBRARIES)), keys.peers("eager", "graph"))  # fmt: skip
def network(point: Point, device: str) -> Workload:
    x = _input(point).to(device)
    model, run = LIBRARIES[point.library](x.shape[2], device)
    converted = torch_spmm.convert_snn(model, report=None, from_rest=True)
    torch_spmm.calibrate(converted, x)
    theirs, ours = partial(run, x), partial(converted, x)
    expected = theirs()

    def differing(result: Tensor) -> float:
        return float((result != expected).sum() / expected.sum())

    def check(result: Tensor) -> None:
        if not (share := differing(result)) <= 0.05:
            raise ArithmeticError(f"{share:.1%} of the spikes differ from the library's")

    # Ours is eager against both peers, so it is charged for its Python too.
    wall = partial(_timing.wall_samples, cuda=x.is_cuda)
    names = ("eager", "graph") if x.is_cuda else ("eager",)
    return Workload(
        0,
        0,
        Entrant(OURS, lambda: [ours], check, "convert_snn"),
        [Entrant(name, lambda: [theirs], check) for name in names],
        timers={OURS: wall, "eager": partial(wall, rounds=3)},
        figures=lambda: {"differing": round(differing(ours()), 4)},
    )
