"""Drop-ins for torch.sparse.mm and torch.addmm."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeGuard

import torch
from torch import Tensor

from ._csr_arrays import CsrArrays, check_tensor, csr_arrays, is_sparse
from ._factors import ONES, Factor, Factors, are_numbers, check_factors, factors_of, scaled_sum
from ._ops.common import check_out
from ._prepared import PreparedOperand
from ._prepared.storage import Operands, multiply
from ._sparse_product import sparse_addmm, sparse_mm

Matrix = Tensor | PreparedOperand

_ops = torch.ops.spmm


class SparseTimesDense(NamedTuple):
    """A product with the sparse operand first. If `transposed`, the wanted one's transpose."""

    arrays: CsrArrays
    dense: Tensor
    transposed: bool

    def restore(self, result: Tensor) -> Tensor:
        return result.mT.contiguous() if self.transposed else result


def as_tensor(matrix: Matrix) -> Tensor:
    return matrix.to_sparse_csr() if isinstance(matrix, PreparedOperand) else matrix


def is_dense(matrix: Matrix) -> TypeGuard[Tensor]:
    return isinstance(matrix, Tensor) and not is_sparse(matrix)


def sparse_first(caller: str, a: Tensor, b: Tensor, reduce: str = "sum") -> SparseTimesDense | None:
    """Arranges a product with a dense side as CSR, or gives None if both are dense.

    It checks the indices and merges what `reduce` needs merged, and so waits for the device.
    """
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


def are_sparse(a: Matrix, b: Matrix) -> bool:
    return not is_dense(b) and not is_dense(a) and all(isinstance(m, Matrix) for m in (a, b))


def _copied(caller: str, out: Tensor | None, compute: Callable[[], Tensor]) -> Tensor:
    """For the products that have no operator that writes into `out`."""
    if out is None:
        return compute()
    with torch.autocast("cuda" if out.is_cuda else "cpu", enabled=False):
        result = compute()
    if is_sparse(result):
        raise RuntimeError(f"{caller}: expected no out for a result of layout {result.layout}")
    check_out(caller, out, result)
    return out.copy_(result)


def _check_dense(caller: str, name: str, value: Tensor) -> None:
    check_tensor(caller, name, value)
    if is_sparse(value):
        raise RuntimeError(f"{caller}: expected {name} to be dense, but got {value.layout}")


def _with_prepared(
    matrix: Operands,
    b: Tensor,
    input: Tensor | None,
    factors: Factors,
    reduce: str,
    linear: bool,
    out: Tensor | None,
) -> Tensor:
    if linear and input is not None and input.shape != (matrix[2],):
        # The linear form adds only a bias, so this is the product of the transposes.
        if b.dim() < 2:
            return _with_prepared(matrix, b, input, factors, reduce, False, out)
        input, target = torch.atleast_2d(input).mT, None if out is None else out.mT
        result = _with_prepared(matrix, b.mT, input, factors, reduce, False, target)
        return result.mT.contiguous() if out is None else out
    if out is not None:
        _ops._prepared_general_into.default(out, *matrix, b, input, *factors, reduce, linear)
        return out
    if are_numbers(factors):
        beta, alpha = factors[:2]
        return multiply(matrix, b, input, beta=beta, alpha=alpha, reduce=reduce, linear=linear)
    scaled: Tensor = _ops._prepared_general.default(*matrix, b, input, *factors, reduce, linear)
    return scaled


def _dense_product(
    caller: str, a: Tensor, b: Tensor, input: Tensor | None, factors: Factors, reduce: str
) -> Tensor:
    if reduce != "sum":
        raise ValueError(
            f"{caller}: expected reduce to be 'sum' for two dense operands, but got {reduce!r}"
        )
    if input is None:
        return torch.matmul(a, b)
    if are_numbers(factors):
        return torch.addmm(input, a, b, beta=factors[0], alpha=factors[1])
    return scaled_sum(caller, torch.mm(a, b), input, factors)


def _merged_product(caller: str, a: Tensor, b: Tensor, reduce: str) -> Tensor:
    product = sparse_first(caller, a, b, reduce)
    assert product is not None
    return product.restore(_ops.csr_mm_arrays(*product.arrays, product.dense, reduce))


def _with_dense(
    caller: str,
    a: Matrix,
    b: Matrix,
    input: Tensor | None,
    factors: Factors,
    reduce: str,
    out: Tensor | None,
) -> Tensor:
    """A product of which at most one operand is sparse or prepared."""
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        if isinstance(a, PreparedOperand) and isinstance(b, Tensor):
            return _with_prepared(a._operands(), b, input, factors, reduce, False, out)
        if isinstance(b, PreparedOperand) and isinstance(a, Tensor):
            return _with_prepared(b._operands(True), a, input, factors, reduce, True, out)
        name, wrong = ("b", b) if isinstance(a, Matrix) else ("a", a)
        raise TypeError(f"{caller}: expected {name} to be a tensor, but got {type(wrong).__name__}")

    sparse = a if is_sparse(a) else b
    layout = sparse.layout
    result: Tensor
    if layout == torch.strided:
        result = _copied(caller, out, partial(_dense_product, caller, a, b, input, factors, reduce))
    elif reduce != "sum" and layout == torch.sparse_coo and not sparse.is_coalesced():
        result = _copied(caller, out, partial(_merged_product, caller, a, b, reduce))
    elif out is not None:
        _ops._layout_product_into.default(result := out, a, b, input, *factors, reduce)
    elif sparse is b or layout != torch.sparse_csr or not are_numbers(factors):
        result = _ops._layout_product.default(a, b, input, *factors, reduce)
    elif input is None:
        result = _ops.csr_mm.default(a, b, reduce=reduce)
    else:
        result = _ops.csr_addmm.default(input, a, b, beta=factors[0], alpha=factors[1])
    return result


def mm(
    a: Matrix,
    b: Matrix,
    reduce: str = "sum",
    *,
    layout: torch.layout | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """``a @ b``, where either side may be dense, CSR, CSC, COO, BSR, BSC or prepared.

    With a dense side, which may be a vector, a matrix or a batch, the result is dense. ``reduce``
    then combines the products of the stored entries: "sum" (or "add"), "mean", "amax" or "amin";
    with no entries the result is 0. An uncoalesced COO tensor counts as if it were coalesced.

    Two sparse matrices give a sparse one with sorted columns and no repeats. Its ``layout`` is
    ``torch.sparse_csr``, ``torch.sparse_coo`` or ``torch.strided``; by default COO if both operands
    are, as from ``torch.sparse.mm``, and else CSR.

    A dense result goes into ``out`` if that is given, which must have its shape, dtype and device.

    With a dense side nothing waits for the device, but for the first use of a prepared matrix's
    transpose, and a reduction other than the sum over an uncoalesced COO tensor.
    """
    caller = "torch_spmm.mm"
    reduce = "sum" if reduce == "add" else reduce
    if out is not None:
        _check_dense(caller, "out", out)
    if are_sparse(a, b):
        if reduce != "sum":
            raise ValueError(
                f"{caller}: expected reduce to be 'sum' for two sparse operands, but got {reduce!r}"
            )
        layout = torch.strided if layout is None and out is not None else layout
        return _copied(caller, out, partial(sparse_mm, caller, as_tensor(a), as_tensor(b), layout))
    if layout not in (None, torch.strided):
        raise ValueError(
            f"{caller}: expected layout to be None or torch.strided, as a product with a dense "
            f"operand is dense, but got {layout}"
        )
    return _with_dense(caller, a, b, None, ONES, reduce, out)


def addmm(
    input: Tensor,
    a: Matrix,
    b: Matrix,
    *,
    beta: Factor = 1,
    alpha: Factor = 1,
    out: Tensor | None = None,
) -> Tensor:
    """``beta * input + alpha * (a @ b)``, for the operands and the ``out`` that :func:`mm` takes.

    ``input`` is dense and broadcasts to the result; it may be ``out``. With ``beta=0`` its contents
    are ignored. ``beta`` and ``alpha`` may be tensors of one element, which the kernel reads on the
    device. Two dense operands must be matrices, as for ``torch.addmm``. With two sparse ones,
    ``input`` may be sparse too, and the result then is.
    """
    caller, factors = "torch_spmm.addmm", factors_of(beta, alpha)
    if out is not None:
        _check_dense(caller, "out", out)
    if not are_sparse(a, b):
        _check_dense(caller, "input", input)
        return _with_dense(caller, a, b, input, factors, "sum", out)
    check_tensor(caller, "input", input)
    check_factors(caller, factors)
    operands = input, as_tensor(a), as_tensor(b), float(beta), float(alpha)
    return _copied(caller, out, partial(sparse_addmm, caller, *operands))
