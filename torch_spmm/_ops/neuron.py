"""The neurons."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .common import check_devices


def _lif(
    x: Tensor,
    weight: Sequence[Tensor],
    beta: Tensor,
    threshold: Tensor,
    state: Sequence[Tensor],
    bias: Tensor | None,
    alpha: float,
    offset: float,
    v_reset: float,
    reset: str,
    timing: str,
    inclusive: bool,
    counts: bool,
    gain: Tensor | None = None,
    trace: bool = False,
) -> list[Tensor]:
    given = (each for each in (beta, threshold, bias, gain) if each is not None)
    check_devices("spmm::lif", x, *weight, *state, *(e for e in given if e.dim() or not e.is_cpu))
    step, wide = x.shape[1:], torch.promote_types(x.dtype, torch.float32)
    spikes = x.new_empty(x.shape)
    if counts:
        spikes = x.new_empty(step, dtype=torch.float64 if x.shape[0] > 1 << 24 else wide)
    last = [x.new_empty(step, dtype=torch.bool)] if weight else []
    traces = [x.new_empty(x.shape, dtype=wide)] if trace else []
    return [spikes, x.new_empty(step, dtype=wide), *last, *traces]


torch.library.register_fake("spmm::_lif", _lif)
