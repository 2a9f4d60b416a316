"""The CSR arrays themselves."""

import torch

from ..._csr_arrays import CsrArrays
from ..source import Packing, Source


def is_allowed(source: Source) -> bool:
    return True


def longest_row(source: Source) -> int:
    """The entries of the longest row; or just a bound, where no kernel would gain from it."""
    is_useful = source.suits_gpu_kernels and source.nnz > 0
    return int(source.arrays.crow.diff().max()) if is_useful else source.nnz


def pack(source: Source) -> Packing:
    return Packing(source.arrays._asdict(), {"longest_row": longest_row(source)})


def unpack(packing: Packing, shape: tuple[int, int], dtype: torch.dtype) -> CsrArrays:
    return CsrArrays(**packing.tensors)


def write_values(source: Source, packing: Packing) -> None:
    packing.tensors["values"].copy_(source.arrays.values)
