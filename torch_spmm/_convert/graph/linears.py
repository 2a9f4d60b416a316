"""Applies the linear layers inside a convolution.

A stock one is read for its parameters, which allows fusing and costs no call of a module. Any
other, such as a lazy, pruned or hooked one, is called on what PyG would call it on.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import linear
from torch_geometric.nn import Linear

from .adjacency import is_plain


def stock(layer: Any) -> tuple[Tensor, Tensor | None] | None:  # noqa: ANN401
    """Its weight and bias, if calling it does nothing but apply them."""
    if type(layer) is not Linear or layer._forward_pre_hooks or layer._forward_hooks:
        return None
    parameters = layer._parameters
    weight: Any = parameters.get("weight")
    if not is_plain(weight) or weight.layout is not torch.strided or "bias" not in parameters:
        return None
    return None if "forward" in layer.__dict__ else (weight, parameters["bias"])


def applied(layer: Module, x: Tensor, *, writable: bool = False) -> Tensor:
    """Only a `writable` result may be changed in place: a hook may have kept any other."""
    if (own := stock(layer)) is not None:
        return linear(x, *own)
    result: Tensor = layer(x)
    return result.clone() if writable else result


def add_applied(out: Tensor, layer: Module, x: Tensor) -> Tensor:
    """`out + layer(x)`, which may overwrite `out`."""
    if x.dim() != 2 or (own := stock(layer)) is None:
        return out + applied(layer, x)
    weight, bias = own
    out.addmm_(x, weight.t())
    return out if bias is None else out.add_(bias)
