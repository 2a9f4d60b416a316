"""Operands for tests, and the float64 results that they are held to."""

import gc
import os

import numpy as np
import torch

import torch_spmm  # noqa: F401

csr_mm = torch.ops.spmm.csr_mm
csr_addmm = torch.ops.spmm.csr_addmm
csr_mm_arrays = torch.ops.spmm.csr_mm_arrays
csr_addmm_arrays = torch.ops.spmm.csr_addmm_arrays

REDUCTIONS = ("sum", "mean", "amax", "amin")
Y = [[15, 18], [0, 0], [29, 36]]  # small_a() @ small_x()


def csr(crow, col, values, shape, device="cpu", dtype=torch.float32, index=torch.int64):
    """Unchecked, as PyTorch's own checks refuse unsorted and repeated columns."""
    crow, col = (torch.as_tensor(each, dtype=index, device=device) for each in (crow, col))
    values = torch.as_tensor(values, device=device).to(dtype)
    return from_arrays(crow, col, values, shape)


def from_arrays(crow, col, values, shape):
    return torch.sparse_csr_tensor(crow, col, values, shape, check_invariants=False)


def arrays(a):
    return a.crow_indices().detach(), a.col_indices().detach(), a.values().detach()


def small_a(device="cpu", dtype=torch.float32):
    return csr([0, 2, 2, 4], [0, 3, 1, 2], [1, 2, 3, 4], (3, 4), device, dtype)


def small_x(device="cpu", dtype=torch.float32):
    return torch.arange(1, 9, device=device).to(dtype).view(4, 2)


def random_csr(lengths, columns, device="cpu", dtype=torch.float32, index=torch.int32):
    """Rows of the given lengths, with unsorted and repeated columns."""
    crow = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    col, values = torch.randint(columns, (crow[-1],)), torch.randn(crow[-1])
    return csr(crow, col, values, (len(lengths), columns), device, dtype, index)


def random_pruned(rows, columns, density, device="cpu", dtype=torch.float32):
    dense = torch.randn(rows, columns) * (torch.rand(rows, columns) < density)
    return dense.to(device, dtype).to_sparse_csr()


def random_dense(*shape, device="cpu", dtype=torch.float32):
    return torch.randn(shape).to(device, dtype)


def one_element_in(tensor):
    """The same contents in a view that is not aligned to more than its element."""
    buffer = tensor.new_empty(tensor.numel() + 1)
    return buffer[1:].view(tensor.shape).copy_(tensor)


def poison_free_memory(device, elements):
    """Leaves NaN in the blocks that the allocator hands out next, for output and scratch."""
    if "PYTORCH_NO_CUDA_MEMORY_CACHING" in os.environ:
        return  # it keeps no blocks
    for size in (elements, 1 << 17, 1 << 20):
        torch.full((size,), torch.nan, device=device)


def _as_float64(tensor):
    return tensor.detach().cpu().double().numpy()


def _per_row(ufunc, products, crow):
    result = np.zeros((len(crow) - 1, products.shape[1]))
    filled = np.diff(crow) > 0
    if filled.any():
        result[filled] = ufunc.reduceat(products, crow[:-1][filled], axis=0)
    return result


def assert_product(result, a, b, reduce="sum", *, input=None, beta=1, alpha=1):
    """Each element against float64, within a bound that scales with |a| |b|."""
    assert result.shape == (a.shape[0], *b.shape[1:])
    assert (result.dtype, result.device) == (b.dtype, b.device)
    assert result.is_contiguous()
    crow, col = a.crow_indices().cpu().numpy(), a.col_indices().cpu().numpy()
    dense = _as_float64(b if b.dim() == 2 else b[:, None])
    products = _as_float64(a.values())[:, None] * dense[col]
    lengths = np.diff(crow)[:, None]

    ufunc = {"amax": np.maximum, "amin": np.minimum}.get(reduce, np.add)
    scale = alpha / np.maximum(lengths, 1) if reduce == "mean" else alpha
    exact = _per_row(ufunc, products, crow) * scale
    magnitude = (
        _per_row(np.add, abs(products), crow) * abs(scale) if ufunc is np.add else abs(exact)
    )
    if input is not None:
        added = beta * _as_float64(input.expand(result.shape)).reshape(exact.shape)
        exact, magnitude = exact + added, magnitude + abs(added)

    rounding = torch.finfo(result.dtype)
    summing = min(rounding.eps, torch.finfo(torch.float32).eps) * (4 + np.sqrt(lengths))
    bound = summing * magnitude + rounding.eps / 2 * (abs(exact) + rounding.tiny)
    got = _as_float64(result).reshape(exact.shape)
    wrong = np.argwhere(~(abs(got - exact) <= bound))
    assert len(wrong) == 0, (
        f"{len(wrong)} wrong elements, the first at {wrong[0]} in a row of "
        f"{lengths[wrong[0][0], 0]} entries: {got[tuple(wrong[0])]} for {exact[tuple(wrong[0])]}"
    )


def assert_equal(result, expected):
    expected = torch.as_tensor(expected).to(result)
    torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


def operators_of(call):
    """The result of a call on the CPU, and the names of the operators that ran."""
    with torch.autograd.profiler.profile() as profile:
        result = call()
    return result, [event.name for event in profile.function_events]


def captured(call):
    """A function that replays the call as a CUDA graph, and gives its result. Capture fails on any
    wait for the device.
    """
    graph = torch.cuda.CUDAGraph()
    gc.disable()  # freeing an earlier test's graph would end the capture
    try:
        with torch.cuda.graph(graph):
            result = call()
    finally:
        gc.enable()

    def replay():
        graph.replay()
        return result

    return replay
