"""`p.T` and `x @ p`."""

import copy
import pickle

import pytest
import torch
from support import (
    REDUCTIONS,
    arrays,
    assert_equal,
    assert_product,
    captured,
    csr,
    from_arrays,
    random_csr,
    random_dense,
)
from tile_support import assert_matmul, random_tiles

from torch_spmm import addmm, explain, mm, prepare

LENGTHS = [0, 3, 40, 1, 0, 9] * 5


def _transposed(a):
    """As CSR, with its repeats apart."""
    crow, col, values = arrays(a)
    columns, order = col.long().sort(stable=True)
    pointers = torch.searchsorted(columns, torch.arange(a.shape[1] + 1, device=a.device))
    rows = torch.repeat_interleave(crow.diff().long())
    return from_arrays(pointers, rows[order], values[order], a.shape[::-1])


def _operands(device, dtype=torch.float32, width=6):
    p = prepare(random_csr(LENGTHS, 20, device, dtype))
    return p, random_dense(len(LENGTHS), width, device=device, dtype=dtype)


def _assert_current(p, b):
    expected = _transposed(p.to_sparse_csr())
    assert_product(p.T @ b, expected, b)
    assert_product((b.t().contiguous() @ p).t().contiguous(), expected, b)


@pytest.mark.parametrize("width", [1, 3, 64])
def test_products(device, dtype, width):
    p, b = _operands(device, dtype, width)
    _assert_current(p, b)
    x = random_dense(width, 20, device=device, dtype=dtype)
    assert_product((x @ p.T).t().contiguous(), p.to_sparse_csr(), x.t())


def test_every_way_to_write_it(device):
    p, b = _operands(device)
    a, x = _transposed(p.to_sparse_csr()), b.t().contiguous()
    assert p.T.T is p
    assert (p.T.shape, p.T.dtype, p.T.device) == ((20, 30), p.dtype, p.device)
    for result in (p.T(b), mm(p.T, b), torch.matmul(p.T, b), mm(p.T.to_sparse_csr(), b)):
        assert_product(result, a, b)
    for result in (x @ p, mm(x, p), torch.matmul(x, p), p.__rmatmul__(x), b.t() @ p):
        assert result.is_contiguous()
        assert_product(result.t().contiguous(), a, b)
    assert_product(x[0] @ p, a, x[0])
    assert_equal(x.view(2, 3, 30) @ p, (x @ p).view(2, 3, 20))
    assert explain(p.T, b) == explain(prepare(a), b)
    assert explain(x, p) == explain(x, prepare(a).T)
    with pytest.raises(TypeError):
        x + p
    with pytest.raises(RuntimeError, match="30 features, but got shape"):
        b @ p


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_reductions(device, reduce):
    p, b = _operands(device)
    a = _transposed(p.to_sparse_csr())
    assert_product(mm(p.T, b, reduce), a, b, reduce)
    assert_product(mm(b.t(), p, reduce).t().contiguous(), a, b, reduce)


@pytest.mark.parametrize("shape", [(), (20,), (6, 1), (6, 20)], ids=str)
def test_any_input(device, shape):
    p, b = _operands(device)
    a, input = _transposed(p.to_sparse_csr()), random_dense(*shape, device=device)
    result = addmm(input, b.t(), p, beta=2, alpha=3)
    assert result.is_contiguous()
    assert_product(result.t().contiguous(), a, b, input=input.expand(6, 20).t(), beta=2, alpha=3)


def test_two_sparse_operands(device):
    p = prepare(csr([0, 2, 3], [0, 2, 1], [1, 2, 3], (2, 3), device))
    assert_equal(mm(p.T, p).to_dense(), [[1, 0, 2], [0, 9, 0], [2, 0, 4]])


@pytest.mark.parametrize("shape", [(0, 4), (4, 0), (3, 3)])
def test_no_entries(device, shape):
    p = prepare(csr([0] * (shape[0] + 1), [], [], shape, device))
    assert_equal(torch.ones(2, shape[0], device=device) @ p, torch.zeros(2, shape[1]))


@pytest.mark.cuda
def test_the_transpose_gets_a_plan_of_its_own():
    dense = random_tiles((2048, 1024), 64, 0.3, "cuda", torch.float16)
    p = prepare(dense.to_sparse_bsr((64, 64)), n=1024)
    other = prepare(dense.t().contiguous().to_sparse_bsr((64, 64)), n=1024)
    b = random_dense(2048, 1024, device="cuda", dtype=torch.float16)
    assert explain(p.T, b).kernel == explain(other, b).kernel
    assert_matmul(p.T @ b, dense.t(), b)


def _load(lengths):
    return lambda p: p.load_state_dict(prepare(random_csr(lengths, 20)).state_dict())


def _write_columns_unseen(p):
    p.col.data.copy_(p.col.flip(0))
    p.refresh()


IN_PLACE = {
    "mul_": lambda p: p.values.mul_(2),
    "data": lambda p: p.values.data.normal_(),
    "set_values": lambda p: p.set_values(p.values + 1),
    "state_dict": lambda p: p.state_dict()["values"].neg_(),
    "load values": lambda p: p.load_state_dict(p.state_dict() | {"values": p.values + 1}),
    "load a pattern of the same size": _load(LENGTHS[::-1]),
    "refresh": _write_columns_unseen,
}
WRITES = IN_PLACE | {
    "col": lambda p: p.col.copy_(p.col.flip(0)),
    "crow": lambda p: p.crow[1:2].fill_(2),
    "load a larger pattern": _load([11] * 30),
    "assign": lambda p: setattr(p, "col", p.col.flip(0)),
    "to": lambda p: p.double(),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_is_seen(device, write):
    p, b = _operands(device)
    view = p.T
    before = view @ b
    WRITES[write](p)
    b = b.to(p.dtype)
    assert not torch.equal(view @ b, before)
    _assert_current(p, b)


@pytest.mark.cuda
@pytest.mark.parametrize("write", IN_PLACE)
def test_graphs_see_a_write(write):
    p, b = _operands("cuda")
    _assert_current(p, b)
    left, right = captured(lambda: p.T @ b), captured(lambda: b.t() @ p)
    IN_PLACE[write](p)
    assert_product(left(), _transposed(p.to_sparse_csr()), b)
    assert_product(right().t().contiguous(), _transposed(p.to_sparse_csr()), b)


@pytest.mark.cuda
def test_a_graph_keeps_the_old_matrix_when_another_needs_new_memory():
    p, b = _operands("cuda")
    before, replay = p.T @ b, captured(lambda: p.T @ b)
    _load([11] * 30)(p)
    _assert_current(p, b)
    assert torch.equal(replay(), before)


@pytest.mark.cuda
def test_the_first_use_cannot_be_captured():
    p, b = _operands("cuda")

    def first_use():
        with pytest.raises(RuntimeError, match="Run the product once before"):
            p.T @ b
        return p @ b[:20]

    assert_product(captured(first_use)(), p.to_sparse_csr(), b[:20])


@pytest.mark.parametrize("array", ["crow", "col"])
def test_an_unseen_write_into_the_indices_raises(array):
    """device_assertions.py has the same on a GPU."""
    p, b = _operands("cpu")
    _assert_current(p, b)
    getattr(p, array).data[1] ^= 1
    with pytest.raises(RuntimeError, match=r"changed since it was transposed; call its refresh"):
        p.T @ b
    p.refresh()
    _assert_current(p, b)


def test_bad_indices_are_refused(device):
    p, b = _operands(device)
    p.col[0] = 20
    with pytest.raises(RuntimeError, match="row 1 has column 20"):
        p.T @ b


class _Both(torch.nn.Module):
    def __init__(self, p):
        super().__init__()
        self.p = p

    def forward(self, b):
        return self.p.T(b) + mm(b.t(), self.p).t() + addmm(b[0], self.p.T, b, beta=0)


def test_functional_call(device):
    p, b = _operands(device)
    model, other = _Both(p), _Both(prepare(random_csr(LENGTHS[::-1], 20, device)))
    expected, call = model(b), torch.func.functional_call
    assert_equal(call(model, {"p.values": 2 * p.values}, b), 2 * expected)
    assert_equal(call(model, dict(other.named_buffers()), b), other(b))
    assert_equal(model(b), expected)


def test_it_is_made_once_and_never_stored(device):
    p, b = _operands(device)
    keys, size = list(p.state_dict()), len(pickle.dumps(p))
    assert_product(b[:20].t()[0] @ p.T, p.to_sparse_csr(), b[:20, 0])
    assert p._storage.transpose is None
    with torch.inference_mode():
        expected = p.T @ b
    held = p._storage.transpose
    p.values.mul_(1)
    assert torch.equal(p.T @ b, expected)
    assert p._storage.transpose is held
    assert not any(each.is_floating_point() for each in held.tensors())
    assert list(p.state_dict()) == keys
    assert abs(len(pickle.dumps(p)) - size) < 100
    views = copy.deepcopy(p).T, copy.deepcopy(p.T), pickle.loads(pickle.dumps(p.T))
    p.values.zero_()
    assert all(torch.equal(view @ b, expected) for view in views)


def test_vmap_and_autocast(device):
    p, b = _operands(device)
    a = _transposed(p.to_sparse_csr())
    assert_product(torch.vmap(p.T, 1, 1)(b).contiguous(), a, b)
    assert_product(torch.vmap(lambda x: x @ p, 1, 1)(b).contiguous(), a, b)
    with torch.autocast(device, torch.bfloat16):
        assert_product(p.T @ b, a.bfloat16(), b.bfloat16())


def test_backward_raises(device):
    a, x = random_csr(LENGTHS, 20, device), random_dense(2, 30, device=device)
    for result in (x @ prepare(a.clone().requires_grad_()), x.requires_grad_() @ prepare(a)):
        with pytest.raises(RuntimeError, match="forward only"):
            result.sum().backward()


def test_the_meta_device():
    p, b = (each.to("meta") for each in _operands("cpu"))
    assert (p.T @ b).shape == (20, 6)


@pytest.mark.parametrize(
    "write", ["mul_", "load a pattern of the same size", "load a larger pattern"]
)
def test_compiling_before_the_first_use(device, write):
    p, b = _operands(device)
    compiled = torch.compile(model := _Both(p), fullgraph=True, backend="aot_eager")
    assert_equal(compiled(b), model(b))
    WRITES[write](p)
    assert_equal(compiled(b), model(b))


@pytest.mark.parametrize(
    "product",
    [lambda p, x: p @ x, lambda p, x: x @ p, lambda p, x: p.T @ x, lambda p, x: x @ p.T],
    ids=["p @ x", "x @ p", "p.T @ x", "x @ p.T"],
)
def test_the_compiler_keeps_the_order_of_the_operands(product):
    """With square operands, a swap would raise no error."""
    p, x = prepare(random_csr([3] * 8, 8)), random_dense(8, 8)
    compiled = torch.compile(lambda x: product(p, x + 1).relu(), backend="aot_eager")
    assert_equal(compiled(x), product(p, x + 1).relu())


def test_exporting(device):
    p, b = _operands(device)
    with pytest.raises(RuntimeError, match="Run the product once before"):
        torch.export.export(model := _Both(p), (b,))
    expected = model(b)
    assert_equal(torch.export.export(model, (b,)).module()(b), expected)
