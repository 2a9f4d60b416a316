"""Prepared matrices: every path, forced, against float64."""

import pytest
import torch
from support import (
    REDUCTIONS,
    Y,
    assert_equal,
    assert_product,
    csr,
    poison_free_memory,
    random_csr,
    random_dense,
    random_pruned,
    small_a,
    small_x,
)

import torch_spmm
from torch_spmm import _packing

HALVES = [torch.float16, torch.bfloat16]


@pytest.mark.kernels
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
    assert_product(torch_spmm.mm(torch_spmm.prepare(a, n=8), b, reduce=reduce), a, b, reduce)


@pytest.mark.kernels
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_bias_and_relu_over_many_short_rows(device, dtype, reduce):
    a = random_csr([3, 0, 9, 1, 70] * 400, 900, device, dtype)
    b, bias = (random_dense(*shape, device=device, dtype=dtype) for shape in ((900, 88), (88,)))
    p = torch_spmm.prepare(a)
    result = p._multiply(b, bias, reduce=reduce)
    assert_product(result, a, b, reduce, input=bias)
    assert_equal(p._multiply(b, bias, reduce=reduce, activation="relu"), result.relu())


def _check_linear(p, a, batch, path):
    like = {"device": a.device, "dtype": a.dtype}
    x, bias = random_dense(batch, a.shape[1], **like), random_dense(a.shape[0], **like)
    poison_free_memory(a.device, batch * a.shape[0])
    result = p._multiply(x, bias, linear=True, path=path)
    assert result.is_contiguous()
    assert_product(result.t().contiguous(), a, x.t(), input=bias[:, None])
    assert_product(p._multiply(x, linear=True, path=path).t().contiguous(), a, x.t())
    for activation in ("relu", "gelu"):
        expected = getattr(torch.nn.functional, activation)(result.double()).to(a.dtype)
        slack = 4 * torch.finfo(a.dtype).eps
        fused = p._multiply(x, bias, activation=activation, linear=True, path=path)
        torch.testing.assert_close(
            fused, expected, rtol=slack, atol=slack * float(result.abs().max())
        )


@pytest.mark.kernels
@pytest.mark.parametrize("batch", [1, 3, 40])
def test_linear_on_the_csr_arrays(device, dtype, batch):
    a = random_pruned(70, 2000, 0.2, device, dtype)
    _check_linear(torch_spmm.prepare(a), a, batch, "csr")


@pytest.mark.parametrize("batch", [1, 40])
def test_the_dense_copy(device, batch):
    a = random_csr([30, 0, 45] * 20, 50, device, torch.float64)
    p = torch_spmm.prepare(a, assume_finite=True)
    _check_linear(p, a, batch, "dense")
    b, input = (random_dense(2, rows, batch, device=device, dtype=a.dtype) for rows in (50, 60))
    assert_product(p._multiply(b, path="dense")[1], a, b[1])
    for result in (
        p._multiply(b, input, beta=2, path="dense")[1],
        p._multiply(b[1], input[1], beta=2, path="dense"),
    ):
        assert_product(result, a, b[1], input=input[1], beta=2)


@pytest.mark.cuda
@pytest.mark.kernels
@pytest.mark.parametrize("width", [1, 37, 200])
def test_the_packed_panel(dtype, width):
    a = random_csr([200] * 1087 + [0], 1500, "cuda", dtype)
    p, b = torch_spmm.prepare(a), random_dense(1500, width, device="cuda", dtype=dtype)
    assert_product(p._multiply(b, reduce="amax", path="panel"), a, b, "amax")
    _check_linear(p, a, min(width, 37), "panel")


@pytest.mark.cuda
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_every_reduction_where_the_panel_is_chosen(reduce):
    a, b = random_csr([64] * 8192, 1024, "cuda"), random_dense(1024, 1024, device="cuda")
    p = torch_spmm.prepare(a)
    assert torch_spmm.explain(p, b).kernel == "panel"
    result = torch_spmm.mm(p, b, reduce=reduce)
    assert_product(result[:, ::100].contiguous(), a, b[:, ::100], reduce)


def _prepared_with_tiles(a):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs sm_80")
    return torch_spmm.prepare(a, assume_finite=True, allow_dense=False)


@pytest.mark.cuda
@pytest.mark.kernels
@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize("batch", [1, 9, 17, 70])
@pytest.mark.parametrize(
    ("shape", "density"), [((5, 8), 0.9), ((70, 3304), 0.03), ((64, 1024), 0.6)]
)
def test_tiles(half, batch, shape, density):
    dense = random_pruned(*shape, density, "cuda", half).to_dense()
    dense[32:64, 64:300] = 0  # whole tiles without an entry
    a = dense.to_sparse_csr()
    _check_linear(_prepared_with_tiles(a), a, batch, "tiles")


@pytest.mark.cuda
@pytest.mark.parametrize("path", ["csr", "panel", "tiles", "dense"])
def test_new_values_reach_every_layout_and_a_captured_graph(path):
    a = random_pruned(256, 1024, 0.3, "cuda", torch.float16)
    p = _prepared_with_tiles(a) if path == "tiles" else torch_spmm.prepare(a, assume_finite=True)
    x = random_dense(8, 1024, device="cuda", dtype=a.dtype)
    p._multiply(x, linear=True, path=path)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = p._multiply(x, linear=True, path=path)
    p.set_values(a.values().normal_())
    graph.replay()
    torch.testing.assert_close(result, x @ a.to_dense().t(), rtol=1e-2, atol=0.1)


@pytest.mark.cuda
@pytest.mark.kernels
@pytest.mark.corrupt
@pytest.mark.parametrize("path", ["csr", "panel", "tiles"])
def test_corrupt_layouts_stay_in_bounds(path):
    a = random_pruned(256, 1024, 0.3, "cuda", torch.float16)
    p, x = _prepared_with_tiles(a), random_dense(16, 1024, device="cuda", dtype=a.dtype)
    for tensor in p._packed():
        tensor.random_(-(1 << 31), 1 << 31)
    p._multiply(x, linear=True, path=path)
    torch.cuda.synchronize()
    p.refresh()
    _check_linear(p, a, 16, path)


@pytest.mark.cuda
@pytest.mark.parametrize("density", [0.002, 0.01, 0.3])
def test_each_sparse_layout_is_at_most_twice_the_csr(dtype, density):
    p = torch_spmm.prepare(
        random_pruned(2000, 2048, density, "cuda", dtype), assume_finite=True, allow_dense=False
    )
    sizes = {name: tensor.nbytes for name, tensor in p._packed()._asdict().items()}
    assert sizes["dense"] == 0
    for layout in ("panel", "tile"):
        taken = sum(size for name, size in sizes.items() if name.startswith(layout))
        assert taken <= 2 * sum(array.nbytes for array in p._arrays())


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
    assert torch_spmm.explain(torch_spmm.prepare(dense, assume_finite=True), b).kernel == "dense"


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


def test_a_layout_of_another_release_is_ignored(device):
    p, x = torch_spmm.prepare(small_a(device), assume_finite=True), small_x(device)
    *matrix, packed, plan = p._operands()
    junk, future = (
        [torch.full_like(each, 77) for each in packed],
        [_packing.LAYOUT_NUMBER + 1, *plan[1:]],
    )
    arguments = (*matrix, junk, future, x, None, 1, 1, "sum", "none", False, None)
    assert_equal(torch.ops.spmm._prepared_mm(*arguments), Y)


@pytest.mark.parametrize("linear", [False, True])
def test_opcheck(device, linear):
    p, b = (
        torch_spmm.prepare(small_a(device), assume_finite=True),
        random_dense(2, 4, 4, device=device),
    )
    options = 1.0, 1.0, "sum", "relu", linear, None
    torch.library.opcheck(
        torch.ops.spmm._prepared_mm, (*p._operands(), b, b[0, 0, : 4 - linear].clone(), *options)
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
