"""One rank's rows of a matrix, and its products."""

from typing import TYPE_CHECKING

import torch
import torch.distributed as dist
from torch import Tensor

from .._csr_arrays import CsrArrays, check_tensor, is_sparse
from .._origin import Origin, origin_of, tied
from ._agreement import Agreement, Call
from ._exchange import Exchange

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

_CALLER = "torch_spmm.distributed.ShardedMatrix"


def even_bounds(count: int, ranks: int) -> list[int]:
    """Where each rank's rows start and the last end, as torch.chunk and DTensor split them."""
    return [min(count, rank * -(-count // ranks)) for rank in range(ranks + 1)]


class ShardedMatrix:
    """Made by :func:`shard_rows`. A product gives each rank its own ``rows`` of the result."""

    def __init__(
        self,
        own: CsrArrays,
        columns: int,
        bounds: list[int],
        mesh: "DeviceMesh",
        identity: int,
        origin: Origin | None,
    ) -> None:
        """`identity` is the same on all ranks, and tells this matrix from any other."""
        self._own, self._bounds, self._mesh = own, bounds, mesh
        self._identity, self._origin = identity, origin
        self._agreement = Agreement(mesh, _CALLER)
        self._rank = mesh.get_local_rank()
        self.shape = torch.Size((bounds[-1], columns))
        self.dtype = own.values.dtype
        # A square matrix takes b as it gives its result, so that products chain.
        self._b_bounds = bounds if bounds[-1] == columns else even_bounds(columns, mesh.size())
        self._exchanges: dict[tuple[int, ...], Exchange] = {}

    @property
    def rows(self) -> slice:
        """The rows of the matrix, and of a result, that this rank has."""
        return slice(*self._bounds[self._rank : self._rank + 2])

    @property
    def b_rows(self) -> slice:
        """The rows of b that this rank passes with ``sharded=True``."""
        return slice(*self._b_bounds[self._rank : self._rank + 2])

    def to_local(self) -> Tensor:
        """A copy of this rank's rows, as a CSR tensor with all the columns."""
        shape = len(self._own.crow) - 1, self.shape[1]
        crow, col, values = (each.clone() for each in self._arrays())
        return torch.sparse_csr_tensor(crow, col, values, shape, check_invariants=False)

    def traffic(self) -> tuple[int, int]:
        """The rows of b that this rank sends and receives with ``sharded=True``. All ranks call."""
        self._agreement.require(Call("traffic", self._identity, self._b_bounds))
        exchange = self._exchange(self._b_bounds)
        return sum(exchange.sent), sum(exchange.received)

    def __call__(self, b: Tensor, *, sharded: bool = False) -> Tensor:
        """This rank's rows of ``a @ b``, for a dense vector or matrix.

        ``b`` is whole; or with ``sharded=True`` this rank's ``b_rows`` of it; or a DTensor that is
        replicated or sharded by rows. If it is sharded, all ranks call together, and all
        raise if their operands do not fit together.
        """
        placements = getattr(b, "placements", None)
        if not (sharded if placements is None else not placements[0].is_replicate()):
            b = self._checked(b, None)[0]
            whole: Tensor = torch.ops.spmm.csr_mm_arrays(*self._arrays(), b)
            return whole
        with self._agreement.raising_everywhere():
            b, bounds = self._checked(b, self._b_bounds)
            b = self._cast(b)
        assert bounds is not None
        self._agreement.require(Call("product", self._identity, bounds, b))
        with torch.autocast(b.device.type, enabled=False):
            return self._exchange(bounds).multiply(tied(b, self._origin))

    def __matmul__(self, b: Tensor) -> Tensor:
        return self(b)

    def gather(self, result: Tensor) -> Tensor:
        """The whole of a result, from each rank's rows. All ranks call, and all get it."""
        with self._agreement.raising_everywhere():
            check_tensor(_CALLER, "result", result)
            rows, device = len(self._own.crow) - 1, self._own.values.device
            if is_sparse(result) or result.shape[:1] != (rows,) or result.device != device:
                raise RuntimeError(
                    f"{_CALLER}: expected this rank's {rows} rows of a result, dense on {device}, "
                    f"but got {result.layout} of shape {tuple(result.shape)} on {result.device}"
                )
        self._agreement.require(Call("gather", 0, self._bounds, result))
        whole = result.new_empty(self.shape[0], *result.shape[1:])
        whole[self.rows] = result.detach()
        for rank, part in enumerate(whole.tensor_split(self._bounds[1:-1])):
            if part.numel():
                dist.broadcast(part, group=self._mesh.get_group(), group_src=rank)
        return tied(whole, origin_of(result))

    def _arrays(self) -> CsrArrays:
        return self._own._replace(values=tied(self._own.values, self._origin))

    def _checked(self, b: Tensor, bounds: list[int] | None) -> tuple[Tensor, list[int] | None]:
        """This rank's part of b, and where all ranks' parts start; a DTensor has its own bounds."""
        check_tensor(_CALLER, "b", b)
        if hasattr(b, "placements"):
            b, bounds = self._unwrap(b)
        rows = self.shape[1] if bounds is None else bounds[self._rank + 1] - bounds[self._rank]
        device = self._own.values.device
        if is_sparse(b) or b.dim() not in (1, 2) or len(b) != rows or b.device != device:
            raise RuntimeError(
                f"{_CALLER}: expected b to be dense, with {rows} rows on {device}, but got "
                f"{b.layout} of shape {tuple(b.shape)} on {b.device}. Pass all of b, or "
                f"b[matrix.b_rows] with sharded=True"
            )
        return b, bounds

    def _cast(self, b: Tensor) -> Tensor:
        if torch.is_autocast_enabled(b.device.type) and torch.float64 not in (b.dtype, self.dtype):
            return b.to(torch.get_autocast_dtype(b.device.type))
        if b.dtype != self.dtype:
            raise RuntimeError(f"{_CALLER}: expected b to be {self.dtype}, but got {b.dtype}")
        return b

    def _exchange(self, bounds: list[int]) -> Exchange:
        if tuple(bounds) not in self._exchanges:
            self._exchanges[tuple(bounds)] = Exchange(self._own, bounds, self._mesh.get_group())
        return self._exchanges[tuple(bounds)]

    def _unwrap(self, b: Tensor) -> tuple[Tensor, list[int] | None]:
        from torch.distributed.tensor import DTensor, Replicate, Shard

        is_ours = isinstance(b, DTensor) and b.device_mesh == self._mesh
        if (
            not isinstance(b, DTensor)
            or not is_ours
            or b.placements[0] not in (Replicate(), Shard(0))
            or b.shape[:1] != self.shape[1:]
        ):
            raise RuntimeError(
                f"{_CALLER}: expected a DTensor b to have {self.shape[1]} rows, and to be "
                f"Replicate() or Shard(0) on the matrix's mesh, "
                f"but got {getattr(b, '_spec', b)}"
            )
        is_split = b.placements[0] == Shard(0)
        return b.to_local(), even_bounds(len(b), self._mesh.size()) if is_split else None

    def __repr__(self) -> str:
        return (
            f"ShardedMatrix({self.shape[0]} x {self.shape[1]}, {self.dtype}; rank {self._rank} has "
            f"rows {self.rows.start}:{self.rows.stop} with {len(self._own.col)} entries)"
        )
