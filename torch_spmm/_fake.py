"""Shapes of the operators' results, for torch.compile, torch.export and the meta device."""

from collections.abc import Sequence

import torch
from torch import Tensor


def _check_devices(op: str, *operands: Tensor | None) -> None:
    """One meta operand among real ones also leads here, and must not yield an unwritten result."""
    devices = {each.device for each in operands if each is not None}
    torch._check(
        len(devices) == 1, lambda: f"{op}: expected all operands on one device, but got {devices}"
    )


def _product(crow: Tensor, col: Tensor, values: Tensor, b: Tensor, *others: Tensor) -> Tensor:
    _check_devices("spmm::csr_mm", crow, col, values, b, *others)
    torch._check(
        min(crow.dim(), col.dim(), values.dim(), b.dim()) > 0,
        lambda: "spmm::csr_mm: expected a's arrays and b to have a dimension, but got a scalar",
    )
    torch._check(
        values.dtype == b.dtype,
        lambda: f"spmm::csr_mm: expected b to have a's dtype, {values.dtype}, but got {b.dtype}",
    )
    batch = torch.broadcast_shapes(crow.shape[:-1], col.shape[:-1], values.shape[:-1], b.shape[:-2])
    width = b.shape[-1:] if b.dim() > 1 else ()
    return b.new_empty((*batch, crow.shape[-1] - 1, *width))


def _csr_mm(crow: Tensor, col: Tensor, values: Tensor, b: Tensor, *options: object) -> Tensor:
    return _product(crow, col, values, b)


def _csr_addmm(
    input: Tensor, crow: Tensor, col: Tensor, values: Tensor, b: Tensor, **options: object
) -> Tensor:
    return _product(crow, col, values, b, input)


def _prepared_mm(
    crow: Tensor,
    col: Tensor,
    values: Tensor,
    packed: object,
    plan: Sequence[int],
    b: Tensor,
    input: Tensor | None,
    beta: float,
    alpha: float,
    reduce: str,
    activation: str,
    linear: bool,
    path: str | None,
) -> Tensor:
    inner = b.shape[-1 if linear or b.dim() == 1 else -2]
    torch._check(
        inner == plan[1], lambda: f"torch_spmm: expected {plan[1]} inputs, but got {inner}"
    )
    result = _product(
        crow, col, values, b.unsqueeze(-1) if linear else b, *([] if input is None else [input])
    )
    return b.new_empty(result.shape[:-1]) if linear else result


def _check_sparse_pair(op: str, a: Tensor, b: Tensor, *indices: Tensor | None) -> None:
    _check_devices(op, a, b, *indices)
    torch._check(
        a.dtype == b.dtype,
        lambda: f"{op}: expected b to have a's dtype, {a.dtype}, but got {b.dtype}",
    )


def _spgemm(
    a_crow: Tensor,
    a_col: Tensor,
    a_values: Tensor,
    b_crow: Tensor,
    b_col: Tensor,
    b_values: Tensor,
    b_shape: Sequence[int],
    *mask: Tensor | None,
    widen: bool = False,
    **options: object,
) -> list[Tensor]:
    indices = (a_crow, a_col, b_crow, b_col)
    _check_sparse_pair("spmm::spgemm", a_values, b_values, *indices, *mask)
    wide = any(each.dtype == torch.int64 for each in indices) or b_shape[1] >= 1 << 31
    torch._check(
        wide or not widen,
        lambda: "spmm::spgemm: widen=True makes a dtype depend on the data, so it cannot be traced",
    )
    nnz, index = torch.library.get_ctx().new_dynamic_size(), torch.int64 if wide else torch.int32
    crow, col = a_crow.new_empty(a_crow.shape, dtype=index), a_col.new_empty(nnz, dtype=index)
    return [crow, col, a_values.new_empty(nnz)]


def _spgemm_values(
    a_crow: Tensor,
    a_col: Tensor,
    a_values: Tensor,
    b_crow: Tensor,
    b_col: Tensor,
    b_values: Tensor,
    b_shape: object,
    crow: Tensor,
    col: Tensor,
    **options: object,
) -> Tensor:
    op = "spmm::spgemm_values"
    _check_sparse_pair(op, a_values, b_values, a_crow, a_col, b_crow, b_col, crow, col)
    return a_values.new_empty(col.shape)


def _matrix_product(op: str, left: Tensor, right: Tensor, *others: Tensor | None) -> Tensor:
    _check_devices(op, left, right, *others)

    def complaint() -> str:
        found = " and ".join(f"{each.dtype} {list(each.shape)}" for each in (left, right))
        return f"{op}: expected matrices [M, K] and [K, N] of one dtype, but got {found}"

    torch._check(left.dim() == right.dim() == 2 and left.dtype == right.dtype, complaint)
    torch._check(left.shape[1] == right.shape[0], complaint)
    return left.new_empty(left.shape[0], right.shape[1])


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None, **options: object) -> Tensor:
    return _matrix_product("spmm::gemm", a, b, c)


def _gemm_into(c: Tensor, a: Tensor, b: Tensor, *options: object) -> None:
    _matrix_product("spmm::gemm_", a, b, c)


def _tile_mask(a: Tensor, tile: int = 32) -> Tensor:
    torch._check(
        a.dim() == 2 and tile in (16, 32, 64),
        lambda: (
            f"spmm::tile_mask: expected a matrix and a tile of 16, 32 or 64, "
            f"but got shape {list(a.shape)} and {tile}"
        ),
    )
    return a.new_empty([(size + tile - 1) // tile for size in a.shape], dtype=torch.bool)


def _tile_mm(
    w: Tensor, a: Tensor, tile: object = None, mask: Tensor | None = None, *options: object
) -> Tensor:
    return _matrix_product("spmm::tile_mm", w, a, mask)


def _tile_linear(x: Tensor, weight: Tensor, bias: Tensor | None, *options: object) -> Tensor:
    _matrix_product("TileSparseLinear", x.new_empty(1, x.shape[-1]), weight.t(), bias)
    return x.new_empty(*x.shape[:-1], weight.shape[0])


def _spike_mm(spikes: Tensor, weight: Tensor, bias: Tensor | None, *options: object) -> Tensor:
    row = spikes.new_empty(1, spikes.shape[-1], dtype=weight.dtype)
    _matrix_product("spmm::spike_mm", row, weight, bias)
    return weight.new_empty(*spikes.shape[:-1], weight.shape[1])


def _lif(
    x: Tensor,
    weight: Sequence[Tensor],
    beta: Tensor,
    threshold: Tensor,
    state: Sequence[Tensor],
    bias: Tensor | None,
    alpha: float,
    offset: float,
    v_reset: float,
    reset: str,
    timing: str,
    inclusive: bool,
    counts: bool,
    gain: Tensor | None = None,
    trace: bool = False,
) -> list[Tensor]:
    given = (each for each in (beta, threshold, bias, gain) if each is not None)
    _check_devices("spmm::lif", x, *weight, *state, *(e for e in given if e.dim() or not e.is_cpu))
    step, wide = x.shape[1:], torch.promote_types(x.dtype, torch.float32)
    spikes = x.new_empty(x.shape)
    if counts:
        spikes = x.new_empty(step, dtype=torch.float64 if x.shape[0] > 1 << 24 else wide)
    last = [x.new_empty(step, dtype=torch.bool)] if weight else []
    traces = [x.new_empty(x.shape, dtype=wide)] if trace else []
    return [spikes, x.new_empty(step, dtype=wide), *last, *traces]


def _no_backward(grad: Tensor, size: Sequence[int], op: str) -> Tensor:
    return grad.new_empty(size)


torch.library.register_fake("spmm::csr_mm_arrays", _csr_mm)
torch.library.register_fake("spmm::csr_addmm_arrays", _csr_addmm)
torch.library.register_fake("spmm::_prepared_mm", _prepared_mm)
torch.library.register_fake("spmm::spgemm_arrays", _spgemm)
torch.library.register_fake("spmm::spgemm_values_arrays", _spgemm_values)
torch.library.register_fake("spmm::gemm", _gemm)
torch.library.register_fake("spmm::_gemm_into", _gemm_into)
torch.library.register_fake("spmm::tile_mask", _tile_mask)
torch.library.register_fake("spmm::tile_mm", _tile_mm)
torch.library.register_fake("spmm::_tile_linear", _tile_linear)
torch.library.register_fake("spmm::_spike_mm", _spike_mm)
torch.library.register_fake("spmm::_lif", _lif)
torch.library.register_fake("spmm::_no_backward", _no_backward)
