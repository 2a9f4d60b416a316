"""Products of two sparse tensors, in any of PyTorch's sparse layouts."""

import torch
from torch import Tensor

from ._csr_arrays import CsrArrays, canonical, compress, csr_arrays, entry_rows, is_sparse

_LAYOUTS = (torch.sparse_csr, torch.sparse_coo, torch.strided)


def _check_shapes(caller: str, a: Tensor, b: Tensor) -> None:
    if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[0]:
        raise RuntimeError(
            f"{caller}: expected two sparse operands to be matrices [M, K] and [K, N], "
            f"but got shapes {tuple(a.shape)} and {tuple(b.shape)}"
        )


def _product(caller: str, a: Tensor, b: Tensor, *, unrounded: bool = False) -> CsrArrays:
    _check_shapes(caller, a, b)
    is_csc = b.layout == torch.sparse_csc
    left, right = csr_arrays(caller, a), csr_arrays(caller, b, transposed=is_csc)
    if unrounded and a.dtype == b.dtype and a.dtype in (torch.float16, torch.bfloat16):
        left, right = (each._replace(values=each.values.float()) for each in (left, right))
    return CsrArrays(
        *torch.ops.spmm.spgemm_arrays.default(*left, *right, b.shape, b_is_csc=is_csc, widen=True)
    )


def _in_layout(c: CsrArrays, columns: int, layout: torch.layout) -> Tensor:
    shape = (len(c.crow) - 1, columns)
    if layout == torch.sparse_csr:
        return torch.sparse_csr_tensor(*c, shape, check_invariants=False)
    indices = torch._convert_indices_from_csr_to_coo(c.crow, c.col)
    coo = torch.sparse_coo_tensor(
        indices, c.values, shape, is_coalesced=True, check_invariants=False
    )
    return coo if layout == torch.sparse_coo else coo.to_dense()


def sparse_mm(caller: str, a: Tensor, b: Tensor, layout: torch.layout | None) -> Tensor:
    if layout is None:
        both_coo = a.layout == b.layout == torch.sparse_coo
        layout = torch.sparse_coo if both_coo else torch.sparse_csr
    if layout not in _LAYOUTS:
        raise ValueError(f"{caller}: expected layout to be one of {_LAYOUTS}, but got {layout}")
    return _in_layout(_product(caller, a, b), b.shape[-1], layout)


def sparse_addmm(
    caller: str, input: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float
) -> Tensor:
    """``beta * input + alpha * (a @ b)``: dense or COO if `input` is, and otherwise CSR."""
    _check_shapes(caller, a, b)
    casts = torch.is_autocast_enabled(a.device.type)
    shape = (a.shape[0], b.shape[1])
    sizes = zip(input.shape[::-1], shape[::-1], strict=False)
    broadcasts = input.dim() <= 2 and all(own in (1, wanted) for own, wanted in sizes)
    fits = input.shape == shape if is_sparse(input) else broadcasts
    if not fits or not (casts or input.dtype == a.dtype) or input.device != a.device:
        raise RuntimeError(
            f"{caller}: expected input to suit a {a.dtype} result of shape {shape} on "
            f"{a.device}, but got {input.dtype} {tuple(input.shape)} on {input.device}"
        )
    c = _product(caller, a, b, unrounded=True)
    dtype = c.values.dtype if casts else a.dtype
    wide = torch.promote_types(dtype, torch.float32)
    c = c._replace(values=c.values.to(wide) * alpha)
    if not is_sparse(input):
        dense = _in_layout(c, shape[1], torch.strided)
        return (dense if beta == 0 else dense.add(input, alpha=beta)).to(dtype)

    if beta != 0:
        added = csr_arrays(caller, input)
        torch.ops.spmm._csr_validate(added.crow, added.col, shape[1], f"{caller} (input)")
        parts = (c, added._replace(values=added.values.to(wide) * beta))
        rows = torch.cat([entry_rows(part.crow, len(part.col)) for part in parts])
        columns = torch.cat([part.col.long() for part in parts])
        values = torch.cat([part.values for part in parts])
        c = canonical(compress(rows, columns, values, shape[0]), shape[1])
    layout = torch.sparse_coo if input.layout == torch.sparse_coo else torch.sparse_csr
    return _in_layout(c._replace(values=c.values.to(dtype)), shape[1], layout)


def row_sizes(caller: str, a: Tensor, b: Tensor) -> Tensor:
    """For each row of the product: entries, products, span of columns, and a bound on outputs."""
    _check_shapes(caller, a, b)
    left, right = csr_arrays(caller, a), csr_arrays(caller, b)
    for arrays, matrix in ((left, a), (right, b)):
        torch.ops.spmm._csr_validate(arrays.crow, arrays.col, matrix.shape[1], caller)

    def per_row(m: CsrArrays, of_entries: Tensor, reduce: str, start: int) -> Tensor:
        rows = entry_rows(m.crow, len(m.col))
        return rows.new_full((len(m.crow) - 1,), start).scatter_reduce(0, rows, of_entries, reduce)

    def extreme(reduce: str, start: int) -> Tensor:
        of_b = per_row(right, right.col.long(), reduce, start)
        return per_row(left, of_b[left.col], reduce, start)

    products = per_row(left, right.crow.long().diff()[left.col], "sum", 0)
    span = (extreme("amax", -1) - extreme("amin", b.shape[1]) + 1).clamp_min(0)
    return torch.stack([left.crow.long().diff(), products, span, products.minimum(span)], 1)
