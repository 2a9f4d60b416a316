"""Whether a packed layer is expected to be faster or smaller than the one that it would replace."""

from typing import NamedTuple

import torch

from ..._card import card_of
from ..._prepared import plan
from ..._prepared.storage import Storage

MOST_MEMORY = 0.85  # of the original's; past it, any gain in speed is not from the zeros
LEAST_GAIN = 1.1  # the cost models are no more precise
LEAST_SPEED = 0.8  # at some batch, of a layer that only gets smaller

_BATCHES = (1, 16, 256, 4096)
# A convolution has a row for each pixel. These are ResNet's last and first stages at 224 x 224.
_PIXELS = (7 * 7, 56 * 56)
# On the CPU, the views around a convolution cost about a second call. Measured on one core.
_VIEWS_MICROSECONDS = 18
# An estimate, for a copy that transposes: it reads and writes, at half the speed of a plain one.
_COPIED_BYTES_PER_MICROSECOND, _LAUNCH_MICROSECONDS = 6e5, 2


class Use(NamedTuple):
    """How the layer will be called."""

    batch: int | None
    is_convolution: bool = False
    is_channels_last: bool = False

    @property
    def usual_rows(self) -> int | None:
        return self.batch and self.batch * (_PIXELS[0] if self.is_convolution else 1)

    def rows(self) -> dict[str, int]:
        """The numbers of rows to judge by, under their names in the report."""
        if not self.is_convolution:
            return {f"batch {each}": each for each in ([self.batch] if self.batch else _BATCHES)}
        # Squeeze-and-excitation blocks and classifiers have one pixel for each image.
        counts = [self.batch * each for each in (1, *_PIXELS)] if self.batch else _PIXELS
        return {f"{count} pixel{'s' * (count > 1)}": count for count in counts}


def _dense_time(storage: Storage, use: Use, rows: int) -> float:
    form, dtype, card = storage.form, storage.values.dtype, card_of(storage.values)
    dense = plan.form_of(form.shape, form.options, form.nnz, {"dense": {}})
    without_our_kernels = card._replace(generation=0)
    time = plan.cost(dense, dtype, without_our_kernels, rows)[0]
    if card.gpu is None:
        return time
    allows_tf32 = torch.backends.cudnn.conv.fp32_precision == "tf32"  # type: ignore[attr-defined]
    if use.is_convolution and dtype == torch.float32 and allows_tf32 and card.generation >= 80:
        # The cost model follows the setting for products. TF32 takes up to twice float16's time.
        return min(time, 1.5 * plan.cost(dense, torch.float16, without_our_kernels, rows)[0])
    return time


def _sparse_time(storage: Storage, use: Use, rows: int) -> float:
    form, dtype, card = storage.form, storage.values.dtype, card_of(storage.values)
    time = plan.cost(form, dtype, card, rows)[0]
    if card.gpu is None:
        return time + _VIEWS_MICROSECONDS * use.is_convolution
    if use.is_convolution and not use.is_channels_last:  # the input and the result are transposed
        copied = rows * sum(form.shape) * dtype.itemsize
        return time + 2 * _LAUNCH_MICROSECONDS + copied / _COPIED_BYTES_PER_MICROSECOND
    return time


def speeds(storage: Storage, use: Use) -> dict[str, float]:
    """Over that of the dense layer, at each of `use.rows()`."""
    return {
        name: _dense_time(storage, use, rows) / _sparse_time(storage, use, rows)
        for name, rows in use.rows().items()
    }


def verdict(speeds: dict[str, float], share: float, use: Use) -> str | None:
    """What a layer gains that has those speeds and that share of the dense memory, if anything."""
    if share > MOST_MEMORY:
        return None
    speed = min(speeds.values()) if use.batch else max(speeds.values())
    if speed >= LEAST_GAIN:
        return "faster and smaller"
    return "smaller" if use.batch is None and speed >= LEAST_SPEED else None
