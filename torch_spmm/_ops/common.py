"""What the fake kernels share, and the kernels of the operators that belong to no family."""

import ctypes
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

# Kernels for vmap that call other operators, and so reach their rules.
DECOMPOSITIONS = torch.library.Library("spmm", "IMPL", "FuncTorchBatched")


class VmapInfo(Protocol):
    batch_size: int


def check_devices(op: str, *operands: Tensor | None) -> None:
    """One meta operand among real ones also leads here, and must not yield an unwritten result."""
    devices = {each.device for each in operands if each is not None}
    torch._check(
        len(devices) == 1, lambda: f"{op}: expected all operands on one device, but got {devices}"
    )


def check_out(op: str, out: Tensor, result: Tensor) -> None:
    def complaint() -> str:
        wanted, found = (f"{x.dtype} {list(x.shape)} on {x.device}" for x in (result, out))
        return f"{op}: expected out to be like the result, {wanted}, but got {found}"

    torch._check(
        (out.dtype, out.device, out.dim()) == (result.dtype, result.device, result.dim()), complaint
    )
    for own, wanted in zip(out.shape, result.shape, strict=True):
        torch._check(own == wanted, complaint)


def matrix_product(op: str, left: Tensor, right: Tensor, *others: Tensor | None) -> Tensor:
    check_devices(op, left, right, *others)

    def complaint() -> str:
        found = " and ".join(f"{each.dtype} {list(each.shape)}" for each in (left, right))
        return f"{op}: expected matrices [M, K] and [K, N] of one dtype, but got {found}"

    torch._check(left.dim() == right.dim() == 2 and left.dtype == right.dtype, complaint)
    torch._check(left.shape[1] == right.shape[0], complaint)
    return left.new_empty(left.shape[0], right.shape[1])


def _no_backward(grad: Tensor, size: Sequence[int], op: str) -> Tensor:
    return grad.new_empty(size)


torch.library.register_fake("spmm::_no_backward", _no_backward)

_ON_CPU = torch.library.Library("spmm", "IMPL", "CPU")
_ON_CPU.impl("_run_signal_handlers", ctypes.pythonapi.PyErr_CheckSignals)
