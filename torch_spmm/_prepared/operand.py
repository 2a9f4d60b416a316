"""What a prepared matrix and its transpose have in common as operands of a product."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .storage import Operands, multiply

if TYPE_CHECKING:
    from .matrix import PreparedMatrix

_MATMULS = (torch.Tensor.matmul, torch.matmul)


def _matmul(
    cls: object,
    function: object,
    types: object,
    arguments: Sequence[Any] = (),
    options: Mapping[str, object] | None = None,
) -> Any:  # noqa: ANN401
    """Without this, a tensor's `@` reaches `__rmatmul__` by an exception, which takes 18 us."""
    if function not in _MATMULS or len(arguments) != 2 or options:
        return NotImplemented
    a, b = arguments
    return a.__matmul__(b) if isinstance(a, PreparedOperand) else b.__rmatmul__(a)


# torch.compile would hand it `p @ b` with the operands swapped, so it must leave `@` to eager mode.
# This is the mark of torch.compiler.disable, without the seconds of importing the compiler.
_matmul._torchdynamo_disable = True  # type: ignore[attr-defined]


class PreparedOperand:
    def _operands(self, transposed: bool = False) -> Operands:
        """The operators' arguments for it, or for its transpose."""
        raise NotImplementedError

    def to_sparse_csr(self) -> Tensor:
        raise NotImplementedError

    def __matmul__(self, b: Tensor) -> Tensor:
        return multiply(self._operands(), b)

    def __rmatmul__(self, x: Tensor) -> Tensor:
        return multiply(self._operands(True), x, linear=True)

    __torch_function__: Any = classmethod(_matmul)


class TransposedMatrix(PreparedOperand):
    """``p.T``: a view of the prepared matrix ``p``, which is its own ``T``."""

    def __init__(self, matrix: "PreparedMatrix") -> None:
        self.T = matrix

    @property
    def shape(self) -> tuple[int, int]:
        return self.T.shape[1], self.T.shape[0]

    @property
    def dtype(self) -> torch.dtype:
        return self.T.dtype

    @property
    def device(self) -> torch.device:
        return self.T.device

    def __call__(self, b: Tensor) -> Tensor:
        return multiply(self._operands(), b)

    def to_sparse_csr(self) -> Tensor:
        """A CSR tensor with a copy of the present values."""
        crow, col, values = self._operands()[0][:3]
        return torch.sparse_csr_tensor(
            crow.clone(), col.clone(), values, self.shape, check_invariants=False
        )

    def __repr__(self) -> str:
        return f"{self.T!r}.T"

    def _operands(self, transposed: bool = False) -> Operands:
        return self.T._operands(not transposed)
