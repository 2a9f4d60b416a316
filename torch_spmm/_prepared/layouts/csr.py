"""The CSR arrays, with the narrowest indices."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ..._csr_arrays import CsrArrays
from ..source import Source


def _numbers(crow: Tensor, nnz: int) -> dict[str, int]:
    return {"longest_row": nnz if crow.is_meta or nnz == 0 else int(crow.diff().max())}


def survey(source: Source) -> dict[str, int] | None:
    return _numbers(source.crow, source.nnz)


def pack(source: Source) -> dict[str, Tensor]:
    index = torch.int32 if max(source.nnz, source.columns) < 1 << 31 else torch.int64
    if source.given is not None:
        copies = (
            array.detach().to(source.device, kind, copy=True).contiguous()
            for array, kind in zip(source.given, (index, index, source.dtype), strict=True)
        )
        return CsrArrays(*copies)._asdict()
    col, values, done = source.zeros(source.nnz, dtype=index), source.zeros(source.nnz), 0
    for slab in source.slabs():
        part = slice(done, done := done + len(slab.col))
        col[part], values[part] = slab.col, slab.values
    return CsrArrays(source.crow.to(index), col, values)._asdict()


def numbers(tensors: Mapping[str, Tensor]) -> dict[str, int]:
    return _numbers(tensors["crow"], len(tensors["col"]))


def is_sound(tensors: Mapping[str, Tensor], shape: tuple[int, int]) -> bool:
    """Raises in place of False, to name the row."""
    caller = "torch_spmm: the checkpoint's matrix"
    torch.ops.spmm._csr_validate(tensors["crow"], tensors["col"], shape[1], caller)
    return True
