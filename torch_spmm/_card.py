"""What the selection rules need to know of the device that a tensor is on."""

from typing import NamedTuple

import torch
from torch import Tensor


class Card(NamedTuple):
    """In the form that the private operators take, so that a test can pretend to have any card."""

    gpu: tuple[int, int] | None  # multiprocessors and shared bytes per block; None for the CPU
    generation: int  # of the code that is loaded on it; see csrc/kernels/tile/choice.h


def card_of(tensor: Tensor) -> Card:
    if not tensor.is_cuda:
        return Card(None, 0)
    about = torch.cuda.get_device_properties(tensor.device)
    gpu = about.multi_processor_count, about.shared_memory_per_block_optin  # type: ignore[attr-defined]
    return Card(gpu, int(torch.ops.spmm._generation(torch.empty(0, device=tensor.device))))
