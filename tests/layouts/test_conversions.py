"""The direct paths of COO, CSC, BSR and BSC operands."""

import pytest
import torch
from support import (
    REDUCTIONS,
    arrays,
    assert_equal,
    assert_product,
    captured,
    csr,
    poison_free_memory,
    random_csr,
    random_dense,
)

from torch_spmm import mm

ops = torch.ops.spmm

# The lengths of the rows. Groups of 64 pointers within a run of empty rows have their own task.
ROWS = {
    "even": [5] * 200,
    "no entries": [0] * 300,
    "one long row": [0] * 63 + [5000] + [0] * 64,
    "gaps": [n for gap in (0, 1, 62, 63, 64, 65, 127, 128, 1000) for n in [0] * gap + [2]],
    "empty at both ends": [0] * 20_000 + [3, 0, 1] + [0] * 20_028,
}


def _coo(a, *, coalesced):
    crow, col, values = arrays(a)
    indices = torch.stack([torch.repeat_interleave(crow.diff().long()), col.long()])
    order = torch.arange(len(col)) if coalesced else torch.randperm(len(col))
    return torch.sparse_coo_tensor(
        indices[:, order], values[order], a.shape, is_coalesced=coalesced, check_invariants=False
    )


def _csc(a):
    rows, columns = (coo := _coo(a, coalesced=False))._indices()
    columns, order = columns.sort()
    pointers = torch.searchsorted(columns, torch.arange(a.shape[1] + 1, device=a.device))
    index = a.col_indices().dtype
    own = pointers.to(index), rows[order].to(index), coo._values()[order]
    return torch.sparse_csc_tensor(*own, a.shape, check_invariants=False)


LAYOUTS = {
    "sorted coo": lambda a: _coo(a, coalesced=True),
    "coo": lambda a: _coo(a, coalesced=False),
    "csc": _csc,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", ROWS)
def test_either_side_with_any_rows(device, layout, rows):
    a, b = random_csr(ROWS[rows], 150, device), random_dense(150, 8, device=device)
    sparse = LAYOUTS[layout](a)
    poison_free_memory(device, len(ROWS[rows]))
    assert_product(mm(sparse, b), a, b)
    assert_product(mm(sparse, b[:, 0]), a, b[:, 0])
    assert_product(mm(b.t(), sparse.t()).t().contiguous(), a, b)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("index", [torch.int32, torch.int64])
def test_dtypes_and_the_same_bits(device, dtype, layout, index):
    a = random_csr([40] * 300, 70, device, dtype, index)
    sparse, b = LAYOUTS[layout](a), random_dense(70, 5, device=device, dtype=dtype)
    assert_product(result := mm(sparse, b), a, b)
    assert torch.equal(mm(sparse, b), result)


@pytest.mark.parametrize("layout", ["sorted coo", "csc"])
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_reductions(device, layout, reduce):
    a, b = random_csr([0, 7, 300, 1], 400, device), random_dense(400, 3, device=device)
    assert_product(mm(LAYOUTS[layout](a), b, reduce), a, b, reduce)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (0, 0)])
def test_empty_matrices(device, layout, shape):
    sparse = LAYOUTS[layout](csr([0] * (shape[0] + 1), [], [], shape, device))
    assert_equal(mm(sparse, torch.ones(shape[1], 2, device=device)), torch.zeros(shape[0], 2))
    assert_equal(mm(torch.ones(2, shape[0], device=device), sparse), torch.zeros(2, shape[1]))


@pytest.mark.parametrize("rows", [63, 64, 127, 128, 700])
def test_row_pointers_of_a_batch(device, rows):
    entry_rows = torch.randint(rows, (50, 4), device=device).sort().values
    entry_rows[0], entry_rows[1] = 0, rows - 1
    every_row = torch.arange(rows + 1, device=device).repeat(50, 1)
    assert_equal(ops._row_pointers(entry_rows, rows), torch.searchsorted(entry_rows, every_row))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: ops._row_pointers(t([0, 3]), 3), "negative or too large"),
        (lambda t: ops._row_pointers(t([-1, 2]), 3), "negative or too large"),
        (lambda t: ops._row_pointers(t([2, 1]), 3), "not sorted"),
        (lambda t: ops._entry_rows(t([1, 2]), t([0, 1])), "first row pointer"),
        (lambda t: ops._entry_rows(t([0, 1]), t([0, 1])), "last row pointer"),
        (lambda t: ops._entry_rows(t([0, 9, 2]), t([0, 1])), "pointers decrease"),
        (lambda t: ops._blocks_as_csr(t([0, 1]), t([2]), torch.ones(1, 2, 2), 4), "a column"),
        (lambda t: ops._blocks_as_csr(t([0, 9, 1]), t([0]), torch.ones(1, 2, 2), 4), "decrease"),
    ],
)
def test_the_passes_find_bad_indices_by_themselves(call, message):
    """A GPU runs the same code, with no validation before it."""
    with pytest.raises(RuntimeError, match=message):
        call(torch.tensor)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_vmap_and_autocast(device, layout):
    a, b = random_csr([4] * 9, 12, device), random_dense(3, 12, 5, device=device)
    sparse = LAYOUTS[layout](a)
    assert_product(torch.vmap(lambda b: mm(sparse, b))(b)[2], a, b[2])
    with torch.autocast(device, torch.bfloat16):
        assert_product(mm(sparse, b[0]), a.bfloat16(), b[0].bfloat16())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_inference_mode(device, layout):
    a, b = random_csr([4] * 9, 12, device), random_dense(12, 5, device=device)
    sparse = LAYOUTS[layout](a)
    with torch.inference_mode():
        result = mm(sparse, b)
    assert_product(result, a, b)


@pytest.mark.cuda
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [30, 3000])
def test_graphs_capture_either_side(layout, rows):
    a, b = random_csr([9] * rows, 500, "cuda"), random_dense(500, 16, device="cuda")
    sparse = LAYOUTS[layout](a)
    flipped = sparse.t()
    left, right = captured(lambda: mm(sparse, b)), captured(lambda: mm(b.t(), flipped))
    b.normal_()
    assert_product(left(), a, b)
    assert_product(right().t().contiguous(), a, b)
