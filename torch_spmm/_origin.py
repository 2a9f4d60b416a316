"""Makes `backward` raise through the copies that constructors take of their tensors.

A plain copy would cut the autograd graph, and the gradient of its source would silently miss the
product's share.
"""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def is_exporting() -> bool:
    """In PyTorch 2.11, `torch.compiler.is_exporting()` is also true under `torch.compile`."""
    return torch.compiler._is_exporting_flag


class _Tie(torch.autograd.Function):
    """The copy as it is, depending on its sources through a backward that raises."""

    generate_vmap_rule = True

    @staticmethod
    def forward(copy: Tensor, *sources: Tensor) -> Tensor:
        return copy.view_as(copy)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:  # noqa: ANN401
        ctx.shapes = [source.shape for source in inputs[1:]]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        refuse = torch.ops.spmm._no_backward.default
        return None, *(refuse(grad, shape, "torch_spmm") for shape in ctx.shapes)


_tie: Callable[..., Tensor] = _Tie.apply


class Origin:
    """The tensors that required a gradient when a layer or a matrix copied them.

    Leaves are held weakly, so that a layer does not keep alive the dense weights that it replaces.
    """

    def __init__(self, sources: list[Tensor]) -> None:
        self._leaves = [weakref.ref(each) for each in sources if each.is_leaf]
        anchor = torch.zeros((), device="cpu", requires_grad=True)
        computed = (each for each in sources if not each.is_leaf)
        self._link: Tensor = _tie(anchor.detach(), anchor, *computed)

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """A copied or unpickled layer has no origin, like a copied parameter."""
        return type(None), ()


def origin_of(*sources: object) -> Origin | None:
    wanted = [each for each in sources if isinstance(each, Tensor) and each.requires_grad]
    return Origin(wanted) if wanted and torch.is_grad_enabled() else None


def tied(copy: Tensor, origin: Origin | None) -> Tensor:
    """`copy`, for an operator whose result must depend on the origin."""
    if origin is None or not torch.is_grad_enabled() or is_exporting():
        return copy
    if torch.compiler.is_compiling():  # it cannot take sparse leaves, and the link is zero
        return copy + origin._link
    leaves = [each() for each in origin._leaves]
    return _tie(copy, origin._link, *(each for each in leaves if each is not None))
