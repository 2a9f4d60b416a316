"""The neurons."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .common import check_devices


def _neurons(
    x: Tensor,
    state: Sequence[Tensor],
    names: str,
    tensors: Sequence[Tensor],
    numbers: Sequence[float],
    reset: str,
    timing: str,
    inclusive: bool,
    events: Sequence[Tensor],
    weight: Sequence[Tensor],
    delay: int,
    output: str,
    traced: int,
) -> list[Tensor]:
    placed = (each for each in tensors if each.dim() or not each.is_cpu)
    check_devices("spmm::lif", x, *state, *events, *weight, *placed)
    step, wide = x.shape[1:], torch.promote_types(x.dtype, torch.float32)
    if output == "counts":
        first = x.new_empty(step, dtype=torch.float64 if x.shape[0] > 1 << 24 else wide)
    else:
        first = x.new_empty(x.shape, dtype={"flags": torch.bool, "membranes": wide}.get(output))
    count = torch.ops.spmm._neuron_variables(names, timing)
    reached = [x.new_empty(step, dtype=wide) for _ in range(count)]
    if weight:
        reached.insert(1, x.new_empty((delay, *step) if delay > 1 else step, dtype=torch.bool))
    return [first, *reached, *(x.new_empty(x.shape, dtype=wide) for _ in range(min(traced, count)))]


torch.library.register_fake("spmm::_neurons", _neurons)
