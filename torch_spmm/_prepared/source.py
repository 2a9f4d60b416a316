"""What a layout is packed from: a matrix that is read a slab at a time, to need little memory."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from .._card import card_of
from .._csr_arrays import CsrArrays, canonical, entry_rows

BAND = 32  # slabs start at multiples of so many rows
LEAST_FULL = 1 / 16  # the share of entries from which a packer may make a slab dense
_SLAB_ELEMENTS = 1 << 22


class Options(NamedTuple):
    may_pad: bool  # allows paths that multiply absent entries as zeros
    allow_dense: bool
    width: int | None = None  # of most products
    # A layer's weight may take any layout. Any other matrix keeps its entries as they were given.
    is_weight: bool = False


class Slab(NamedTuple):
    """The entries of some rows, sorted and with no repeats. `row` counts from `first`."""

    first: int
    rows: int
    row: Tensor
    col: Tensor
    values: Tensor


def row_ranges(shape: tuple[int, int]) -> list[tuple[int, int]]:
    """The first row and the count of rows of each slab of a dense matrix."""
    step = max(_SLAB_ELEMENTS // (BAND * max(shape[1], 1)), 1) * BAND
    return [(first, min(step, shape[0] - first)) for first in range(0, shape[0], step)]


class Source:
    """One valid matrix: its CSR arrays, or a function that gives a count of its dense rows.

    It is packed for the device and the dtype of `like`.
    """

    def __init__(
        self,
        matrix: CsrArrays | Callable[[int, int], Tensor],
        shape: tuple[int, int],
        like: Tensor,
        options: Options,
    ) -> None:
        self.matrix, self.shape, self.options = matrix, shape, options
        self.rows, self.columns = shape
        self.device, self.dtype, self.card = like.device, like.dtype, card_of(like)

    @classmethod
    def of_dense(cls, matrix: Tensor, like: Tensor, options: Options) -> "Source":
        def read(first: int, count: int) -> Tensor:
            return matrix.detach()[first : first + count].clone()

        return cls(read, (matrix.shape[0], matrix.shape[1]), like, options)

    @property
    def given(self) -> CsrArrays | None:
        """The arrays, if they are to be kept as they are."""
        is_kept = not self.options.is_weight or self.device.type == "meta"
        return self.matrix if isinstance(self.matrix, CsrArrays) and is_kept else None

    @cached_property
    def crow(self) -> Tensor:
        if self.given is not None:
            return self.given.crow.to(self.device)
        if isinstance(self.matrix, CsrArrays):
            counts = [each.row.bincount(minlength=each.rows) for each in self.slabs()]
        else:
            counts = [self.dense(*each).count_nonzero(1) for each in row_ranges(self.shape)]
        return torch.cat([self.zeros(1, dtype=torch.int64), *counts]).cumsum(0)

    @cached_property
    def nnz(self) -> int:
        return len(self.given.col) if self.given is not None else int(self.crow[-1])

    @property
    def suits_gpu_kernels(self) -> bool:
        return self.card.gpu is not None and max(self.shape) < 1 << 30

    def zeros(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return torch.zeros(shape, dtype=dtype or self.dtype, device=self.device)

    def dense(self, first: int, count: int) -> Tensor:
        assert not isinstance(self.matrix, CsrArrays)
        return self.matrix(first, count).to(self.device, self.dtype)

    @cached_property
    def _bounds(self) -> list[int]:
        """Packing takes up to about 200 bytes for each entry of a slab, and 12 for each element
        where it reads or makes the slab with its zeros.
        """
        before = (self.matrix.crow if isinstance(self.matrix, CsrArrays) else self.crow)[::BAND]
        most = (1 << 17) + min(self.rows * self.columns >> 9, 1 << 22)
        starts = (before // most).diff().nonzero()[:, 0].add(1).mul(BAND).tolist()
        given = len(self.matrix.col) if isinstance(self.matrix, CsrArrays) else math.inf
        has_zeros = given >= LEAST_FULL * self.rows * self.columns
        also = [first for first, _ in row_ranges(self.shape)] if has_zeros else []
        return sorted({0, *starts, *also, self.rows})

    def slabs(self) -> Iterator[Slab]:
        for first, end in pairwise(self._bounds):
            if not isinstance(self.matrix, CsrArrays):
                dense = self.dense(first, end - first)
                row, col = dense.nonzero(as_tuple=True)
                yield Slab(first, end - first, row, col, dense[row, col])
                continue
            crow = self.matrix.crow[first : end + 1]
            part = slice(*crow[[0, -1]].tolist())
            arrays = crow - crow[0], self.matrix.col[part], self.matrix.values.detach()[part]
            crow, col, values = canonical(
                CsrArrays(*(each.to(self.device) for each in arrays)), self.columns
            )
            row = entry_rows(crow, len(col))
            yield Slab(first, end - first, row, col.long(), values.to(self.dtype))
