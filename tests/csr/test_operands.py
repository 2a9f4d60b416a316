"""Shapes, batches, strides and index types."""

import itertools

import pytest
import torch
from support import (
    REDUCTIONS,
    Y,
    arrays,
    assert_equal,
    assert_product,
    csr,
    csr_addmm,
    csr_mm,
    csr_mm_arrays,
    from_arrays,
    random_csr,
    random_dense,
    small_a,
    small_x,
)

LENGTHS = [3, 0, 2500, 7, 1, 40]


def _batch_of(matrices, shape):
    stacked = (
        torch.stack(each).unflatten(0, shape) for each in zip(*map(arrays, matrices), strict=True)
    )
    return from_arrays(*stacked, (*shape, *matrices[0].shape))


@pytest.mark.parametrize("types", list(itertools.product([torch.int32, torch.int64], repeat=2)))
def test_mixed_index_types(backend, types):
    device, kernel = backend
    a, b = random_csr(LENGTHS, 50, device), random_dense(50, 12, device=device)
    crow, col, values = arrays(a)
    mixed = from_arrays(crow.to(types[0]), col.to(types[1]), values, a.shape)
    assert_product(csr_mm(mixed, b, kernel=kernel), a, b)


@pytest.mark.parametrize(
    "view",
    [
        pytest.param(lambda x: x[:600, :48].t().contiguous().t(), id="column-major"),
        pytest.param(lambda x: x[:600, :3].t().contiguous().t(), id="narrow column-major"),
        pytest.param(lambda x: x[:600, :48], id="padded rows"),
        pytest.param(lambda x: x[::2, 1::2], id="every other"),
        pytest.param(lambda x: x[:1, :48].expand(600, 48), id="one row repeated"),
        pytest.param(lambda x: x[:600, :1].expand(600, 48), id="one column repeated"),
        pytest.param(lambda x: x[:600, 5], id="strided vector"),
        pytest.param(lambda x: x[:600, :48]._neg_view(), id="lazily negated"),
    ],
)
def test_views_of_b(backend, view):
    device, kernel = backend
    a, b = random_csr(LENGTHS * 12, 600, device), view(random_dense(1200, 96, device=device))
    assert_product(csr_mm(a, b, kernel=kernel), a, b.resolve_neg())


def test_stack_of_x(backend):
    device, kernel = backend
    x, y = small_x(device), torch.tensor(Y)
    result = csr_mm(small_a(device), torch.stack([x, 2 * x]), kernel=kernel)
    assert_equal(result, torch.stack([y, 2 * y]))


@pytest.mark.parametrize(
    ("a_batch", "b_batch"),
    [((), (2, 3)), ((3,), ()), ((3,), (3,)), ((2, 1), (3,)), ((1,), (2, 1)), ((2, 2), (2, 1))],
)
@pytest.mark.parametrize("column_major", [False, True])
def test_batches_broadcast(backend, a_batch, b_batch, column_major):
    device, kernel = backend
    count = torch.Size(a_batch).numel()
    matrices = [random_csr(LENGTHS[i:] + LENGTHS[:i], 50, device) for i in range(count)]
    a = _batch_of(matrices, a_batch) if a_batch else matrices[0]
    b = random_dense(*b_batch, 50, 8, device=device)
    b = b.mT.contiguous().mT if column_major else b
    result = csr_mm(a, b, reduce="mean", kernel=kernel)

    batch = torch.broadcast_shapes(a_batch, b_batch)
    assert result.shape == (*batch, 6, 8)
    which = torch.arange(count).view(a_batch).expand(batch)
    for at in itertools.product(*map(range, batch)):
        assert_product(result[at], matrices[which[at]], b.expand(*batch, 50, 8)[at], "mean")


def test_batch_of_matrices_times_a_vector(device):
    matrices = [random_csr(LENGTHS, 50, device) for _ in range(2)]
    b = random_dense(50, device=device)
    for result, a in zip(csr_mm(_batch_of(matrices, (2,)), b), matrices, strict=True):
        assert_product(result, a, b)


def test_one_pattern_with_a_batch_of_values(backend):
    device, kernel = backend
    crow, col, values = arrays(small_a(device))
    result = csr_mm_arrays(
        crow, col, torch.stack([values, -values]), small_x(device), kernel=kernel
    )
    assert_equal(result, torch.stack([torch.tensor(Y), -torch.tensor(Y)]))


@pytest.mark.parametrize(
    ("rows", "b_shape", "expected"),
    [
        (0, (4, 5), (0, 5)),
        (3, (0, 8), (3, 8)),
        (3, (0, 3), (3, 3)),
        (3, (4, 0), (3, 0)),
        (3, (0, 4, 2), (0, 3, 2)),
    ],
)
def test_zero_sizes(backend, rows, b_shape, expected):
    device, kernel = backend
    a = csr([0] * (rows + 1), [], [], (rows, b_shape[-2]), device)
    assert_equal(
        csr_mm(a, torch.ones(b_shape, device=device), kernel=kernel), torch.zeros(expected)
    )


@pytest.mark.parametrize("shape", [(), (20,), (1, 20), (6, 1), (6, 20)])
def test_addmm_broadcasts_input(device, dtype, shape):
    a, b = random_csr(LENGTHS, 50, device, dtype), random_dense(50, 20, device=device, dtype=dtype)
    input = random_dense(*shape, device=device, dtype=dtype)
    result = csr_addmm(input, a, b, beta=-2, alpha=0.25)
    assert_product(result, a, b, input=input, beta=-2, alpha=0.25)


def test_addmm_with_vectors_and_batches(device):
    a = random_csr(LENGTHS, 50, device)
    input, b = random_dense(6, device=device), random_dense(50, device=device)
    assert_product(csr_addmm(input, a, b), a, b, input=input)
    inputs, bs = random_dense(3, 1, 4, device=device), random_dense(3, 50, 4, device=device)
    for result, input, b in zip(csr_addmm(inputs, a, bs), inputs, bs, strict=True):
        assert_product(result, a, b, input=input)


def test_inputs_are_left_unchanged(backend):
    device, kernel = backend
    operands = (*arrays(random_csr(LENGTHS, 50, device)), random_dense(50, 7, device=device))
    before = [each.clone() for each in operands]
    csr_mm_arrays(*operands, reduce="amin", kernel=kernel)
    assert all(map(torch.equal, operands, before))


@pytest.mark.parametrize("reduce", [*REDUCTIONS, "max", "min"])
def test_reductions_mean_what_they_do_in_pytorch(reduce):
    a = (torch.randn(30, 20) * (torch.rand(30, 20) < 0.1)).to_sparse_csr()
    b = torch.randn(20, 9)
    torch.testing.assert_close(csr_mm(a, b, reduce=reduce), torch.sparse.mm(a, b, reduce))
