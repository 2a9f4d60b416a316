"""SpikingJelly's convolutional models through convert_snn, beside their multi-step originals."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial

import torch
from torch import Tensor, nn

import torch_spmm
from torch_spmm._compare.peers import Entrant

from .. import registry as keys
from ..precision import PRECISIONS
from ..records import Figures
from ..registry import OURS, Point, Workload, register

MODELS = ("dvs_gesture", "sew_resnet18", "spikformer_block")
_MOST_DIFFERING = {"float64": 0, "float32": 1e-3, "tf32": 0.01, "float16": 0.01, "bfloat16": 0.05}


def _untrained(
    name: str, node: str, leading: tuple[int, int], size: int
) -> tuple[nn.Module, Tensor]:
    """The model, and an input of `size` x `size` pixels."""
    from spikingjelly.activation_based import neuron
    from spikingjelly.activation_based.model import parametric_lif_net, sew_resnet, spikformer

    kind = {"spiking_neuron": getattr(neuron, node)}
    if name == "dvs_gesture":
        events = torch.rand(*leading, 2, size, size).lt(0.1).float()
        return parametric_lif_net.DVSGestureNet(128, **kind), events
    if name == "sew_resnet18":
        images = torch.randn(leading[1], 3, size, size).repeat(leading[0], 1, 1, 1, 1)
        return sew_resnet.sew_resnet18(cnf="ADD", **kind), images
    spikes = torch.rand(*leading, 384, size, size).lt(0.2).float()
    return spikformer.SpikformerBlock(384, 12, **kind), spikes


def from_rest(
    model: nn.Module, x: Tensor, call: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    from spikingjelly.activation_based import functional

    functional.reset_net(model)
    with torch.no_grad():
        result: Tensor = (model if call is None else call)(x)
    return result


@contextmanager
def _hooked(
    model: nn.Module, kinds: tuple[type, ...], hook: Callable[..., object]
) -> Iterator[None]:
    handles = [e.register_forward_hook(hook) for e in model.modules() if isinstance(e, kinds)]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def make_fire(model: nn.Module, x: Tensor) -> None:
    """Sets each norm and linear layer so that its outputs for `x` have a deviation of about 1.5."""

    def rescale(layer: nn.Linear | nn.BatchNorm2d, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        if isinstance(layer, nn.Linear):
            layer.weight.mul_(1.5 / output.std())
        else:
            assert layer.running_mean is not None
            assert layer.running_var is not None
            is_multi_step = getattr(layer, "step_mode", "s") == "m"
            by_channel = inputs[0].transpose(0, 1 + is_multi_step).flatten(1)
            layer.running_mean.copy_(by_channel.mean(1))
            layer.running_var.copy_(by_channel.var(1))
            layer.weight.uniform_(1, 2)
            layer.bias.normal_(0, 0.2)
        return layer.forward(inputs[0])

    with _hooked(model.eval(), (nn.Linear, nn.BatchNorm1d, nn.BatchNorm2d), rescale):
        from_rest(model, x)


def spikes_by_layer(model: nn.Module, x: Tensor) -> list[Tensor]:
    from spikingjelly.activation_based import neuron

    found: list[Tensor] = []
    with _hooked(model, (neuron.BaseNode,), lambda _, inputs, output: found.append(output)):
        from_rest(model, x)
    return [each.bool() for each in found]


def _differing(spikes: list[Tensor], exact: nn.Module, x: Tensor) -> list[float]:
    """For each layer, the share of its spikes that a float64 model would not give.

    One stray spike would spread, so each layer of that model gets the earlier `spikes` themselves.
    """
    from spikingjelly.activation_based import neuron

    shares: list[float] = []

    def replace(layer: nn.Module, inputs: object, expected: Tensor) -> Tensor:
        given = spikes[len(shares)].double()
        shares.append(float((given != expected).sum() / expected.sum()))
        return given

    with _hooked(exact, (neuron.BaseNode,), replace):
        from_rest(exact, x.double())
    return shares


@register("convnet", keys.choice("model", None, MODELS), keys.SIZE, keys.WIDTH, keys.DTYPE,
          keys.count("steps", 4), keys.choice("node", "LIFNode", ["LIFNode", "ParametricLIFNode"]),
          keys.EAGER, keys.peers("spikingjelly", on_request=["compiled"]))  # fmt: skip
def convnet(point: Point, device: str) -> Workload:
    """With the dtype tf32 only convolutions use it, as is PyTorch's default."""
    from spikingjelly.activation_based import functional

    torch.backends.cuda.matmul.allow_tf32 = False
    model, x = _untrained(point.model, point.node, (point.steps, point.width), point.size)
    functional.set_step_mode(model.to(device), "m")
    make_fire(model, x := x.to(device))
    model, x = model.to(PRECISIONS[point.dtype]), x.to(PRECISIONS[point.dtype])
    converted = torch_spmm.convert_snn(copy.deepcopy(model), report=None)
    exact, spikes = copy.deepcopy(model).double(), spikes_by_layer(converted, x)
    ours, theirs = (_differing(each, exact, x) for each in (spikes, spikes_by_layer(model, x)))
    figures: Figures = {
        "least_rate": round(min(float(each.float().mean()) for each in spikes), 4),
        "differing": round(max(ours), 5),
        "differing_in_original": round(max(theirs), 5),
    }

    def check(_: Tensor) -> None:
        for layer, share in enumerate(ours):
            if not spikes[layer].any():
                raise ArithmeticError(f"layer {layer} is silent on so small an input")
            if not share <= _MOST_DIFFERING[point.dtype]:
                raise ArithmeticError(f"{share:.2%} of layer {layer}'s spikes are not float64's")

    compiled = cache(partial(torch.compile, model))
    calls: dict[str, Callable[[], Tensor]] = {
        "spikingjelly": partial(from_rest, model, x),
        "compiled": lambda: from_rest(model, x, compiled()),
    }
    return Workload(
        0,
        0,
        Entrant(OURS, lambda: [partial(from_rest, converted, x)], check, "convert_snn"),
        [Entrant(name, partial(list, [call]), lambda _: None) for name, call in calls.items()],
        figures=lambda: figures,
    )
