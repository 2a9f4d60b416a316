"""SpikingJelly's LIFNode and IFNode."""

from typing import Any

import torch
from spikingjelly.activation_based import neuron as nodes
from torch import Tensor
from torch.nn import Module

from ..nn import LIF


def _beta_and_rule(node: Any) -> tuple[float, dict[str, Any]]:  # noqa: ANN401
    leak = 1 / node.tau if isinstance(node, nodes.LIFNode) else 0.0
    v_reset = node.v_reset or 0.0
    return 1 - leak, {
        "alpha": leak if leak and node.decay_input else 1.0,
        "offset": leak * v_reset,
        "v_reset": v_reset,
        "reset": "subtract" if node.v_reset is None else "zero",
        "timing": "immediate",
        "inclusive": True,
    }


def _forward(node: Any, x: Tensor) -> Tensor:  # noqa: ANN401
    """One kernel, in either step mode."""
    steps = x if node.step_mode == "m" else x[None]
    beta, rule = _beta_and_rule(node)
    if isinstance(node.v, Tensor):
        state = [node.v.to(x.device)] if node.v.shape == steps.shape[1:] else None
    else:
        state = None if node.v == rule["v_reset"] else [x.new_full(steps.shape[1:], node.v)]
    spikes, (node.v,) = torch.ops.spmm.lif.float(steps, beta, node.v_threshold, state, **rule)
    result: Tensor = spikes if node.step_mode == "m" else spikes[0]
    return result


class LIFNode(nodes.LIFNode):  # type: ignore[misc]
    forward = _forward


class IFNode(nodes.IFNode):  # type: ignore[misc]
    forward = _forward


_OURS: dict[type, type[Module]] = {
    nodes.LIFNode: LIFNode,
    nodes.IFNode: IFNode,
    LIFNode: LIFNode,
    IFNode: IFNode,
}


def is_neuron(module: Module) -> bool:
    return isinstance(module, nodes.BaseNode)


def obstacle(node: Any) -> str | None:  # noqa: ANN401
    if type(node) not in _OURS:
        return f"{type(node).__name__} is neither LIFNode nor IFNode"
    if node.store_v_seq:
        return "it stores its membrane at every step"
    if not getattr(node.surrogate_function, "spiking", True):
        return "its spike function is not a step"
    return None


def for_sequences(node: Any) -> Module | None:  # noqa: ANN401
    beta, rule = _beta_and_rule(node)
    return LIF(torch.tensor(beta, dtype=torch.float64), node.v_threshold, **rule)


def swap(node: Module) -> None:
    """It stays the same object, so that SpikingJelly's helpers find and reset it."""
    node.__class__ = _OURS[type(node)]
