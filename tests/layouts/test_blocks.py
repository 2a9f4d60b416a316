"""BSR and BSC operands: by way of CSR, and in half precision on the tensor cores."""

import pytest
import torch
from support import (
    REDUCTIONS,
    arrays,
    assert_equal,
    assert_product,
    captured,
    from_arrays,
    one_element_in,
    poison_free_memory,
    random_csr,
    random_dense,
)

from torch_spmm import addmm, explain, mm

# Blocks in each row of blocks. The kernel looks up 32 slices at a time, and has 8 in its ring.
LENGTHS = [3, 0, 1, 2, 7, 8, 9, 0, 33, 70]
COLUMNS = 12  # of blocks


def _blocks(block, device, dtype=torch.float16, lengths=LENGTHS, index=torch.int32):
    """A BSR matrix with unsorted and repeated blocks, and its entries as CSR."""
    crow, col, _ = arrays(random_csr(lengths, COLUMNS, index=index))
    height, width = block
    values, shape = (
        torch.randn(len(col), *block).to(dtype),
        (len(lengths) * height, COLUMNS * width),
    )
    columns = (col[:, None, None] * width + torch.arange(width)).expand_as(values)
    by_lines = (
        torch.cat([row.transpose(0, 1).flatten() for row in each.split(lengths)])
        for each in (columns, values)
    )
    pointers = torch.tensor([0] + [n * width for n in lengths for _ in range(height)]).cumsum(0)
    own = (each.to(device) for each in (crow, col, values))
    bsr = torch.sparse_bsr_tensor(*own, shape, check_invariants=False)
    return bsr, from_arrays(*(each.to(device) for each in (pointers, *by_lines)), shape)


def _operand(a, *shape):
    return random_dense(*shape[:-1], a.shape[1], shape[-1], device=a.device, dtype=a.dtype)


@pytest.mark.parametrize("block", [(1, 1), (2, 3), (16, 16)], ids=str)
@pytest.mark.parametrize("index", [torch.int32, torch.int64])
def test_any_dtype_on_either_side(device, dtype, block, index):
    bsr, a = _blocks(block, device, dtype, index=index)
    b = _operand(a, 8)
    assert_product(mm(bsr, b), a, b)
    assert_product(mm(bsr, b[:, 0]), a, b[:, 0])
    assert_product(mm(b.t(), bsr.t()).t().contiguous(), a, b)


@pytest.mark.parametrize("block", [(3, 2), (1, 6), (4, 4), (2, 12), (5, 8), (2, 32)], ids=str)
def test_a_few_columns(device, dtype, block):
    """The CPU reads the blocks as they are. The longest row is summed in several runs."""
    bsr, a = _blocks(block, device, dtype, [*LENGTHS, 2500])
    for width in (1, 2, 4, 7, 16):
        b = _operand(a, width)
        poison_free_memory(device, a.shape[0] * width)
        assert_product(mm(bsr, b), a, b)
        assert_product(mm(bsr, b.t().contiguous().t()), a, b)


@pytest.mark.parametrize(
    ("crow", "col"),
    [([0, 1, 2], [0, 3]), ([0, 1, 2], [-1, 0]), ([0, 3, 2], [0, 1]), ([1, 1, 2], [0, 1])],
)
def test_bad_blocks_beside_a_vector_on_the_cpu(crow, col):
    bsr = torch.sparse_bsr_tensor(crow, col, torch.ones(2, 2, 2), (4, 6), check_invariants=False)
    with pytest.raises(RuntimeError, match=r"column|pointer"):
        mm(bsr, torch.ones(6))


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_reductions(device, reduce):
    bsr, a = _blocks((16, 16), device)
    b = _operand(a, 8)
    assert_product(mm(bsr, b, reduce), a, b, reduce)


@pytest.mark.parametrize(
    "block", [(16, 16), (32, 32), (64, 64), (48, 16), (16, 48), (128, 32)], ids=str
)
@pytest.mark.parametrize(("half", "width"), [(torch.float16, 8), (torch.bfloat16, 136)])
def test_blocks_for_the_tensor_cores(device, block, half, width):
    bsr, a = _blocks(block, device, half, LENGTHS if block[0] * block[1] < 2048 else [3, 0, 9, 1])
    b = _operand(a, width)
    if device == "cuda" and torch.cuda.get_device_capability() >= (8, 0):
        assert explain(bsr, b).kernel == explain(b.t(), bsr.t()).kernel == "bsr"
    poison_free_memory(device, a.shape[0] * width)
    assert_product(result := mm(bsr, b), a, b)
    assert torch.equal(mm(bsr, b), result)


@pytest.mark.parametrize("block", [(32, 16), (3, 2)], ids=str)
def test_blocks_that_must_be_sorted(device, block):
    kept = (torch.rand(6, 5) < 0.4).repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    dense = (torch.randn(kept.shape) * kept).to(device, torch.float16)
    a, b = dense.to_sparse_csr(), _operand(dense, 24)
    assert_product(mm(dense.to_sparse_bsc(block), b), a, b)
    bsr = dense.t().contiguous().to_sparse_bsr(block[::-1])
    assert_product(mm(b.t().contiguous(), bsr).t().contiguous(), a, b)


def test_any_strides_a_batch_and_an_input(device):
    bsr, a = _blocks((32, 16), device)
    b = _operand(a, 2, 16)
    assert_product(mm(bsr, b)[1], a, b[1])
    assert_product(torch.vmap(lambda b: mm(bsr, b))(b)[1], a, b[1])
    b = b[0]
    for view in (one_element_in(b), b.t().contiguous().t(), b.repeat(1, 2)[:, :16]):
        assert_product(mm(bsr, view), a, b)
    crow, col, values = arrays(bsr)
    for view in (one_element_in(values), values.mT.contiguous().mT):
        other = torch.sparse_bsr_tensor(crow, col, view, bsr.shape, check_invariants=False)
        assert_product(mm(other, b), a, b)
    bias, alpha = b[0], torch.tensor(3.0, device=device)
    assert_product(addmm(bias, bsr, b, beta=2, alpha=alpha), a, b, input=bias, beta=2, alpha=3)


def test_absent_blocks_are_skipped_and_stored_zeros_are_not(device):
    crow, col = torch.tensor([0, 1, 2, 2], device=device), torch.tensor([1, 2], device=device)
    values = torch.ones(2, 16, 16, device=device, dtype=torch.float16)
    values[1] = 0
    bsr, b = torch.sparse_bsr_tensor(crow, col, values, (48, 48)), values.new_ones(48, 8)
    b[:16] = b[32, 0] = torch.nan
    expected = torch.zeros(48, 8)
    expected[:16], expected[16:32, 0] = 16, torch.nan
    assert_equal(mm(bsr, b), expected)


def test_no_blocks_and_no_columns(device):
    bsr, a = _blocks((16, 16), device, lengths=[0, 0])
    assert_equal(mm(bsr, _operand(a, 8)), torch.zeros(32, 8))
    assert mm(bsr, _operand(a, 0)).shape == (32, 0)


def test_autocast(device):
    bsr, a = _blocks((16, 16), device, torch.float32)
    b = _operand(a, 8)
    with torch.autocast(device, torch.bfloat16):
        assert_product(mm(bsr, b), a.bfloat16(), b.bfloat16())


@pytest.mark.parametrize(
    ("change", "rows"),
    [
        ({}, 64),
        ({"height": 96}, 32),
        ({"height": 48}, 16),
        ({"height": 8}, 0),
        ({"width": 24}, 0),
        ({"n": 1}, 0),
        ({"dtype": torch.float32}, 0),
        ({"generation": 75}, 0),
        ({"rows": 64, "nnz": 64 << 12}, 0),
    ],
)
def test_the_rule_for_the_tensor_cores(change, rows):
    def strip_rows(
        rows=3072, nnz=1 << 20, height=64, width=16, n=256, dtype=torch.float16, generation=80
    ):
        b = torch.empty(6144, n, dtype=dtype, device="meta")
        return torch.ops.spmm._bsr_strip_rows(rows, nnz, height, width, b, generation)

    assert strip_rows(**change) == rows


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_graphs_capture_either_side(dtype):
    bsr, a = _blocks((16, 16), "cuda", dtype)
    b, x = _operand(a, 16), random_dense(8, a.shape[0], device="cuda", dtype=dtype)
    left, right = captured(lambda: mm(bsr, b)), captured(lambda: mm(x, bsr))
    b.normal_()
    x.normal_()
    assert_product(left(), a, b)
    assert torch.equal(right(), mm(x, bsr))
