"""From a NIR graph to layers and their wiring. Its equations are taken by Euler's forward step."""

import graphlib
from collections.abc import Callable, Iterator
from typing import Any

import nir
import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import breadth_first_order, connected_components
from torch import Tensor
from torch.nn import Module

from ..nn import SpikeLinear
from . import CALLER, layers
from .network import NirNetwork, Wiring

Edge = tuple[str, str]


def _array(node: object, name: str, otherwise: float | None = None) -> Tensor:
    tensor = torch.tensor(np.array(getattr(node, name, otherwise), np.float64), device="cpu")
    if tensor.isnan().any():
        raise ValueError(f"expected {name} to be numbers, but got NaN")
    return tensor


def _own(tensor: Tensor) -> Tensor:
    return tensor.to(torch.get_default_device(), torch.get_default_dtype())


def _sizes(value: Any) -> Any:  # noqa: ANN401
    return value if isinstance(value, str) else tuple(map(int, np.atleast_1d(value)))


def _rate(node: object, name: str, dt: float) -> Tensor:
    """The share of its way to rest that a variable goes in a step."""
    tau = _array(node, name)
    if (tau < dt * (1 - 1e-6)).any():  # files hold float32
        raise ValueError(f"expected dt to be at most {name}, {tau.min():g}, but got {dt:g}")
    return (dt / tau).clamp(max=1)


def _neurons(node: Any, dt: float) -> Module:  # noqa: ANN401
    r, rest = _array(node, "r"), _array(node, "v_leak", 0)
    tensors = {"rest": rest, "alpha": dt * r}
    for tau in (name for name in ("tau", "tau_mem") if hasattr(node, name)):
        rate = _rate(node, tau, dt)
        tensors |= {"beta": 1 - rate, "alpha": rate * r, "offset": rate * rest}
    if hasattr(node, "tau_syn"):  # the current is held in units of what one input adds to it
        rate = _rate(node, "tau_syn", dt)
        tensors |= {"synapse": 1 - rate, "alpha": tensors["alpha"] * rate * _array(node, "w_in")}
    if hasattr(node, "v_threshold"):
        tensors |= {"threshold": _array(node, "v_threshold"), "v_reset": _array(node, "v_reset")}
    # Neurons that are all alike can join the pass after a convolution.
    shared = {k: v.flatten()[0] if len(v.unique()) == 1 else v for k, v in tensors.items()}
    return layers.Neurons(tuple(r.shape), {k: _own(v).clone() for k, v in shared.items()})


def _linear(node: Any, dt: float) -> Module:  # noqa: ANN401
    weight = _own(_array(node, "weight"))
    if weight.dim() != 2:
        raise ValueError(f"expected weight to be a matrix, but got shape {tuple(weight.shape)}")
    if not hasattr(node, "bias"):
        return SpikeLinear(weight)
    return SpikeLinear(weight, _own(_array(node, "bias")).flatten().expand(len(weight)))


def _convolution(node: Any, dt: float) -> Module:  # noqa: ANN401
    weight, groups = _own(_array(node, "weight")), int(node.groups)
    kind = layers.Conv1d if isinstance(node, nir.Conv1d) else layers.Conv2d
    geometry = map(_sizes, (weight.shape[2:], node.stride, node.padding, node.dilation))
    layer = kind(weight.shape[1] * groups, len(weight), *geometry, groups, device="meta")  # type: ignore[call-arg, misc]
    layer.weight = torch.nn.Parameter(weight)
    layer.bias = None if node.bias is None else torch.nn.Parameter(_own(_array(node, "bias")))
    return layers.EachStep(layer)


def _pool(node: Any, dt: float) -> Module:  # noqa: ANN401
    size, stride, padding = map(_sizes, (node.kernel_size, node.stride, node.padding))
    divisor = 1 if isinstance(node, nir.SumPool2d) else None
    return layers.EachStep(torch.nn.AvgPool2d(size, stride, padding, divisor_override=divisor))


def _flatten(node: Any, dt: float) -> Module:  # noqa: ANN401
    first, last = (int(dim) + 2 * (int(dim) >= 0) for dim in (node.start_dim, node.end_dim))
    return torch.nn.Flatten(first, last)


def _delay(node: Any, dt: float) -> Module:  # noqa: ANN401
    steps = (_array(node, "delay") / dt).round()
    if not 0 <= steps.min() <= steps.max() <= 1 << 24:
        raise ValueError(f"expected 0 to 2^24 steps, but got {steps.min():g} to {steps.max():g}")
    return layers.Delay(steps.to(torch.get_default_device(), torch.int64))


_LAYERS: dict[str, Callable[[Any, float], Module]] = {
    **dict.fromkeys(("Input", "Output"), lambda node, dt: torch.nn.Identity()),
    **dict.fromkeys(("I", "IF", "LI", "LIF", "CubaLI", "CubaLIF"), _neurons),
    **dict.fromkeys(("Affine", "Linear"), _linear),
    **dict.fromkeys(("Conv1d", "Conv2d"), _convolution),
    **dict.fromkeys(("SumPool2d", "AvgPool2d"), _pool),
    "Flatten": _flatten,
    "Delay": _delay,
    "Scale": lambda node, dt: layers.Scale(_own(_array(node, "scale"))),
    "Threshold": lambda node, dt: layers.Threshold(_own(_array(node, "threshold"))),
}


def _layer(name: str, node: object, dt: float) -> Module:
    kind = type(node).__name__
    if kind not in _LAYERS or type(node) is not getattr(nir, kind, None):
        raise ValueError(
            f"{CALLER}: node '{name}' is a {kind}, which is not among {', '.join(_LAYERS)}"
        )
    try:
        return _LAYERS[kind](node, dt)
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"{CALLER}: node '{name}', a {kind}: {error}") from error


def _nodes(graph: Any, prefix: str = "") -> Iterator[tuple[str, object]]:  # noqa: ANN401
    """Those of a graph within it are named `graph.node`."""
    for name, node in graph.nodes.items():
        if isinstance(node, nir.NIRGraph):
            yield from _nodes(node, f"{prefix}{name}.")
        else:
            yield prefix + name, node


def _edges(graph: Any, prefix: str = "") -> Iterator[Edge]:  # noqa: ANN401
    def end(name: str, port: type) -> str:
        if not isinstance(inner := graph.nodes.get(name), nir.NIRGraph):
            return prefix + name
        ports = [key for key, node in inner.nodes.items() if isinstance(node, port)]
        if len(ports) != 1:
            raise ValueError(
                f"{CALLER}: expected the graph '{prefix}{name}' to have one {port.__name__} for "
                f"an edge to end at, but got {ports}"
            )
        return f"{prefix}{name}.{ports[0]}"

    yield from ((end(source, nir.Output), end(target, nir.Input)) for source, target in graph.edges)
    for name, node in graph.nodes.items():
        if isinstance(node, nir.NIRGraph):
            yield from _edges(node, f"{prefix}{name}.")


def _stages(sources: dict[str, list[str]], inputs: list[str]) -> list[list[str]]:
    names = ["", *sorted(sources)]  # the first leads to every input
    links = [("", name) for name in inputs] + [(s, t) for t in sources for s in sources[t]]
    number = {name: place for place, name in enumerate(names)}
    ends = np.array([(number[source], number[target]) for source, target in links]).T
    matrix = scipy.sparse.csr_matrix((np.ones(len(links)), tuple(ends)), (len(names),) * 2)
    reached = [names[each] for each in breadth_first_order(matrix, 0)[0][1:]]
    if missed := sorted(sources.keys() - set(reached)):
        raise ValueError(
            f"{CALLER}: expected an input to reach every node, but none reaches {missed}"
        )
    loop_of = dict(zip(names, connected_components(matrix, connection="strong")[1], strict=True))
    loops: dict[int, list[str]] = {}
    for name in reached:
        loops.setdefault(loop_of[name], []).append(name)
    before = {
        k: {loop_of[s] for n in nodes for s in sources[n]} - {k} for k, nodes in loops.items()
    }
    return [loops[each] for each in graphlib.TopologicalSorter(before).static_order()]


def _check_loops(sources: dict[str, list[str]], modules: dict[str, Module]) -> None:
    timeless = {k: v for k, v in sources.items() if not isinstance(modules[k], layers.Stateful)}
    try:
        graphlib.TopologicalSorter(timeless).prepare()
    except graphlib.CycleError as error:
        raise ValueError(
            f"{CALLER}: expected neurons or a delay in every loop, but got {error.args[1]}"
        ) from None


def network_of(graph: Any, dt: float) -> NirNetwork:  # noqa: ANN401
    nodes = [*_nodes(graph)]
    modules = {name: _layer(name, node, dt) for name, node in sorted(nodes, key=lambda e: e[0])}
    if len(modules) < len(nodes):
        raise ValueError(f"{CALLER}: a node has the name of one in a graph within the graph")
    sources: dict[str, list[str]] = {name: [] for name in modules}
    for source, target in sorted(_edges(graph)):
        if source not in sources or target not in sources:
            raise ValueError(f"{CALLER}: expected edges between nodes, but got {(source, target)}")
        sources[target].append(source)
    own = graph.nodes.items()
    inputs = {k: _sizes(v.input_type["input"]) for k, v in own if isinstance(v, nir.Input)}
    outputs = [name for name, node in own if isinstance(node, nir.Output)]
    if not inputs or not outputs or any(sources[name] for name in inputs):
        raise ValueError(f"{CALLER}: expected an Output, and Inputs to which no edge leads")
    _check_loops(sources, modules)
    return NirNetwork(modules, Wiring(sources, _stages(sources, [*inputs]), inputs, outputs))
