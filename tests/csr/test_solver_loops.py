"""`out=`, and tensors as `beta` and `alpha`."""

import pytest
import torch
from support import (
    assert_equal,
    assert_product,
    captured,
    one_element_in,
    random_csr,
    random_dense,
    random_pruned,
)
from tile_support import assert_matmul

from examples import pagerank
from torch_spmm import addmm, mm, prepare

FORMS = {
    "csr": lambda a: a,
    "prepared": prepare,
    "transposed": lambda a: prepare(a.t()).T,
    "coo": lambda a: a.to_sparse_coo(),
    "csc": lambda a: a.to_sparse_csc(),
    "bsr": lambda a: a.to_dense().to_sparse_bsr((2, 2)),
    "dense": lambda a: a.to_dense(),
}
every_form = pytest.mark.parametrize("form", FORMS)
direct_forms = pytest.mark.parametrize("form", ["csr", "prepared"])

# Lengths of rows, columns and the width, which between them reach every CUDA kernel.
SHAPES = {
    "short rows": ([2, 0] * 200, 400, 1),
    "few columns": ([9] * 400, 400, 3),
    "long rows": ([600] * 40, 1000, 1),
    "a large vector": ([0, 1, 40] * 33_000 + [30_000], 20_000, 1),
    "even": ([31] * 2000, 20_000, 32),
    "skewed": ([1, 0] * 500 + [30_000], 20_000, 33),
    "reused": ([40] * 2048, 512, 256),
}


def _operands(form, device):
    """A square matrix as CSR and in that form, and two dense operands."""
    a = random_pruned(12, 12, 0.5, device)
    return a, FORMS[form](a), random_dense(12, 8, device=device), random_dense(12, 8, device=device)


@direct_forms
@pytest.mark.parametrize("shape", SHAPES)
def test_in_place_with_factors_on_the_device(device, form, shape):
    lengths, columns, width = SHAPES[shape]
    a, b = random_csr(lengths, columns, device), random_dense(columns, width, device=device)
    input, matrix = random_dense(len(lengths), width, device=device), FORMS[form](a)
    out, (beta, alpha) = input.clone(), torch.tensor([-0.5, 3], device=device)
    assert addmm(out, matrix, b, beta=beta, alpha=alpha, out=out) is out
    assert_product(out, a, b, input=input, beta=-0.5, alpha=3)
    addmm(out.fill_(torch.nan), matrix, b, beta=beta.zero_(), out=out)
    assert_product(out, a, b)


@every_form
@pytest.mark.parametrize("way", ["contiguous", "unaligned", "by columns", "spaced"])
def test_any_out_on_either_side(device, form, way):
    def new(*shape):
        nan = torch.full(shape, torch.nan, device=device)
        spaced, by_columns = nan.repeat(1, 2)[:, ::2], nan.t().contiguous().t()
        return {"unaligned": one_element_in(nan), "by columns": by_columns, "spaced": spaced}.get(
            way, nan
        )

    a, matrix, b, input = _operands(form, device)
    out = new(12, 8)
    assert mm(matrix, b, out=out) is out
    assert_matmul(out, a.to_dense(), b)
    out = new(8, 12)
    assert mm(b.t(), matrix, out=out) is out
    assert_matmul(out, b.t(), a.to_dense())
    for added in (input[:, 0], input.t()):
        assert addmm(added, b.t(), matrix, alpha=2, out=out.fill_(torch.nan)) is out
        assert_matmul(out, b.t(), a.to_dense(), input=added, alpha=2)


@pytest.mark.whole_process
@direct_forms
def test_no_other_result_is_made(device, form):
    _, matrix, b, out = _operands(form, device)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        mm(matrix, b, "amax", out=out)
        addmm(out, matrix, b, out=out)
        mm(matrix, b.view(-1)[:12], out=out.view(-1)[:12])
    names = {event.name for event in profile.events()}
    assert any(name.endswith("_into") for name in names)
    assert "aten::copy_" not in names


@every_form
def test_out_may_overlap_the_operands(device, form):
    a, matrix, b, _ = _operands(form, device)
    dense, out = a.to_dense(), b.clone()
    assert_matmul(addmm(out, matrix, out, out=out), dense, b, input=b)
    out.copy_(b)
    assert_matmul(addmm(out[0], matrix, b, out=out), dense, b, input=b[0])
    out.copy_(b)
    result = addmm(b, matrix, b, alpha=out[0, 0], out=out)
    assert_matmul(result, dense, b, input=b, alpha=float(b[0, 0]))


def test_out_may_overlap_the_matrix(device):
    a, b = random_csr([3] * 500, 9, device), random_dense(9, device=device)
    p = prepare(a)
    assert_product(mm(p, b, out=p.values[-500:]), a, b)


@every_form
def test_bad_outs_and_factors(device, form):
    _, matrix, b, input = _operands(form, device)
    for out in (input[:6], input[None], input.double(), input.to("meta"), input.to_sparse(), 3):
        with pytest.raises((RuntimeError, TypeError), match="expected out"):
            mm(matrix, b, out=out)
    with pytest.raises(RuntimeError, match=r"own memory|single memory location"):
        mm(matrix, b, out=input[0].expand(12, 8))
    for name in ("beta", "alpha"):
        for factor in (b[0], torch.tensor(1j)):
            with pytest.raises(RuntimeError, match=f"expected {name} to be one real number"):
                addmm(input, matrix, b, **{name: factor})


@every_form
def test_autograd_sees_the_write(device, form):
    _, matrix, b, out = _operands(form, device)
    saved = torch.ones_like(out, requires_grad=True) * out
    mm(matrix, b, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.sum().backward()
    with pytest.raises(RuntimeError, match="leaf Variable that requires grad"):
        mm(matrix, b, out=out.requires_grad_())
    with torch.no_grad():
        assert mm(matrix, b, out=out) is out


@direct_forms
def test_backward_raises(device, form):
    a, matrix, b, input = _operands(form, device)
    alpha = torch.ones((), device=device, requires_grad=True)
    for out in (None, torch.empty_like(b)):
        result = addmm(input, matrix, b, alpha=alpha, out=out)
        assert_product(result, a, b, input=input)
        with pytest.raises(RuntimeError, match="forward only"):
            result.sum().backward()


@every_form
def test_factors_of_any_kind(device, form):
    a, matrix, b, input = _operands(form, device)
    for two in (torch.tensor(2), *(x.to(device) for x in (torch.tensor([[2.0]]), torch.tensor(2)))):
        result = addmm(input, matrix, b, beta=two, alpha=-1)
        assert_matmul(result, a.to_dense(), b, input=input, beta=2, alpha=-1)
        result = addmm(input[:, 0], b.t(), matrix, alpha=two)
        assert_matmul(result, b.t(), a.to_dense(), input=input[:, 0], alpha=2)
    result = addmm(input * torch.nan, matrix, b, beta=torch.zeros(1, device=device))
    assert_matmul(result, a.to_dense(), b)


@direct_forms
def test_factors_keep_their_precision(device, form, dtype):
    a = random_pruned(40, 30, 0.3, device, dtype)
    b, input = (random_dense(rows, 8, device=device, dtype=dtype) for rows in (30, 40))
    third = torch.tensor(1 / 3, dtype=torch.float64, device=device)
    expected = addmm(input, matrix := FORMS[form](a), b, beta=1 / 3, alpha=1 / 3)
    assert_equal(addmm(input, matrix, b, beta=third, alpha=third), expected)


@direct_forms
def test_autocast_spares_factors_and_calls_with_out(device, form):
    a, matrix, b, input = _operands(form, device)
    with torch.autocast(device, torch.bfloat16):
        result = addmm(input, matrix, b, alpha=torch.tensor(1 / 3, device=device))
        assert_equal(result, addmm(input, matrix, b, alpha=1 / 3))
        assert result.dtype == torch.bfloat16
        assert_product(mm(matrix, b, out=input), a, b)


def test_a_matrix_that_would_be_expanded_takes_factors(device):
    a, b = random_pruned(512, 512, 0.9, device), random_dense(512, 512, device=device)
    p, out = prepare(a, assume_finite=True), b.clone()
    addmm(out, p, b, alpha=torch.tensor(2.0, device=device), out=out)
    assert_matmul(out, a.to_dense(), b, input=b, alpha=2)
    assert_matmul(addmm(out.copy_(b), p, b, out=out), a.to_dense(), b, input=b)


def test_two_sparse_operands(device):
    a = random_pruned(6, 6, 0.5, device)
    dense, out = a.to_dense(), torch.empty(6, 6, device=device)
    assert_matmul(mm(a, a, out=out), dense, dense)
    addmm(dense, a, a, alpha=torch.tensor([2.0], device=device), out=out)
    assert_matmul(out, dense, dense, input=dense, alpha=2)
    with pytest.raises(RuntimeError, match="no out for a result of layout"):
        mm(a, a, layout=torch.sparse_csr, out=out)


@direct_forms
def test_vmap_maps_a_factor(device, form):
    a, matrix, b, input = _operands(form, device)
    results = torch.vmap(lambda beta: addmm(input, matrix, b, beta=beta))(b.new_tensor([0, 2]))
    assert_product(results[0], a, b)
    assert_product(results[1], a, b, input=input, beta=2)


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.whole_process)]
)
def test_compiling(device, backend):
    _, p, b, input = _operands("prepared", device)

    def steps(x, y, beta):
        mm(p, x, out=y)
        addmm(x, p.T, y, beta=beta, out=x)
        return addmm(y, p, x, alpha=beta)

    beta, eager, compiled = b.new_tensor(0.5), (b, input), (b.clone(), input.clone())
    result = torch.compile(steps, fullgraph=True, backend=backend)(*compiled, beta)
    assert_equal(result, steps(*eager, beta))
    assert_equal(torch.stack(compiled), torch.stack(eager))


@pytest.mark.cuda
@every_form
def test_a_graph_reads_the_factors_when_it_is_replayed(form):
    a, matrix, b, input = _operands(form, "cuda")
    out, factors = mm(matrix, b), torch.ones(2, device="cuda")
    replay = captured(lambda: addmm(input, matrix, b, beta=factors[0], alpha=factors[1], out=out))
    for beta, alpha in ((2, 3), (0, 1), (1, -1)):
        factors.copy_(torch.tensor([beta, alpha]))
        assert_matmul(replay(), a.to_dense(), b, input=input, beta=beta, alpha=alpha)


def test_the_example(device, capsys):
    pagerank.main(["--nodes", "500", "--steps", "15", "--device", device])
    assert "The outputs match" in capsys.readouterr().out
