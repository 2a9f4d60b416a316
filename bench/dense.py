"""Dense products: the float64 one that checks a result, and the ones that race as peers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import linear

from torch_spmm._compare.peers import Entrant, MakeCall, Operands, on_each

from . import cublas

Check = Callable[[Tensor], None]
CHECKED_ROWS = 64  # of a layer's result; all of a large batch would take longer than the race


def checker(w: Tensor, a: Tensor, precision: str, *, by_cublas: bool = False) -> Check:
    """Every element against float64, within a bound that scales with |w| |a|.

    By default PyTorch lets cuBLAS round the parts of a long sum to the dtype.
    """
    exact = w.double() @ a.double()
    per_product = 2**-10 if precision == "tf32" else 2**-23 * (4 + w.shape[1] ** 0.5)
    per_product += by_cublas * torch.finfo(w.dtype).eps
    bound = (w.double().abs() @ a.double().abs()).mul_(per_product)
    bound.add_(exact.abs().add_(torch.finfo(w.dtype).tiny), alpha=torch.finfo(w.dtype).eps)

    def check(result: Tensor) -> None:
        if wrong := int((~((result - exact).abs_() <= bound)).sum()):
            raise ArithmeticError(f"{wrong} of {result.numel()} elements differ from float64's")

    return check


def rough_layer_checker(x: Tensor, weight: Tensor, bias: Tensor | None) -> Check:
    """A dense layer may sum in half precision, so only a gross error fails this check."""
    wide_bias = None if bias is None else bias.double()
    exact = linear(x[:CHECKED_ROWS].double(), weight.double(), wide_bias)

    def check(result: Tensor) -> None:
        if not (result[:CHECKED_ROWS] - exact).norm() <= 0.1 * exact.norm():
            raise ArithmeticError("its result differs from float64's")

    return check


def _products(precision: str, on_gpu: bool) -> Iterator[tuple[str, MakeCall]]:
    yield "torch.mm", lambda w, a: partial(torch.mm, w, a)
    if on_gpu and precision == "float32":
        yield "SGEMM", cublas.Sgemm
    for rank in range(cublas.MOST_ALGORITHMS if on_gpu and precision != "float64" else 0):
        yield f"cuBLASLt {rank}", partial(cublas.Lt, tf32=precision == "tf32", rank=rank)


def product_peers(operands: Operands, precision: str, check: Check) -> list[Entrant]:
    variants = _products(precision, operands[0][0].is_cuda)
    return [Entrant("dense", on_each(make, operands), check, name) for name, make in variants]


def layer_peers(operands: Operands, bias: Tensor | None, check: Check) -> Sequence[Entrant]:
    """For pairs of an input and a weight. cuBLAS can be faster when the bias is added apart."""
    fused = on_each(lambda x, weight: partial(linear, x, weight, bias), operands)
    if bias is None:
        return [Entrant("dense", fused, check)]
    apart = on_each(lambda x, weight: lambda: linear(x, weight).add_(bias), operands)
    return [Entrant("dense", fused, check, "F.linear"), Entrant("dense", apart, check, "mm, add")]
