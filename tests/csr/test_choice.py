"""The selection rule, which needs no GPU, and torch_spmm.explain."""

import itertools

import pytest
import torch
from conftest import CUDA_KERNELS
from layout_support import H100, T4
from support import csr_mm, random_csr, random_dense, small_x

import torch_spmm


def _explain(rows, inner, nnz, width, *, gpu=H100, dtype=torch.float32, column_major=False):
    with torch.device("meta"):
        crow, col = torch.empty(rows + 1, dtype=torch.long), torch.empty(nnz, dtype=torch.long)
        b = torch.empty(width, inner).t() if column_major else torch.empty(inner, width)
        operands = crow, col, torch.empty(nnz, dtype=dtype), b.to(dtype)
    return torch_spmm.Explanation(*torch.ops.spmm._csr_explain(*operands, *gpu))


@pytest.mark.parametrize(
    ("rows", "inner", "nnz", "width", "kernel"),
    [
        (3000, 3000, 5000, 4, "thread"),
        (1000, 1000, 12_000, 8, "vector"),
        (1500, 1500, 15_000, 256, "thread"),
        (3000, 3000, 1_900_000, 1, "vector"),
        (300, 3000, 200_000, 1, "block"),
        (3000, 3000, 5000, 1, "scan"),
        (4000, 500_000, 2_100_000, 1, "scan"),  # a few full rows could make up that mean
        (4_000_000, 100_000, 1_000_000, 1, "scan"),
        (3000, 3000, 3_000_000, 3000, "expand"),
        (2_000_000, 2_000_000, 30_000_000, 1, "stream"),
        (50_000, 50_000, 700_000, 64, "staged"),
        (2_000_000, 500, 3000, 4, "staged"),  # most of the work is empty rows
        (2, 1_000_000, 16_000, 4, "staged"),  # small, but for the length of its rows
        (1, 12_000, 1000, 5, "staged"),  # the same, as five columns are not a vector
        (40, 200, 3000, 100, "block"),
        (5000, 3000, 300_000, 3000, "panel"),
        (5000, 5000, 300_000, 1001, "panel"),
        (5000, 300_000, 300_000, 3000, "staged"),  # too little reuse of b
        (3 << 30, 100, 1 << 20, 1, "thread"),
        (1000, 5 << 30, 1 << 20, 1, "vector"),
    ],
)
def test_each_kernel_has_its_ground(rows, inner, nnz, width, kernel):
    assert _explain(rows, inner, nnz, width).kernel == kernel


@pytest.mark.parametrize(
    ("rows", "inner", "kept", "width", "gpu", "dtype", "kernel"),
    [
        (500, 4000, 0.2, 256, H100, torch.float16, "tensor"),
        (30_000, 500, 0.08, 256, H100, torch.bfloat16, "tensor"),
        (4000, 4000, 0.3, 4000, H100, torch.float16, "expand"),
        (4000, 4000, 0.01, 4000, H100, torch.float16, "panel"),
        (4000, 4000, 0.3, 8, H100, torch.float16, "staged"),
        (4000, 4000, 0.3, 4000, H100, torch.float64, "panel"),
        (4000, 4000, 0.3, 4000, T4, torch.float16, "panel"),
    ],
)
def test_the_tensor_cores_take_what_is_nearly_dense(rows, inner, kept, width, gpu, dtype, kernel):
    nnz = int(rows * inner * kept)
    assert _explain(rows, inner, nnz, width, gpu=gpu, dtype=dtype).kernel == kernel


def test_column_major_b_is_copied_only_where_that_pays():
    copied = "b is first copied"
    assert copied in _explain(50_000, 50_000, 700_000, 64, column_major=True).reason
    assert copied not in _explain(50_000, 50_000, 700_000, 64).reason
    assert copied not in _explain(100, 50_000, 20_000, 64, column_major=True).reason


@pytest.mark.parametrize("gpu", [H100, T4])
def test_every_problem_gets_one_of_our_kernels(gpu, dtype):
    sizes = [1, 33, 5000, 1 << 20, (1 << 31) + 1]
    for rows, inner, nnz, width in itertools.product(
        sizes, sizes, [0, *sizes], [1, 7, 256, 1 << 20]
    ):
        kernel = _explain(rows, inner, nnz, width, gpu=gpu, dtype=dtype).kernel
        assert kernel in (*CUDA_KERNELS, "tensor", "expand")


def test_explain_names_the_kernel_that_runs(device):
    a, b = random_csr([60] * 900, 700, device), random_dense(700, 48, device=device)
    explanation = torch_spmm.explain(a, b)
    assert str(explanation) == f"{explanation.kernel}: {explanation.reason}"
    assert torch.equal(csr_mm(a, b, kernel=explanation.kernel), csr_mm(a, b))


def test_explain_of_dense_operands():
    assert torch_spmm.explain(small_x().t(), small_x()).kernel == "dense"


@pytest.mark.parametrize(
    ("size", "dtype", "is_gemm", "generation", "kernel", "detail"),
    [
        (4096, torch.float32, True, 90, "pipelined", "three bfloat16 terms"),
        (4096, torch.float32, True, 80, "cublas", "before Hopper"),
        (256, torch.float32, True, 90, "cublas", "few regions"),
        (4096, torch.float16, True, 90, "cublas", "split"),
        (8192, torch.float16, False, 90, "pipelined", "in pairs"),
        (4096, torch.bfloat16, False, 90, "pipelined", "regions of 128 x 256; TMA"),
        (1024, torch.float32, False, 90, "pipelined", "three bfloat16 terms"),
        (2048, torch.bfloat16, False, 90, "cublas", "where few tiles are zero"),
        (512, torch.float16, False, 90, "cublas", "even where most tiles are zero"),
        (4096, torch.float32, False, 80, "pipelined", "cp.async"),
        (4096, torch.bfloat16, False, 75, "cublas", "faster"),
    ],
)
def test_the_dense_and_tile_rule(size, dtype, is_gemm, generation, kernel, detail):
    matrix = torch.empty(size, size, dtype=dtype, device="meta")
    name, reason = torch.ops.spmm._tile_explain(matrix, matrix, is_gemm, H100.gpu, generation)
    assert name == kernel
    assert detail in reason
