"""Bad input gets an error that says what was expected and what came."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import (
    Y,
    arrays,
    assert_equal,
    csr,
    csr_addmm,
    csr_mm,
    csr_mm_arrays,
    from_arrays,
    small_a,
    small_x,
)

import torch_spmm

BAD_INDICES = [
    ([0, 2, 2, 4], [0, 3, 1, 4], r"must lie in \[0, 4\), but row 2 has column 4"),
    ([0, 2, 2, 4], [0, -1, 1, 2], "row 0 has column -1"),
    ([0, 2, 2, 4], [0, 1 << 32, 1, 2], "row 0 has column 4294967296"),
    ([0, 3, 2, 4], [0, 3, 1, 2], "must not decrease, but row 1 runs from 3 to 2"),
    ([0, 2, 2, 3], [0, 3, 1, 2], "must be the entry count, 4, but row 2 ends at 3"),
    ([0, 2, 2, 9], [0, 3, 1, 2], "must be the entry count, 4, but row 2 ends at 9"),
    ([1, 2, 2, 4], [0, 3, 1, 2], "row 0 must start at row pointer 0, but got 1"),
]


@pytest.mark.parametrize(("crow", "col", "message"), BAD_INDICES)
def test_bad_indices_name_the_row(device, crow, col, message):
    a, x = csr(crow, col, [1, 2, 3, 4], (3, 4), device), small_x(device)
    with pytest.raises(RuntimeError, match=f"torch_spmm.validate.*{message}"):
        torch_spmm.validate(a)
    with torch.sparse.check_sparse_tensor_invariants(device == "cuda"):
        with pytest.raises(RuntimeError, match=f"spmm::csr_mm.*{message}"):
            csr_mm(a, x)
        with pytest.raises(RuntimeError, match=f"spmm::csr_addmm.*{message}"):
            csr_addmm(x[:3], a, x)
        with pytest.raises(RuntimeError, match=f"spmm::csr_mm.*{message}"):
            csr_mm(a, x[:, 0])
    assert_equal(csr_mm(small_a(device), x), Y)


def test_bad_indices_name_the_matrix_of_a_batch(device):
    crow, col, values = (torch.stack([each, each]) for each in arrays(small_a(device)))
    col[1, 2] = 7
    with pytest.raises(RuntimeError, match=r"row 2 has column 7 \(in matrix 1"):
        torch_spmm.validate(from_arrays(crow, col, values, (2, 3, 4)))


def test_validate_accepts_unsorted_and_repeated_columns(device):
    a = csr([0, 3, 3], [1, 0, 1], [2, 3, 5], (2, 2), device, index=torch.int32)
    assert torch_spmm.validate(a) is a


@pytest.mark.cuda
def test_bad_indices_fail_a_device_assertion_that_names_the_cause():
    script = Path(__file__).with_name("device_assertions.py")
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, x: csr_mm(a.to_sparse_coo(), x), "a to have layout torch.sparse_csr.*Sparse"),
        (lambda a, x: csr_mm(a.to_sparse_csc(), x), "a to have layout torch.sparse_csr.*Csc"),
        (lambda a, x: csr_mm(a.to_dense(), x), "a to have layout torch.sparse_csr.*Strided"),
        (lambda a, x: csr_mm(a, x.to_sparse_csr()), "b to be a dense tensor"),
        (lambda a, x: csr_mm(a, x[:3]), r"b to have 4 rows.*\[3, 4\].*\[3, 2\]"),
        (lambda a, x: csr_mm(a, x[0, 0]), "b to have 4 rows"),
        (lambda a, x: csr_mm(a, x.double()), "b to have a's dtype, Float, but got Double"),
        (lambda a, x: csr_mm(a.int(), x.int()), "values to be float64.*but got Int"),
        (lambda a, x: csr_mm(a, x, reduce="prod"), "reduce to be one of sum, mean.*'prod'"),
        (lambda a, x: csr_mm(a, x, kernel="best"), "kernel, on .* to be one of .*'best'"),
        (lambda a, x: csr_mm(x[:, :, None].to_sparse_csr(dense_dim=1), x), "a to hold scalars"),
        (lambda a, x: csr_mm(from_arrays(*arrays(a), (5, 4)), x), "6 row pointers"),
        (lambda a, x: csr_addmm(x, a, x), r"input to broadcast.*\[3, 2\], but got \[4, 2\]"),
        (lambda a, x: csr_addmm(x[:3].half(), a, x), "input to have a's dtype"),
        (lambda a, x: csr_addmm(a, a, x), "input to be a dense tensor"),
        (lambda a, x: csr_addmm(x[:3], a, x, alpha=1j), "alpha to be real"),
    ],
)
def test_bad_arguments(device, call, message):
    with pytest.raises(RuntimeError, match=f"spmm::csr_(add)?mm: expected .*{message}"):
        call(small_a(device), small_x(device))


@pytest.mark.parametrize(
    ("position", "change", "message"),
    [
        (0, lambda crow: crow.float(), "row pointers to be int32 or int64, but got Float"),
        (0, lambda crow: crow[:0], "at least one row pointer"),
        (0, lambda crow: crow[:1], "no entries in a 0 x 4 matrix, but got 4"),
        (1, lambda col: col.short(), "columns to be int32 or int64, but got Short"),
        (1, lambda col: col[0], "columns to be an array"),
        (2, lambda values: values[:3], r"a value for each of its 4 column indices.*\[3\]"),
        (2, lambda values: values.expand(3, 4), "batch dimensions to broadcast"),
        (3, lambda b: b[:, :0], "no entries in a 3 x 0 matrix"),
        (3, lambda b: b[0, 0, 0], "b to be a vector or a matrix"),
    ],
)
def test_bad_arrays(device, position, change, message):
    operands = [*arrays(small_a(device)), small_x(device).expand(2, 4, 2)]
    operands[position] = change(operands[position])
    with pytest.raises(RuntimeError, match=f"spmm::csr_mm: expected .*{message}"):
        csr_mm_arrays(*operands)


@pytest.mark.cuda
@pytest.mark.parametrize("position", range(4))
def test_mixed_devices(position):
    operands = [*arrays(small_a("cuda")), small_x("cuda")]
    operands[position] = operands[position].cpu()
    with pytest.raises(RuntimeError, match=r"expected .* on the device of a's row pointers"):
        csr_mm_arrays(*operands)


@pytest.mark.cuda
def test_a_forced_kernel_says_why_it_cannot_run():
    with pytest.raises(RuntimeError, match="reduce to be sum for kernel 'cusparse'"):
        csr_mm(small_a("cuda"), small_x("cuda"), reduce="amax", kernel="cusparse")
    tall = torch.ones(1_000_000, 4, device="cuda")
    with pytest.raises(RuntimeError, match=r"kernel 'panel' cannot run.*too many rows"):
        csr_mm_arrays(*arrays(small_a("cuda")), tall, kernel="panel")


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo, torch.sparse_csc])
@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda s, x: csr_mm_arrays(*arrays(x.to_sparse_csr()), s), "b"),
        (lambda s, x: torch_spmm.prepare(x)(s), "b"),
        (lambda s, x: torch.ops.spmm.tile_mm(x, s), "a"),
        (lambda s, x: torch.ops.spmm.tile_mask(s), "a"),
        (lambda s, x: torch.ops.spmm.gemm(x, x, s), "c"),
        (lambda s, x: torch.ops.spmm.gemm_(x, s, x), "a"),
        (lambda s, x: torch_spmm.nn.TileSparseLinear(x)(s), "x"),
        (lambda s, x: torch.ops.spmm.lif(x[None], 0.5, 1.0, [s]), "state"),
    ],
)
def test_a_sparse_tensor_in_place_of_a_dense_one(device, layout, call, name):
    x = torch.eye(4, device=device)
    with pytest.raises(RuntimeError, match=f"expected {name} to be a dense tensor, but got layout"):
        call(x.to_sparse(layout=layout), x)
