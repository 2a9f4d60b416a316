"""The matrix with its zeros."""

import torch
from torch import Tensor

from .._layouts import CsrArrays, entry_rows


def scattered(values: Tensor, places: Tensor, size: int) -> Tensor:
    """Repeats add up, and are rounded once."""
    wide = torch.promote_types(values.dtype, torch.float32)
    flat = values.new_zeros(size, dtype=wide)
    return flat.index_put_((places,), values.to(wide), accumulate=True).to(values.dtype)


def to_dense(a: CsrArrays, columns: int) -> Tensor:
    rows = len(a.crow) - 1
    places = entry_rows(a.crow, len(a.col)).long() * columns + a.col
    return scattered(a.values, places, rows * columns).view(rows, columns)
