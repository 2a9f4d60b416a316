"""Drop-ins for torch.sparse.mm and torch.addmm."""

from typing import NamedTuple, TypeGuard

import torch
from torch import Tensor

from ._csr_arrays import CsrArrays, check_tensor, csr_arrays, is_sparse
from ._prepared import PreparedMatrix
from ._sparse_product import sparse_addmm, sparse_mm

Matrix = Tensor | PreparedMatrix


class SparseTimesDense(NamedTuple):
    """A product with the sparse operand first. If `transposed`, the wanted one's transpose."""

    arrays: CsrArrays
    dense: Tensor
    transposed: bool

    def restore(self, result: Tensor) -> Tensor:
        return result.mT.contiguous() if self.transposed else result


def as_tensor(matrix: Matrix) -> Tensor:
    return matrix.to_sparse_csr() if isinstance(matrix, PreparedMatrix) else matrix


def is_dense(matrix: Matrix) -> TypeGuard[Tensor]:
    return isinstance(matrix, Tensor) and not is_sparse(matrix)


def sparse_first(caller: str, a: Tensor, b: Tensor, reduce: str = "sum") -> SparseTimesDense | None:
    """Arranges a product with a dense side for the operators, or gives None if both are dense."""
    check_tensor(caller, "a", a)
    check_tensor(caller, "b", b)
    if not is_sparse(a) and not is_sparse(b):
        return None
    if a.dim() == 0 or b.dim() == 0 or a.shape[-1] != b.shape[-2 if b.dim() > 1 else 0]:
        raise RuntimeError(
            f"{caller}: expected b to have as many rows as a has columns, "
            f"but got shapes {tuple(a.shape)} and {tuple(b.shape)}"
        )
    if is_sparse(a):
        return SparseTimesDense(csr_arrays(caller, a, coalesced=reduce != "sum"), b, False)
    is_matrix = a.dim() > 1
    arrays = csr_arrays(caller, b, transposed=True, coalesced=reduce != "sum")
    return SparseTimesDense(arrays, a.mT if is_matrix else a, is_matrix)


def _is_csr_times_dense(a: Tensor, b: Tensor) -> bool:
    return isinstance(a, Tensor) and a.layout == torch.sparse_csr and is_dense(b)


def are_sparse(a: Matrix, b: Matrix) -> bool:
    return not is_dense(b) and not is_dense(a) and all(isinstance(m, Matrix) for m in (a, b))


def mm(a: Matrix, b: Matrix, reduce: str = "sum", *, layout: torch.layout | None = None) -> Tensor:
    """``a @ b``, where either side may be dense, CSR, CSC, COO, BSR, BSC or prepared.

    With a dense side, which may be a vector, a matrix or a batch, the result is dense. ``reduce``
    then combines the products of the stored entries: "sum" (or "add"), "mean", "amax" or "amin";
    with no entries the result is 0. An uncoalesced COO tensor counts as if it were coalesced.

    Two sparse matrices give a sparse one with sorted columns and no repeats. Its ``layout`` is
    ``torch.sparse_csr``, ``torch.sparse_coo`` or ``torch.strided``; by default COO if both operands
    are, as from ``torch.sparse.mm``, and else CSR.

    CSR or a prepared matrix on the left and CSC on the right are used as they are. Anything else
    is converted on every call, which waits for the device.
    """
    caller = "torch_spmm.mm"
    reduce = "sum" if reduce == "add" else reduce
    if are_sparse(a, b):
        if reduce != "sum":
            raise ValueError(
                f"{caller}: expected reduce to be 'sum' for two sparse operands, but got {reduce!r}"
            )
        return sparse_mm(caller, as_tensor(a), as_tensor(b), layout)
    if layout not in (None, torch.strided):
        raise ValueError(
            f"{caller}: expected layout to be None or torch.strided, as a product with a dense "
            f"operand is dense, but got {layout}"
        )
    if isinstance(a, PreparedMatrix) and is_dense(b):
        return a._multiply(b, reduce=reduce)
    a, b = as_tensor(a), as_tensor(b)
    result: Tensor
    if _is_csr_times_dense(a, b):
        result = torch.ops.spmm.csr_mm.default(a, b, reduce=reduce)
    elif product := sparse_first(caller, a, b, reduce):
        result = product.restore(
            torch.ops.spmm.csr_mm_arrays(*product.arrays, product.dense, reduce=reduce)
        )
    elif reduce == "sum":
        result = torch.matmul(a, b)
    else:
        raise ValueError(
            f"{caller}: expected reduce to be 'sum' for two dense operands, but got {reduce!r}"
        )
    return result


def addmm(input: Tensor, a: Matrix, b: Matrix, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """``beta * input + alpha * (a @ b)``, for the operands that :func:`mm` takes.

    ``input`` is dense and broadcasts to the result. With ``beta=0`` its contents are ignored.
    Two dense operands go to ``torch.addmm``, and so must be matrices. With two sparse ones,
    ``input`` may be sparse too, and the result then is.
    """
    caller = "torch_spmm.addmm"
    check_tensor(caller, "input", input)
    if are_sparse(a, b):
        return sparse_addmm(caller, input, as_tensor(a), as_tensor(b), beta, alpha)
    if is_sparse(input):
        raise RuntimeError(f"{caller}: expected input to be dense, but got {input.layout}")
    if isinstance(a, PreparedMatrix) and is_dense(b):
        return a._multiply(b, input, beta=beta, alpha=alpha)
    a, b = as_tensor(a), as_tensor(b)
    result: Tensor
    if _is_csr_times_dense(a, b):
        result = torch.ops.spmm.csr_addmm.default(input, a, b, beta=beta, alpha=alpha)
    elif product := sparse_first(caller, a, b):
        input = torch.atleast_2d(input).mT if product.transposed else input
        result = product.restore(
            torch.ops.spmm.csr_addmm_arrays(
                input, *product.arrays, product.dense, beta=beta, alpha=alpha
            )
        )
    else:
        result = torch.addmm(input, a, b, beta=beta, alpha=alpha)
    return result
