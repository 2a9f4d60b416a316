"""The packers, a module for each layout; csrc/kernels/prepared/layouts.cpp lists the kernels'."""

from collections.abc import Mapping
from typing import Protocol

from torch import Tensor

from ..source import Source
from . import block_plan, blocks, csr, dense, row_plan, tiles, two_of_four


class Layout(Protocol):
    """What each of these modules defines, under the names in its layout.cpp, for any device."""

    def survey(self, source: Source) -> dict[str, int] | None:
        """About the numbers that packing would give; or None if the layout cannot hold it."""

    def pack(self, source: Source) -> dict[str, Tensor]:
        """New tensors, for a source that passed the survey."""

    def numbers(self, tensors: Mapping[str, Tensor]) -> dict[str, int]: ...

    def is_sound(self, tensors: Mapping[str, Tensor], shape: tuple[int, int]) -> bool:
        """Whether stored indices of the right sizes make sense."""


LAYOUTS: dict[str, Layout] = {
    "csr": csr,
    "tiles": tiles,
    "two_of_four": two_of_four,
    "blocks": blocks,
    "block_plan": block_plan,
    "row_plan": row_plan,
    "dense": dense,
}
