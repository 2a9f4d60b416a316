"""What the selection rules need to know of the device that a tensor is on."""

from typing import NamedTuple

import torch
from torch import Tensor


class Card(NamedTuple):
    """In the form that the private operators take, so that a test can pretend to have any card."""

    # Multiprocessors, shared bytes per block, and the capability, as 90; or None for the CPU.
    gpu: tuple[int, int, int] | None
    generation: int  # of the code that is loaded on it; see csrc/kernels/tile/choice.h


def card_of(tensor: Tensor) -> Card:
    if not tensor.is_cuda:
        return Card(None, 0)
    about = torch.cuda.get_device_properties(tensor.device)
    shared_bytes = about.shared_memory_per_block_optin  # type: ignore[attr-defined]
    gpu = about.multi_processor_count, shared_bytes, 10 * about.major + about.minor
    return Card(gpu, int(torch.ops.spmm._generation(torch.empty(0, device=tensor.device))))
