"""torch_spmm.mm and addmm, with each sparse layout on either side."""

import pytest
import scipy.sparse
import torch
from support import arrays, assert_equal, small_a, small_x

import torch_spmm

LAYOUTS = {
    "csr": lambda x: x.to_sparse_csr(),
    "csc": lambda x: x.to_sparse_csc(),
    "coo": lambda x: x.to_sparse_coo(),
    "bsr": lambda x: x.to_sparse_bsr((2, 3)),
    "bsc": lambda x: x.to_sparse_bsc((3, 2)),
}


def _integers(*shape, device, density=1.0):
    """Small integers, whose products and sums are exact."""
    return (torch.randint(1, 9, shape) * (torch.rand(shape) < density)).float().to(device)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("density", [0, 0.2])
@pytest.mark.parametrize("batch", [None, (), (2,)], ids=["vector", "matrix", "batch"])
def test_either_side(device, layout, density, batch):
    dense = _integers(6, 12, device=device, density=density)
    sparse = LAYOUTS[layout](dense)
    right = _integers(*((12,) if batch is None else (*batch, 12, 5)), device=device)
    left = _integers(*((6,) if batch is None else (*batch, 5, 6)), device=device)
    for a, b, expected in ((sparse, right, dense @ right), (left, sparse, left @ dense)):
        result = torch_spmm.mm(a, b)
        assert_equal(result, expected)
        assert result.is_contiguous()
        bias = _integers(expected.shape[-1], device=device)
        assert_equal(torch_spmm.addmm(bias, a, b, beta=2, alpha=3), 2 * bias + 3 * expected)


@pytest.mark.parametrize("layout", ["csr", "csc", "bsr", "bsc"])
def test_batches_of_compressed_matrices(device, layout):
    first = _integers(6, 12, device=device, density=0.1)
    dense = torch.stack([first, 2 * first.roll(6, 1)])
    sparse, x = LAYOUTS[layout](dense), _integers(12, 6, device=device)
    assert_equal(torch_spmm.mm(sparse, x), dense @ x)
    assert_equal(torch_spmm.mm(x, sparse), x @ dense)


@pytest.mark.parametrize(
    ("reduce", "expected"), [("add", 10), ("amax", 6), ("amin", 4), ("mean", 5)]
)
def test_repeats_in_coo_and_in_scipy_stand_for_their_sum(device, reduce, expected):
    a = torch.sparse_coo_tensor([[0, 0, 0], [0, 1, 0]], [1.0, 1, 1], (1, 2), device=device)
    b = torch.tensor([3.0, 4], device=device)
    scipys = scipy.sparse.coo_array(([1, 1, 1], ([0, 0, 0], [0, 1, 0])))
    for left in (a, torch_spmm.prepare(a), torch_spmm.from_scipy(scipys, device=device)):
        assert_equal(torch_spmm.mm(left, b, reduce), [expected])
    assert_equal(torch_spmm.mm(b, a.t(), reduce), [expected])
    assert_equal(torch_spmm.nn.GraphAggregate(a, reduce=reduce)(b[:, None]), [[expected]])
    assert_equal(torch.ops.spmm.csr_mm(a.coalesce().to_sparse_csr(), b, reduce=reduce), [expected])


def test_coo_without_repeats_keeps_its_order_for_set_values():
    a = torch.sparse_coo_tensor([[0, 0], [1, 0]], [1.0, 2], (1, 2))
    assert torch_spmm.prepare(a).values.tolist() == [1, 2]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_backward_raises_through_every_layout(device, layout):
    a = LAYOUTS[layout](_integers(6, 12, device=device)).requires_grad_()
    with pytest.raises(RuntimeError, match="forward only"):
        torch_spmm.mm(a, _integers(12, 2, device=device)).sum().backward()


def test_two_dense_operands():
    a, b = _integers(3, 4, device="cpu"), _integers(4, 2, device="cpu")
    assert_equal(torch_spmm.mm(a, b), a @ b)
    assert_equal(torch_spmm.addmm(b[0], a, b, alpha=2), b[0] + 2 * a @ b)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc])
@pytest.mark.parametrize("shape", [(5, 5), (2, 3, 3)], ids=["pointers", "batch"])
def test_arrays_must_fit_the_shape(layout, shape):
    given = (each.expand((1,) * (len(shape) - 2) + (-1,)) for each in arrays(small_a()))
    a = torch.sparse_compressed_tensor(*given, shape, layout=layout, check_invariants=False)
    x = torch.ones(shape[-2:])
    for call, operands in (
        (torch_spmm.mm, (a, x)),
        (torch_spmm.mm, (x, a)),
        (torch_spmm.validate, [a]),
    ):
        with pytest.raises(RuntimeError, match=r"expected a .*of shape .* to have .* but got"):
            call(*operands)


def test_bad_indices_are_refused_before_conversion(device):
    pointers, indices, values = arrays(small_a(device))
    indices[3] = 9
    csc = torch.sparse_csc_tensor(pointers, indices, values, (4, 3), check_invariants=False)
    coo = torch.sparse_coo_tensor(
        torch.stack([pointers, indices]), values, (5, 4), check_invariants=False
    )
    bsr = torch.sparse_bsr_tensor(
        pointers, indices, values.view(-1, 1, 1), (3, 4), check_invariants=False
    )
    unsorted = torch.sparse_coo_tensor(
        pointers.flip(0).expand(2, -1), values, (5, 5), is_coalesced=True, check_invariants=False
    )
    for a, message in (
        (csc, r"as its transpose.*row 2 has column 9"),
        (coo, "row 4, column 9"),
        (bsr, "row 2 has column 9"),
        (unsorted, "marked as coalesced, but got row 2 after row 4"),
    ):
        b = torch.ones(a.shape[1], device=device)
        with (
            torch.sparse.check_sparse_tensor_invariants(device == "cuda"),
            pytest.raises(RuntimeError, match=message),
        ):
            torch_spmm.mm(a, b)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a, x: torch_spmm.mm(a, a), RuntimeError, "matrices .M, K. and .K, N."),
        (lambda a, x: torch_spmm.mm(x, a), RuntimeError, r"shapes \[4, 2\] and \[3, 4\]"),
        (lambda a, x: torch_spmm.mm(a, x.numpy()), TypeError, "b to be a tensor, but got ndarray"),
        (
            lambda a, x: torch_spmm.mm(a, x, layout=torch.sparse_coo),
            ValueError,
            "layout to be None",
        ),
        (lambda a, x: torch_spmm.mm(x.t(), x, reduce="mean"), ValueError, "reduce to be 'sum'"),
        (lambda a, x: torch_spmm.mm(x.t().to_sparse(1), x), RuntimeError, "two sparse dimensions"),
        (lambda a, x: torch_spmm.addmm(a, a, x), RuntimeError, "input to be dense"),
        (lambda a, x: torch_spmm.validate(x), RuntimeError, "a to be sparse"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=rf"torch_spmm\.\w+: expected .*{message}"):
        call(small_a(), small_x())
