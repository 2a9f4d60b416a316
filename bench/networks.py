"""Times a two-layer spiking network through convert_snn beside snnTorch and SpikingJelly."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import scipy.sparse
import snntorch
import torch
from spikingjelly.activation_based import functional, layer, neuron
from torch import Tensor, nn

import torch_spmm
from torch_spmm import _timing

from .report import Table


def _network(inputs: int, linear: type[nn.Linear], node: Callable[[], nn.Module]) -> nn.Sequential:
    """Random weights, large enough for both layers to fire."""
    torch.manual_seed(0)
    model = nn.Sequential(linear(inputs, 512), node(), linear(512, 10), node())
    for each in (model[0], model[2]):
        nn.init.normal_(each.get_parameter("weight"), std=0.25)
    return model.eval().requires_grad_(False)


def _snntorch_loop(model: nn.Sequential, x: Tensor) -> Tensor:
    for module in model:
        if isinstance(module, snntorch.Leaky):
            module.reset_mem()
    return torch.stack([model(step) for step in x])


def _spikingjelly_steps(model: nn.Module, x: Tensor) -> Tensor:
    functional.reset_net(model)
    return torch.stack([model(step) for step in x])


def _spikingjelly_whole(model: nn.Module, x: Tensor) -> Tensor:
    """In multi-step mode it picks its fastest back end itself."""
    functional.reset_net(model)
    result: Tensor = model(x)
    return result


def _compare(
    table: Table, name: str, model: nn.Module, run: Callable[..., Tensor], x: Tensor
) -> None:
    converted = torch_spmm.convert_snn(model, report=None, from_rest=True)
    torch_spmm.calibrate(converted, x)
    theirs, ours = partial(run, model, x), partial(converted, x)
    expected = theirs()
    differing = float((ours() != expected).sum() / expected.sum())
    if not differing <= 0.05:
        raise ArithmeticError(f"{differing:.1%} of the spikes differ from {name}'s")
    wall = partial(_timing.wall_time, cuda=x.is_cuda, rounds=3)
    # Ours is eager against both, so it is charged for its Python too.
    time = wall([ours])
    for timer, peer in (("eager", wall([theirs])), ("graph", x.is_cuda and table.time([theirs]))):
        if peer:
            table.add(
                peer=name,
                timer=timer,
                differing=round(differing, 4),
                **table.beside(time, theirs=peer),
            )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.networks", description=__doc__)
    add = parser.add_argument
    add("recordings", type=Path, help="an .npz matrix with a row for each step of each sample")
    add("--steps", type=int, default=300, help="of a sample")
    add("--batch", type=int, default=32)
    add("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args(arguments)
    events, rows = scipy.sparse.load_npz(options.recordings).tocsr(), options.steps * options.batch
    if not 0 < rows <= events.shape[0]:
        parser.error(f"expected from 1 to {events.shape[0]} steps in all, but got {rows}")
    table = Table(options.json)
    samples = torch.tensor(events[:rows].toarray()).float().view(options.batch, options.steps, -1)
    x = samples.transpose(0, 1).contiguous().to(table.device)

    leaky = partial(snntorch.Leaky, beta=0.9, init_hidden=True)
    _compare(
        table, "snnTorch", _network(x.shape[2], nn.Linear, leaky).to(x.device), _snntorch_loop, x
    )
    model = _network(x.shape[2], layer.Linear, partial(neuron.LIFNode, decay_input=False)).to(
        x.device
    )
    _compare(table, "SpikingJelly, single-step", model, _spikingjelly_steps, x)
    functional.set_step_mode(model, "m")
    _compare(table, "SpikingJelly, multi-step", model, _spikingjelly_whole, x)


if __name__ == "__main__":
    main()
