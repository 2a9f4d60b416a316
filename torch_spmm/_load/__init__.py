"""Matrices from files."""

import os

import torch
from torch import Tensor

DTYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


def load(
    path: str | os.PathLike[str],
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | None = None,
) -> Tensor:
    """The matrix in a file, as a CSR tensor with sorted columns and its repeats added up.

    Reads Matrix Market, SciPy's .npz, DLMC's .smtx and edge lists, compressed or not. An edge
    ``i j w`` is the entry (i, j) of a square matrix, counting from 0. ``dtype`` is by default
    PyTorch's; indices are int32 where they fit.

    A damaged, ambiguous or complex file raises ValueError, naming the file, the line and the cause.
    """
    dtype = torch.get_default_dtype() if dtype is None else dtype
    if dtype not in DTYPES:
        raise ValueError(f"torch_spmm.load: expected dtype to be one of {DTYPES}, but got {dtype}")
    from .detect import read  # SciPy is slow to import

    return read(os.fsdecode(path), dtype).to(device)
