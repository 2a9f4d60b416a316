"""Splits a matrix, and makes sure that all ranks agree on it."""

from itertools import accumulate
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .._csr_arrays import CsrArrays, check_tensor, csr_arrays, is_sparse
from .._origin import origin_of
from .._tensors import DTYPES
from ._agreement import Agreement
from ._sharded import ShardedMatrix, even_bounds

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

_CALLER = "torch_spmm.distributed.shard_rows"
_HASHED_AT_ONCE = 1 << 20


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


def _scrambled(keys: Tensor) -> Tensor:
    """Each bit of a key changes about half of those of its result. Products wrap around."""
    for factor in (0x2F1B_96D3_A4C7_E58B, 0x6C8E_35A9_D147_B2F5, 0x53D9_7A21_8E6B_C4A7):
        keys = keys * factor
        keys = keys ^ (keys >> 32 & 0xFFFF_FFFF)
    return keys


def _fingerprint(a: CsrArrays) -> int:
    """A sum of a hash of each entry's place and value, so the order within a row is free."""
    crow, total = a.crow.long().contiguous(), 0
    bits = {2: torch.int16, 4: torch.int32, 8: torch.int64}[a.values.element_size()]
    for first in range(0, len(a.col), _HASHED_AT_ONCE):
        col, values = (each[first : first + _HASHED_AT_ONCE] for each in (a.col, a.values))
        entries = torch.arange(first, first + len(col), device=col.device)
        places = _scrambled(_scrambled(torch.searchsorted(crow, entries, right=True)) + col)
        total += int(_scrambled(places + values.view(bits)).sum())
    return total % (1 << 63)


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
    agreement = Agreement(mesh, _CALLER)
    with agreement.raising_everywhere():
        arrays = crow, col, values = _checked_arrays(a)
    own = [local, DTYPES.index(a.dtype), *a.shape[::-1], len(col), _fingerprint(arrays)]
    about = agreement.from_every_rank(own, "matrix")
    for other, its in enumerate(about):
        if its[: 3 if local else 5] != about[0][: 3 if local else 5]:
            found = [
                f"{DTYPES[x[1]]} {x[3]} x {x[2]} with {x[4]} entries, local={bool(x[0])}"
                for x in (about[0], its)
            ]
            raise RuntimeError(
                f"{_CALLER}: expected one matrix, or with local=True rows of one, "
                f"but rank 0 has {found[0]}, and rank {other} has {found[1]}"
            )
        if not local and its != about[0]:
            raise RuntimeError(
                f"{_CALLER}: expected one matrix, but the entries differ on ranks 0 and {other}. "
                f"Pass the same on every rank, or each rank's own rows with local=True"
            )

    if local:
        bounds = [0, *accumulate(its[3] for its in about)]
    else:
        bounds = _balanced_bounds(crow, ranks)
        crow = crow[bounds[rank] : bounds[rank + 1] + 1]
        entries = slice(int(crow[0]), int(crow[-1]))
        crow, col, values = crow - crow[0], col[entries], values[entries]
    crow, col, values = (each.to(mesh.device_type, copy=True) for each in (crow, col, values))
    identity = hash(tuple(map(tuple, about)))  # hashes of integers are the same in every process
    shard = CsrArrays(crow, col, values)
    return ShardedMatrix(shard, a.shape[1], bounds, mesh, identity, origin_of(a))
