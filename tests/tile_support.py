"""Operands for the dense and tile-sparse operators, and the bound on their errors."""

import torch

gemm = torch.ops.spmm.gemm
gemm_ = torch.ops.spmm.gemm_
tile_mm = torch.ops.spmm.tile_mm
tile_mask = torch.ops.spmm.tile_mask

KERNELS = ("basic", "pipelined", "cp_async", "fma")


def spread(mask, tile, shape):
    return mask.repeat_interleave(tile, 0).repeat_interleave(tile, 1)[: shape[0], : shape[1]]


def random_mask(shape, tile, live, device="cpu"):
    return (torch.rand(-(-shape[0] // tile), -(-shape[1] // tile)) < live).to(device)


def random_tiles(shape, tile, live, device="cpu", dtype=torch.float32):
    kept = spread(random_mask(shape, tile, live), tile, shape)
    return (torch.randn(shape) * kept).to(device, dtype)


def stored(matrix, way):
    """The same values: by rows or columns with aligned, padded lines; unaligned; or spaced out.

    The memory in between holds NaN.
    """
    if way == "t":
        return stored(matrix.t(), "n").t()
    rows, columns = matrix.shape
    if way == "spaced":
        return matrix.new_full((rows, columns, 2), torch.nan)[..., 1].copy_(matrix)
    first = int(way == "unaligned")
    padded = matrix.new_full((rows, columns // 8 * 8 + 8 + first), torch.nan)
    return padded[:, first : first + columns].copy_(matrix)


def assert_matmul(result, w, a, *, input=None, alpha=1, beta=1):
    """Each element against float64, within a bound that scales with |w| |a|."""
    assert result.shape == (w.shape[0], a.shape[1])
    assert (result.dtype, result.device) == (w.dtype, w.device)
    rounds = w.is_cuda and w.dtype == torch.float32 and torch.backends.cuda.matmul.allow_tf32
    if w.numel() * a.shape[1] < 1 << 28:  # under a sanitizer, each launch is slow
        result, w, a, input = (x if x is None else x.cpu() for x in (result, w, a, input))
    wide = w.double(), a.double()
    exact, magnitude = alpha * wide[0] @ wide[1], abs(alpha) * wide[0].abs() @ wide[1].abs()
    if input is not None:
        exact, magnitude = exact + beta * input.double(), magnitude + (beta * input.double()).abs()
    rounding = torch.finfo(w.dtype)
    summing = min(rounding.eps, 2**-23) * (4 + w.shape[1] ** 0.5)
    if rounds:
        summing += 2**-10
    bound = summing * magnitude + rounding.eps * (exact.abs() + rounding.tiny)
    wrong = (~((result - exact).abs() <= bound)).nonzero()
    assert len(wrong) == 0, (
        f"{len(wrong)} wrong elements, the first at {wrong[0].tolist()}: "
        f"{result[tuple(wrong[0])]} for {exact[tuple(wrong[0])]}"
    )
