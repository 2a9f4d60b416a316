"""Splits a matrix, and makes sure that all ranks agree on it."""

from itertools import accumulate
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist
from torch import Tensor

from .._layouts import CsrArrays, check_tensor, csr_arrays, is_sparse
from .._load import DTYPES
from ._sharded import ShardedMatrix, even_bounds

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

_CALLER = "torch_spmm.distributed.shard_rows"


def _checked_arrays(a: Tensor) -> CsrArrays:
    check_tensor(_CALLER, "a", a)
    if not is_sparse(a) or a.dim() != 2 or a.dtype not in DTYPES:
        raise RuntimeError(
            f"{_CALLER}: expected a to be one sparse matrix of a dtype in {DTYPES}, "
            f"but got {a.layout}, {a.dtype} and shape {tuple(a.shape)}"
        )
    arrays = csr_arrays(_CALLER, a.detach())
    torch.ops.spmm._csr_validate(arrays.crow, arrays.col, a.shape[1], _CALLER)
    return arrays


def _balanced_bounds(crow: Tensor, ranks: int) -> list[int]:
    """Each cut is at the row boundary that is nearest to an equal share of the entries."""
    crow, rows = crow.long().contiguous(), len(crow) - 1
    if (nnz := int(crow[-1])) == 0:
        return even_bounds(rows, ranks)
    shares = torch.arange(1, ranks, device=crow.device) * nnz // ranks
    after = torch.searchsorted(crow, shares).clamp_min(1)
    is_nearer = shares - crow[after - 1] < crow[after] - shares
    return [0, *(after - is_nearer.long()).tolist(), rows]


def _checksum(array: Tensor) -> int:
    bits = array.contiguous().view(torch.int16) if len(array) else array.short()
    return sum(int(part.sum()) for part in bits.split(1 << 24))


def _from_every_rank(numbers: list[int], mesh: "DeviceMesh") -> list[list[int]]:
    own = torch.tensor(numbers, device=mesh.device_type)
    gathered = [torch.empty_like(own) for _ in range(mesh.size())]
    dist.all_gather(gathered, own, mesh.get_group())
    return [each.tolist() for each in gathered]


def shard_rows(a: Tensor, mesh: "DeviceMesh", *, local: bool = False) -> ShardedMatrix:
    """Gives each rank of a one-dimensional mesh a run of rows, with about equally many entries.

    Every rank calls this with the same sparse matrix, on any device, and keeps a copy of its own
    rows alone. With ``local=True``, ``a`` is just this rank's rows, with all the columns; the
    ranks' rows follow each other, and are not moved. If one rank's matrix is invalid, all raise.
    """
    if getattr(mesh, "ndim", None) != 1:
        raise RuntimeError(
            f"{_CALLER}: expected mesh to be a DeviceMesh of one dimension, such as mesh['name'] "
            f"of a larger one, but got {mesh!r}"
        )
    ranks, rank = mesh.size(), mesh.get_local_rank()
    try:
        crow, col, values = _checked_arrays(a)
    except (RuntimeError, TypeError):
        _from_every_rank([-1] * 5, mesh)
        raise
    about = _from_every_rank([local, DTYPES.index(a.dtype), *a.shape[::-1], len(col)], mesh)
    for other, its in enumerate(about):
        if its[0] < 0:
            raise RuntimeError(f"{_CALLER}: the matrix of rank {other} is invalid")
    for other, its in enumerate(about):
        if its[:3] != about[0][:3] or (not local and its != about[0]):
            found = [
                f"{DTYPES[x[1]]} {x[3]} x {x[2]} with {x[4]} entries, local={bool(x[0])}"
                for x in (about[0], its)
            ]
            raise RuntimeError(
                f"{_CALLER}: expected one matrix, or with local=True rows of one, "
                f"but rank 0 has {found[0]}, and rank {other} has {found[1]}"
            )

    if local:
        bounds = [0, *accumulate(its[3] for its in about)]
    else:
        bounds = _balanced_bounds(crow, ranks)
        marks = [*bounds, *map(_checksum, (crow.int(), col.int(), values))]
        if any(its != marks for its in _from_every_rank(marks, mesh)):
            raise RuntimeError(f"{_CALLER}: expected one matrix, but the ranks' entries differ")
        crow = crow[bounds[rank] : bounds[rank + 1] + 1]
        entries = slice(int(crow[0]), int(crow[-1]))
        crow, col, values = crow - crow[0], col[entries], values[entries]
    own = CsrArrays(*(each.to(mesh.device_type, copy=True) for each in (crow, col, values)))
    return ShardedMatrix(own, a.shape[1], bounds, mesh)
