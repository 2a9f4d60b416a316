"""Makes sure that all ranks mean the same before they exchange data, or that all of them raise.

Every check is one all-gather of the same size, so ranks that have reached different calls still
meet in it.
"""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

_NUMBERS = 6  # that a rank can tell the others, after the one that says whether it failed


class Call(NamedTuple):
    """A collective call of a sharded matrix."""

    name: str
    matrix: int  # its identity, or 0 where any matrix with those bounds will do
    bounds: Sequence[int]  # of the ranks' rows of the operand
    operand: Tensor | None = None

    def __str__(self) -> str:
        text = f"a {self.name} on the matrix {self.matrix % 2**32:08x} with rows at {self.bounds}"
        if self.operand is None:
            return text
        return f"{text}, {self.operand.dtype} and a width of {tuple(self.operand.shape[1:])}"


class Agreement:
    def __init__(self, mesh: "DeviceMesh", caller: str) -> None:
        self._mesh, self._caller = mesh, caller
        self._agreed: set[str] = set()

    def from_every_rank(self, numbers: Sequence[int], subject: str) -> list[list[int]]:
        """Raises if another rank has failed over its `subject`. Waits for the device."""
        gathered = self._gather([0, *numbers])
        for rank, (has_failed, *_) in enumerate(gathered):
            if has_failed:
                raise RuntimeError(
                    f"{self._caller}: the {subject} of rank {rank} is invalid; see its error"
                )
        return [each[1:] for each in gathered]

    @contextmanager
    def raising_everywhere(self) -> Iterator[None]:
        """For this rank's own checks. The others learn of a failure in their next check."""
        try:
            yield
        except Exception:
            if not self._is_capturing():
                self._gather([1])
            raise

    def require(self, call: Call) -> None:
        """Raises unless all ranks make this call."""
        text = str(call)
        if self._is_capturing():
            # A capture cannot wait for the device, and so relies on an earlier call.
            if text not in self._agreed:
                raise RuntimeError(
                    f"{self._caller}: expected an eager call before a CUDA graph captures {text}"
                )
            return
        own = [-1, 0, call.matrix, zlib.crc32(text.encode()), zlib.adler32(text.encode())]
        gathered = self.from_every_rank(own, "operand")
        for rank, its in enumerate(gathered):
            if its != gathered[self._mesh.get_local_rank()]:
                raise RuntimeError(
                    f"{self._caller}: expected all ranks to make the same call, with one matrix, "
                    f"width and dtype, but rank {rank} differs from this one, which has {text}"
                )
        self._agreed.add(text)

    def _is_capturing(self) -> bool:
        return self._mesh.device_type == "cuda" and torch.cuda.is_current_stream_capturing()

    def _gather(self, numbers: list[int]) -> list[list[int]]:
        padded = numbers + [0] * (1 + _NUMBERS - len(numbers))
        own = torch.tensor(padded, device=self._mesh.device_type)
        gathered = own.new_empty(self._mesh.size() * len(own))
        dist.all_gather_into_tensor(gathered, own, self._mesh.get_group())
        rows: list[list[int]] = gathered.view(-1, len(own)).tolist()
        return rows
