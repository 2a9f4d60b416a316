"""Prepared matrices: every path, forced, against float64."""

import pytest
import torch
from layout_support import check_linear, held_from_ampere, prepared_with_block_plan
from support import (
    REDUCTIONS,
    Y,
    arrays,
    assert_equal,
    assert_product,
    csr,
    from_arrays,
    random_csr,
    random_dense,
    random_pruned,
    small_a,
    small_x,
)
from tile_support import assert_matmul, random_tiles, stored

import torch_spmm

HALVES = [torch.float16, torch.bfloat16]


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("width", [1, 20, 130])
@pytest.mark.parametrize(
    "lengths",
    [
        [],
        [0] * 5,
        [3, 0, 9] * 400,
        [0] * 3000 + [9000, 1] + [50] * 400 + [0] * 700,
        [256] * 90,
        [128, 0, 1, 127, 40] * 300,
    ],
    ids=["no rows", "no entries", "short", "skewed", "even", "bounded"],
)
def test_any_rows_and_width(device, lengths, width, reduce):
    a, b = random_csr(lengths, 900, device), random_dense(900, width, device=device)
    assert_product(torch_spmm.mm(torch_spmm.prepare(a), b, reduce=reduce), a, b, reduce)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_bias_and_relu_over_many_short_rows(device, dtype, reduce):
    a = random_csr([3, 0, 9, 1, 70] * 400, 900, device, dtype)
    b, bias = (random_dense(*shape, device=device, dtype=dtype) for shape in ((900, 88), (88,)))
    p = torch_spmm.prepare(a)
    result = p._multiply(b, bias, reduce=reduce)
    assert_product(result, a, b, reduce, input=bias)
    assert_equal(p._multiply(b, bias, reduce=reduce, activation="relu"), result.relu())


@pytest.mark.parametrize("batch", [1, 3, 40])
def test_linear_on_the_csr_arrays(device, dtype, batch):
    a = random_pruned(70, 2000, 0.2, device, dtype)
    check_linear(torch_spmm.prepare(a), a, batch, "csr")


@pytest.mark.cuda
@pytest.mark.parametrize("batch", [2, 3, 4])
def test_few_columns(dtype, batch):
    a = random_csr([0, 1, 31, 700, 129] * 15, 900, "cuda", dtype)
    check_linear(torch_spmm.prepare(a), a, batch, "few")


@pytest.mark.cuda
@pytest.mark.parametrize(("repeats", "batch"), [(1, 1), (1, 700), (60, 3), (2000, 150)])
def test_short_rows(dtype, repeats, batch):
    a = random_csr([0, 1, 0, 64, 3] * repeats, 70, "cuda", dtype)
    check_linear(torch_spmm.prepare(a), a, batch, "short")


@pytest.mark.cuda
def test_a_short_row_that_has_grown_keeps_its_digits():
    count = 1 << 20
    p = torch_spmm.prepare(random_csr([1] * count, 1, "cuda"))
    p.crow[1:] = count
    p.values.fill_(0.1)
    result = p._multiply(torch.ones(1, 1, device="cuda"), linear=True, path="short")
    assert result[0, 0].item() == pytest.approx(0.1 * count, rel=1e-4)


@pytest.mark.parametrize(
    ("rows", "columns"), [(7, 3), (1001, 1), (1001, 700), (9001, 45), (70_001, 3), (70_001, 16)]
)
def test_expanding_narrow_rows_with_repeats(device, dtype, rows, columns):
    """A thread block of a GPU takes from one to 256 of them."""
    crow = torch.randint(0, 6, (rows + 1,)).index_fill_(0, torch.tensor(0), 0).cumsum(0)
    col, values = torch.randint(columns, (crow[-1],)), torch.randint(-4, 5, (crow[-1],))
    row = torch.repeat_interleave(crow.diff())
    expected = torch.zeros(rows, columns).index_put_((row, col), values.float(), accumulate=True)
    a = from_arrays(crow.to(device), col.to(device), values.to(device, dtype), (rows, columns))
    assert torch.equal(torch_spmm.prepare(a)._storage.rows(), expected.to(device, dtype))


@pytest.mark.parametrize("batch", [1, 40])
def test_expanding_for_a_dense_product(device, batch):
    a = random_csr([30, 0, 45] * 20, 50, device, torch.float64)
    p = torch_spmm.prepare(a, assume_finite=True)
    check_linear(p, a, batch, "dense")
    b, input = (random_dense(2, rows, batch, device=device, dtype=a.dtype) for rows in (50, 60))
    assert_product(p._multiply(b, path="dense")[1], a, b[1])
    for result in (
        p._multiply(b, input, beta=2, path="dense")[1],
        p._multiply(b[1], input[1], beta=2, path="dense"),
    ):
        assert_product(result, a, b[1], input=input[1], beta=2)


@pytest.mark.parametrize("path", ["dense", "split"])
def test_a_large_matrix_is_expanded_in_slabs(device, path):
    if (device, path) == ("cpu", "split"):
        pytest.skip("its kernel is for the GPU")
    a = random_csr([20] * 330, 120_000, device)
    p, b = torch_spmm.prepare(a, assume_finite=True), random_dense(120_000, 3, device=device)
    input = random_dense(330, 3, device=device)
    assert_product(p._multiply(b, input, beta=2, path=path), a, b, input=input, beta=2)
    result = p._multiply(b.t().contiguous(), input[:, 0], linear=True, path=path)
    assert_product(result.t().contiguous(), a, b, input=input[:, :1])


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("width", [1, 33, 256])
def test_another_pattern_written_over_the_indices(device, width, reduce):
    """As torch.distributed.checkpoint.load does. The rows were known to be short, and are not."""
    p = torch_spmm.prepare(random_csr([20] * 5000, 900, device))
    a = random_csr([3] * 1000 + [30_000, 0, 2500] + [16] * 3996 + [564], 900, device)
    for key, array in zip(("crow", "col", "values"), arrays(a), strict=True):
        p.state_dict()[key].copy_(array)
    b = random_dense(900, width, device=device)
    assert_product(torch_spmm.mm(p, b, reduce=reduce), a, b, reduce)


@pytest.mark.cuda
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_every_reduction_where_the_panel_is_chosen(reduce):
    a, b = random_csr([64] * 8192, 1024, "cuda"), random_dense(1024, 1024, device="cuda")
    p = torch_spmm.prepare(a)
    assert torch_spmm.explain(p, b).kernel == "panel"
    result = torch_spmm.mm(p, b, reduce=reduce)
    assert_product(result[:, ::100].contiguous(), a, b[:, ::100], reduce)


def _block_sparse(shape, block, dtype):
    return random_tiles(shape, block, 0.3, "cuda", dtype).to_sparse_bsr((block, block))


@pytest.mark.cuda
@pytest.mark.parametrize("batch", [1, 150])
@pytest.mark.parametrize(("shape", "block"), [((304, 1104), 16), ((320, 192), 64)])
@pytest.mark.parametrize("layouts", [("blocks",), ("csr", "block_plan")])
def test_blocks(precision, batch, shape, block, layouts):
    bsr = _block_sparse(shape, block, precision)
    p, dense = held_from_ampere(bsr, *layouts), bsr.to_dense()
    x, bias = (
        random_dense(*s, device="cuda", dtype=precision) for s in ((batch, shape[1]), shape[:1])
    )
    assert_matmul(p._multiply(x, bias, linear=True, path="blocks"), x, dense.t(), input=bias)
    for b in (x.t(), stored(x.t(), "n"), stored(x.t(), "unaligned")):
        result = p._multiply(b, bias[:, None], beta=2, alpha=3, path="blocks")
        assert_matmul(result, dense, b, input=bias[:, None], beta=2, alpha=3)


@pytest.mark.cuda
def test_whole_blocks_need_no_promise_of_finite_input():
    bsr = _block_sparse((2048, 2048), 64, torch.float16)
    p = torch_spmm.prepare(bsr, allow_dense=False)
    b = torch.ones(2048, 1024, device="cuda", dtype=bsr.dtype)
    assert torch_spmm.explain(p, b).kernel == "blocks"
    b[40] = torch.nan
    assert torch.equal((p @ b).isnan()[:, 0], bsr.to_dense()[:, 32:64].ne(0).any(1))
    partial = torch_spmm.prepare(_block_sparse((2048, 2048), 32, torch.float16), allow_dense=False)
    assert torch_spmm.explain(partial, b).kernel != "blocks"


@pytest.mark.cuda
@pytest.mark.parametrize("batch", [1, 150])
@pytest.mark.parametrize("layout", ["csr", "blocks", "dense"])
def test_our_own_dense_kernel(batch, layout):
    a = random_pruned(300, 1000, 0.5, "cuda")
    check_linear(held_from_ampere(a, layout), a, batch, "split")


@pytest.mark.cuda
@pytest.mark.parametrize(
    "shape", [(1, 66, 2), (33, 130, 70), (120, 1094, 4050), (250, 4100, 2052)], ids=str
)
def test_weights_that_are_split_in_registers(shape):
    """On Hopper, these take each size of block of the fused kernel."""
    batch, inner, width = shape
    weight, x = (random_dense(rows, inner, device="cuda").abs() for rows in (width, batch))
    weight[1], x[0] = weight[1] * 1e-37, x[0] * 1e30
    p = held_from_ampere(weight, "dense")
    assert_matmul(p._multiply(x, linear=True, path="split"), x, weight.t())
    x[0, 1] = torch.inf
    assert_equal(p._multiply(x, linear=True, path="split")[0], weight[:, 1] * torch.inf)


@pytest.mark.cuda
@pytest.mark.parametrize("path", ["csr", "blocks", "dense"])
def test_new_values_reach_every_path_and_a_captured_graph(path):
    a = random_pruned(256, 1024, 0.3, "cuda", torch.float16)
    p, x = prepared_with_block_plan(a), random_dense(8, 1024, device="cuda", dtype=a.dtype)
    p._multiply(x, linear=True, path=path)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = p._multiply(x, linear=True, path=path)
    p.set_values(a.values().normal_())
    graph.replay()
    torch.testing.assert_close(result, x @ a.to_dense().t(), rtol=1e-2, atol=0.1)


def test_it_is_a_snapshot_whose_values_can_be_set(device):
    a = small_a(device)
    with torch.inference_mode():
        p = torch_spmm.prepare(a, assume_finite=True)
    a.values().zero_()
    assert_equal(p @ small_x(device), Y)
    p.set_values(torch.tensor([2.0, 4, 6, 8]))
    assert_equal(p @ small_x(device), 2 * torch.tensor(Y))


def test_a_nan_stays_out_unless_finite_input_was_promised(device):
    dense = torch.ones(1024, 1024, device=device)
    dense[:, 7] = 0
    b = torch.ones(1024, 512, device=device)
    b[7] = torch.nan
    assert_equal(torch_spmm.prepare(dense) @ b, torch.full((1024, 512), 1023))
    assert torch_spmm.explain(torch_spmm.prepare(dense, assume_finite=True), b).kernel in (
        "dense",
        "split",
    )


def test_mm_addmm_and_vmap(device):
    p, x, y = (
        torch_spmm.prepare(small_a(device).to_sparse_coo()),
        small_x(device),
        torch.tensor(Y, device=device),
    )
    assert_equal(torch_spmm.addmm(torch.ones(2, device=device), p, x, beta=3, alpha=2), 3 + 2 * y)
    assert_equal(torch_spmm.mm(torch.eye(3, device=device), p), small_a().to_dense())
    assert_equal(torch.vmap(p, 1)(x), y.t())
    assert_equal(torch.vmap(p)(torch.stack([x, -x])), torch.stack([y, -y]))


@pytest.mark.parametrize("linear", [False, True])
def test_opcheck(device, linear):
    p, b = (
        torch_spmm.prepare(small_a(device), assume_finite=True),
        random_dense(2, 4, 4, device=device),
    )
    options = 1.0, 1.0, "sum", "relu", linear, None
    torch.library.opcheck(
        torch.ops.spmm._prepared_product,
        (*p._operands(), b, b[0, 0, : 4 - linear].clone(), *options),
    )


def test_bad_input(device):
    with pytest.raises(RuntimeError, match=r"torch_spmm.prepare.*row 2 has column 4"):
        torch_spmm.prepare(csr([0, 2, 2, 4], [0, 3, 1, 4], [1, 2, 3, 4], (3, 4), device))
    with pytest.raises(RuntimeError, match=r"expected a to be one matrix.*torch.int32"):
        torch_spmm.prepare(small_a(device).int())
    with pytest.raises(ValueError, match="n to be a positive width"):
        torch_spmm.prepare(small_a(device), n=0)
    p = torch_spmm.prepare(small_a(device))
    with pytest.raises(RuntimeError, match=r"b to have 4 rows, but got shape \[3, 2\]"):
        p @ small_x(device)[:3]
    with pytest.raises(RuntimeError, match="expected 4 floating-point values"):
        p.set_values(torch.ones(5))
    with pytest.raises(RuntimeError, match="forward only"):
        (p @ small_x(device).requires_grad_()).sum().backward()
