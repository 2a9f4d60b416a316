"""The dtypes that the operators take, and how layers make and move the tensors that they hold."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

DTYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


@contextmanager
def setting_up() -> Iterator[None]:
    """Makes ordinary tensors, which can be updated later whatever the caller's mode is."""
    with torch.inference_mode(False), torch.no_grad():
        yield


def sparing(
    spared: Sequence[Tensor | None], fn: Callable[[Tensor], Tensor]
) -> Callable[[Tensor], Tensor]:
    """A function for `Module._apply` that leaves some tensors as they are."""
    return lambda tensor: tensor if any(tensor is each for each in spared) else fn(tensor)


def keeping_wide(
    wide: Sequence[Tensor | None], fn: Callable[[Tensor], Tensor]
) -> Callable[[Tensor], Tensor]:
    """A function for `Module._apply` that does not make some tensors halves.

    It is for the parameters of neurons: in bfloat16 a decay of 0.999 would be 1.
    """

    def moved(tensor: Tensor) -> Tensor:
        result = fn(tensor)
        is_too_narrow = result.element_size() < 4 and any(tensor is each for each in wide)
        return tensor.to(result.device) if is_too_narrow else result

    return moved


def describe(tensor: Tensor) -> str:
    return f"{tensor.dtype} of shape {tuple(tensor.shape)}"
