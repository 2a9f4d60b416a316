"""Sends PyTorch's own sparse products to our kernels. csrc/ops/routing/ decides which."""

import threading

import torch

_lock = threading.Lock()
_open_blocks: list["Switch"] = []


def _set_routing(on: bool) -> bool:
    """Returns whether it was on before."""
    if torch.compiler.is_dynamo_compiling():  # tracing the operator would already run it
        return bool(torch.compiler.disable(_set_routing)(on))
    return bool(torch.ops.spmm._set_routing(on))


class Switch:
    """Switches routing at once. As a context manager, it also restores the earlier state."""

    def __init__(self, on: bool) -> None:
        self._on = on
        with _lock:
            self._before = _set_routing(on)

    def __enter__(self) -> None:
        with _lock:
            if _set_routing(self._on) != self._on:  # something has switched it back since
                self._before = not self._on
            _open_blocks.append(self)

    def __exit__(self, *exception: object) -> None:
        with _lock:
            place = _open_blocks.index(self)
            del _open_blocks[place]
            if place == len(_open_blocks):
                _set_routing(self._before)
            else:
                # A later block, of another thread or task, is still open and restores in our place.
                _open_blocks[place]._before = self._before


def enable() -> Switch:
    """Makes PyTorch's products of a sparse and a dense tensor run our kernels, in every thread.

    That covers ``torch.sparse.mm``, ``@``, ``mm``, ``addmm``, ``mv`` and ``F.linear``. What we do
    not support, or are slower at, stays with PyTorch, and so do the formulas for gradients. In a
    ``with`` statement, the earlier state returns at the end of the block.
    """
    return Switch(True)


def disable() -> Switch:
    """Gives PyTorch its own kernels back. Like :func:`enable`, it also works in a ``with``."""
    return Switch(False)
