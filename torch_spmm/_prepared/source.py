"""What a layout is packed from, and what packing gives."""

from typing import NamedTuple

from torch import Tensor

from .._card import Card
from .._csr_arrays import CsrArrays, entry_rows


class Options(NamedTuple):
    may_pad: bool  # allows layouts that multiply absent entries as zeros
    allow_dense: bool
    width: int | None = None  # leaves out the layouts that lose at this width of b


class Source(NamedTuple):
    """One valid matrix, and the card that it is packed for."""

    arrays: CsrArrays
    columns: int
    options: Options
    card: Card

    @property
    def rows(self) -> int:
        return len(self.arrays.crow) - 1

    @property
    def nnz(self) -> int:
        return len(self.arrays.col)

    @property
    def budget(self) -> int:
        """The most bytes that a sparse layout may take: twice those of the CSR arrays."""
        return 2 * sum(array.nbytes for array in self.arrays)

    @property
    def suits_gpu_kernels(self) -> bool:
        return self.card.gpu is not None and max(self.rows, self.columns) < 1 << 30

    def coordinates(self) -> tuple[Tensor, Tensor]:
        """The row and the column of each entry, as int64."""
        return entry_rows(self.arrays.crow, self.nnz), self.arrays.col.long()


class Packing(NamedTuple):
    """One matrix in one layout, under the names that the layout's layout.cpp gives.

    A tensor of another name stays in Python, and serves to write new values.
    """

    tensors: dict[str, Tensor]
    numbers: dict[str, int]
