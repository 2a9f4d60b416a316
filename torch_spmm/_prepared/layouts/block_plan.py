"""Which 32 x 32 blocks hold an entry; see csrc/kernels/prepared/blocks/view.h.

The tile kernels take the transpose, so a strip is 32 rows here, and a step 32 columns.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from ..._csr_arrays import columns_rise
from ..source import Source
from .tiles import are_pointers

BLOCK = 32
_STRIPS = 8  # in a group


def _groups_and_steps(source: Source) -> tuple[int, int]:
    return -(-source.rows // (BLOCK * _STRIPS)), -(-source.columns // BLOCK)


def is_small(source: Source) -> bool:
    """Whether the plan is small beside the values."""
    groups, steps = _groups_and_steps(source)
    fits = 4 * groups * (steps + _STRIPS) <= source.nnz * source.dtype.itemsize // 8
    return source.suits_gpu_kernels and fits


def live_blocks(source: Source) -> Tensor:
    """Whether each holds an entry, by strip and step."""
    groups, steps = _groups_and_steps(source)
    live = source.zeros(groups * _STRIPS, steps, dtype=torch.bool)
    for slab in source.slabs():
        live[(slab.first + slab.row) // BLOCK, slab.col // BLOCK] = True
    return live


def indices(live: Tensor) -> dict[str, Tensor]:
    quarters = 15 << torch.arange(0, 32, 4, device=live.device)[:, None]
    return {
        "words": (live.view(-1, _STRIPS, live.shape[1]) * quarters).sum(1).int().flatten(),
        "strips": torch.nn.functional.pad(live.sum(1).cumsum(0), (1, 0)).int(),
        "steps": live.nonzero()[:, 1].int(),
    }


def survey(source: Source) -> dict[str, int] | None:
    """The blocks are made in scratch, which may take twice the CSR arrays. Columns must rise.

    Without `may_pad`, every element of every block must be stored; and blocks must come in pairs of
    strips, as the kernels multiply two together.
    """
    if not is_small(source) or not (source.options.may_pad or source.nnz % BLOCK**2 == 0):
        return None
    live, nnz = live_blocks(source), source.nnz
    size, value_bytes = int(live.sum()) * BLOCK**2, source.dtype.itemsize
    fits = size * value_bytes <= 2 * nnz * (value_bytes + 4)
    fits = fits and (source.given is None or columns_rise(source.given.crow, source.given.col))
    may_run = source.options.may_pad or (size == nnz and torch.equal(live[0::2], live[1::2]))
    return {"blocks": size // BLOCK**2} if fits and may_run else None


def pack(source: Source) -> dict[str, Tensor]:
    return indices(live_blocks(source))


def numbers(tensors: Mapping[str, Tensor]) -> dict[str, int]:
    return {"blocks": tensors["steps"].numel()}


def is_sound(tensors: Mapping[str, Tensor], shape: tuple[int, int]) -> bool:
    strips, steps = tensors["strips"], tensors["steps"]
    if not are_pointers(strips, len(steps)) or ((steps < 0) | (steps >= shape[1] / BLOCK)).any():
        return False
    return bool(torch.isin((steps.diff() <= 0).nonzero() + 1, strips).all())
