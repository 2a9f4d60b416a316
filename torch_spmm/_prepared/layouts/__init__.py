"""The packers, a module for each layout; csrc/kernels/prepared/layouts.cpp lists the kernels'."""

from typing import Protocol

import torch

from ..._csr_arrays import CsrArrays
from ..source import Packing, Source
from . import blocks, csr, dense, panel, tiles, two_of_four


class Layout(Protocol):
    """What each of these modules defines. All of it works on any device."""

    def is_allowed(self, source: Source) -> bool:
        """Whether the options and the sizes allow it. The cost model says whether it pays."""

    def pack(self, source: Source) -> Packing | None:
        """None where the pattern does not suit it, or it would outgrow its budget."""

    def unpack(self, packing: Packing, shape: tuple[int, int], dtype: torch.dtype) -> CsrArrays:
        """An equal matrix. A layout that pads gives no stored zeros, and its repeats added up."""

    def write_values(self, source: Source, packing: Packing) -> None:
        """Writes new values of the same pattern in place, so that captured graphs see them."""


STORAGE = "csr"
LAYOUTS: dict[str, Layout] = {
    "csr": csr,
    "panel": panel,
    "tiles": tiles,
    "two_of_four": two_of_four,
    "blocks": blocks,
    "dense": dense,
}
