"""Sparse times sparse as users call it: layouts, masks, reuse, errors and PyTorch's features."""

import time

import numpy as np
import pytest
import torch
from spgemm_support import (
    Reference,
    from_rows,
    near_pattern,
    spgemm,
    spgemm_values,
)
from support import (
    arrays,
    assert_equal,
    csr,
    from_arrays,
    one_element_in,
    random_csr,
    random_pruned,
)

import torch_spmm
from examples import triangles

INDEX_TYPES = (torch.int32, torch.int64)
LENGTHS = [0, 3, 1, 70, 0, 9, 300, 2] * 5


def pair(device, dtype=torch.float32, columns=90):
    a = random_csr(LENGTHS, len(LENGTHS), device, dtype)
    return a, random_csr(LENGTHS[::-1], columns, device, dtype)


def as_csc(b):
    """With b's repeats, and its rows in falling order."""
    crow, col, values = arrays(b)
    rows = torch.repeat_interleave(crow.diff()).flip(0)
    lines, order = col.flip(0).sort(stable=True)
    ccol = torch.searchsorted(lines, torch.arange(b.shape[1] + 1, device=b.device).to(lines))
    entries = (ccol.int(), rows[order].int(), values.flip(0)[order])
    return torch.sparse_csc_tensor(*entries, b.shape, check_invariants=False)


def ones(rows, columns, device, dtype=torch.float32):
    crow = torch.arange(rows + 1, dtype=torch.int32, device=device) * columns
    col = torch.arange(columns, dtype=torch.int32, device=device).repeat(rows)
    return from_arrays(crow, col, torch.ones(len(col), device=device, dtype=dtype), (rows, columns))


def test_empty_product(device):
    a, b = (
        csr([0, 1, 2], [0, 0], [1, 2], (2, 4), device),
        csr([0] * 4 + [2], [0, 1], [3, 4], (4, 2), device),
    )
    c = spgemm(a, b)
    assert (c.shape, c.crow_indices().tolist(), c._nnz()) == ((2, 2), [0, 0, 0], 0)


@pytest.mark.parametrize("shape", [(0, 3, 4), (3, 0, 4), (3, 4, 0), (3, 4, 5)])
def test_no_entries(device, shape):
    m, k, n = shape
    a, b = from_rows([[]] * m, k, device), from_rows([[0] * (n > 0)] * k, n, device)
    pattern = from_rows([[0] * (n > 0)] * m, n, device)
    for right in (b, as_csc(b)):
        for c in (spgemm(a, right), spgemm(a, right, mask=pattern, drop_zeros=True)):
            assert (c.shape, c.crow_indices().tolist(), c._nnz()) == ((m, n), [0] * (m + 1), 0)
        assert_equal(spgemm_values(a, right, pattern), [0] * pattern._nnz())


def test_order_of_the_result(device):
    c = spgemm(ones(1, 2, device), csr([0, 1, 3], [2, 0, 2], [5, 7, 1], (2, 3), device))
    assert (c.col_indices().tolist(), c.values().tolist()) == ([0, 2], [7, 6])


def test_over_2_to_the_31_products(device):
    a = ones(1300, 1300, device)
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
    c = spgemm(a, a)
    assert torch.equal(c.col_indices(), a.col_indices())
    assert (c.values() == 1300).all()
    if device == "cuda":
        assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 16 << 20


@pytest.mark.cuda
@pytest.mark.large
def test_over_2_to_the_31_entries():
    size = 46_341
    a, b = ones(size, 1, "cuda"), ones(1, size, "cuda")
    crow, col, values = arrays(spgemm(a, b))
    assert (len(values), crow.dtype, col.dtype) == (2_147_488_281, torch.int64, torch.int64)
    assert torch.equal(crow, torch.arange(size + 1, device="cuda") * size)
    assert (col.view(size, size) == b.col_indices()).all()
    assert (values == 1).all()
    del col, values
    with pytest.raises(RuntimeError, match="2147488281 entries, too many for int32"):
        torch.ops.spmm.spgemm_arrays(*arrays(a), *arrays(b), b.shape)


@pytest.mark.cuda
def test_over_2_to_the_32_products_in_one_row():
    size = 1 << 23
    a = csr([0, 600], [0] * 600, [1] * 600, (1, 1), "cuda")
    c = spgemm(a, ones(1, size, "cuda"))
    assert torch.equal(c.col_indices(), torch.arange(size, device="cuda"))
    assert (c.values() == 600).all()


def test_result_that_cannot_fit(device):
    size = 1_000_000
    with pytest.raises(
        torch.OutOfMemoryError, match=r"1000000000000 entries and needs 11175\.88 GiB"
    ):
        spgemm(ones(size, 1, device), ones(1, size, device))
    a, b = pair(device)
    Reference(a, b).check(spgemm(a, b))


def star(size, *, loops=False, hub_is_sorted=True):
    """Node 0 is joined both ways to every other, with weight 1."""
    hub = np.arange(size) if loops else np.arange(1, size)
    leaves = [[0, node] if loops else [0] for node in range(1, size)]
    a = from_rows([hub if hub_is_sorted else hub[::-1], *leaves], size)
    a.values().fill_(1)
    return a


def test_a_hopeless_square_is_refused_before_it_is_counted():
    a = star(400_000, loops=True)
    start = time.perf_counter()
    with pytest.raises(torch.OutOfMemoryError, match="has at least 160000000000 entries"):
        spgemm(a, a)
    assert time.perf_counter() - start < 5  # counting takes a minute


def test_repeats_do_not_make_a_result_look_hopeless():
    rows, repeats = 1 << 10, 1 << 17
    b = csr([0, repeats], [0] * repeats, [1] * repeats, (1, 1))
    assert spgemm(ones(rows, 1, "cpu"), b).values().tolist() == [repeats] * rows


@pytest.mark.parametrize("hub_is_sorted", [True, False])
def test_values_on_a_star_cost_what_the_pattern_holds(hub_is_sorted):
    size = 400_000
    a = star(size, loops=True, hub_is_sorted=hub_is_sorted)
    start = time.perf_counter()
    values = spgemm_values(a, a, a)
    assert time.perf_counter() - start < 5  # all products take minutes
    assert values[0 if hub_is_sorted else size - 1] == size
    assert int((values == 2).sum()) == a._nnz() - 1


@pytest.mark.parametrize("is_sorted", [True, False])
def test_values_found_by_searching_have_the_bits_of_the_whole_product(is_sorted):
    """b has repeats in its long rows, and the pattern has repeats and no order."""
    random, order = np.random.default_rng(0), np.sort if is_sorted else np.asarray
    b = from_rows([order(random.integers(3000, size=size)) for size in (5000, 3, 0, 2000)], 3001)
    a = from_rows([random.integers(4, size=3) for _ in range(500)], 4)
    pattern = from_rows([np.tile(random.integers(3001, size=i % 4), 2) for i in range(500)], 3001)
    rows = torch.repeat_interleave(pattern.crow_indices().diff())
    values = spgemm_values(a, b, pattern)
    Reference(a, b).check_values(values, pattern)
    assert torch.equal(values, spgemm(a, b).to_dense()[rows, pattern.col_indices()])


@pytest.mark.parametrize(
    ("dtype", "terms"), [(torch.float16, 4096), (torch.bfloat16, 4096), (torch.float32, 20_000_000)]
)
def test_long_sums_do_not_stall(device, dtype, terms):
    a, b = ones(1, terms, device, dtype), ones(terms, 1, device, dtype)
    c = spgemm(a, b)
    for values in (c.values(), spgemm_values(a, b, c), spgemm(a, b, mask=c).values()):
        assert values.tolist() == [terms]


def test_long_sums_keep_their_digits(device):
    a, b = ones(1, 1_000_000, device), ones(1_000_000, 32, device)
    b.values().fill_(0.1)
    c = spgemm(a, b)
    for values in (c.values(), spgemm_values(a, b, c)):
        torch.testing.assert_close(values, torch.full_like(values, 100_000), rtol=1e-4, atol=0)


def test_addmm_rounds_once(device):
    a = csr([0, 1], [0], [400], (1, 1), device, torch.float16)
    for added in (a, a.to_dense()):
        assert_equal(torch_spmm.addmm(added, a, a, alpha=0.01).to_dense(), [[2000]])


def test_entries_without_rows(device):
    with pytest.raises(RuntimeError, match=r"a is not a valid|expected no entries"):
        spgemm(csr([0], [0], [1], (0, 3), device), ones(3, 3, device))


def test_inner_size_that_no_pointers_could_cover(device):
    far = (1 << 40) - 1
    a = csr([0, 2, 4], [far, 5, 7, far], [1, 2, 3, 4], (2, far + 1), device)
    b = csr([0, 1, 3], [far, 5, 6], [10, 100, 1000], (2, far + 1), device).t()
    full = ones(2, 2, device)
    for c in (spgemm(a, b), spgemm(a, b, mask=full)):
        assert (c.col_indices().tolist(), c.values().tolist()) == ([0, 1, 0], [10, 200, 40])
    assert_equal(spgemm_values(a, b, full), [10, 200, 40, 0])


@pytest.mark.parametrize("copies", [1, 400], ids=["small", "dense accumulator"])
def test_zeros_and_nans(device, copies):
    """Columns: a sum that cancels, a stored -0, 0 times infinity, and one that stays absent."""
    a = csr([0, 3 * copies], [0, 1, 2] * copies, [1, -1, 0] * copies, (1, 4), device)
    values = [2, -0.0, 5, 2, torch.inf, torch.nan]
    b = csr([0, 3, 4, 5, 6], [0, 1, 4, 0, 2, 3], values, (4, 5), device)
    full = ones(1, 5, device)
    for mask in (None, full):
        c, dropped = spgemm(a, b, mask=mask), spgemm(a, b, mask=mask, drop_zeros=True)
        assert (c.col_indices().tolist(), dropped.col_indices().tolist()) == ([0, 1, 2, 4], [2, 4])
        assert_equal(c.values(), [0, 0, torch.nan, 5 * copies])
        assert_equal(dropped.values(), [torch.nan, 5 * copies])
    assert_equal(spgemm_values(a, b, full), [0, 0, torch.nan, 0, 5 * copies])


@pytest.mark.parametrize("zeros", [0, 0.01, 0.7, 1])
def test_drop_zeros_over_several_stretches(device, zeros):
    a = from_rows([[0] * (i % 7 != 3) for i in range(2600)], 1, device)
    b = ones(1, 2048, device)
    b.values()[torch.rand(2048, device=device) < zeros] = 0
    c, expected = spgemm(a, b, drop_zeros=True), (a.to_dense() @ b.to_dense()).to_sparse_csr()
    for got, wanted in zip(arrays(c), arrays(expected), strict=True):
        assert_equal(got, wanted)


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_mask_and_pattern(device, dtype, layout, ordered):
    a, b = pair(device, dtype)
    if ordered:
        a, b = (each.float().to_dense().to(dtype).to_sparse_csr() for each in (a, b))
    right = b if layout == "csr" else b.to_sparse_csc() if ordered else as_csc(b)
    reference, c = Reference(a, b), spgemm(a, right)
    reference.check(c)
    mask = near_pattern(c, ordered)
    before = [each.clone() for m in (a, b, mask) for each in arrays(m)]
    reference.check(spgemm(a, right, mask=mask), mask)
    reference.check_values(spgemm_values(a, right, mask), mask)
    assert all(map(torch.equal, before, (each for m in (a, b, mask) for each in arrays(m))))


def test_mask_spares_a_product_that_could_not_fit(device):
    size = 1_000_000
    diagonal = csr(np.arange(size + 1), np.arange(size), np.zeros(size), (size, size), device)
    c = spgemm(ones(size, 1, device), ones(1, size, device), mask=diagonal)
    assert_equal(c.col_indices(), diagonal.col_indices())
    assert (c.values() == 1).all()


@pytest.mark.parametrize("columns", [50_000_000, 1 << 31, 1 << 40])
def test_very_many_columns(device, columns):
    a = random_csr(LENGTHS, len(LENGTHS), device)
    names = np.append(np.random.default_rng(0).integers(columns, size=500), columns - 1)
    rows = [np.random.default_rng(n).choice(names, n) for n in LENGTHS]
    b = from_rows(rows, columns, device, index=torch.int64)
    reference, c = Reference(a, b), spgemm(a, b)
    reference.check(c)
    mask = near_pattern(c, False)
    reference.check(spgemm(a, b, mask=mask), mask)
    reference.check_values(spgemm_values(a, b, mask), mask)


@pytest.mark.parametrize("wide", [None, 0, 1, 2, 3])
def test_index_types_strides_and_alignment(device, wide):
    def awkward(matrix, first):
        crow, col, values = arrays(matrix)
        crow, col = (x.long() if first + i == wide else x for i, x in enumerate((crow, col)))
        col, values = col.repeat_interleave(2)[::2], values[:1].expand(len(col))
        return from_arrays(one_element_in(crow), col, values, matrix.shape)

    a, b = (awkward(matrix, 2 * i) for i, matrix in enumerate(pair(device)))
    reference, c = Reference(a, b), spgemm(a, b)
    reference.check(c)
    assert c.crow_indices().dtype == c.col_indices().dtype == INDEX_TYPES[wide is not None]
    reference.check_values(spgemm_values(a, b, awkward(c, 0)), c)
    reference.check(spgemm(a, b, mask=awkward(c, 0)))


LAYOUTS = {
    "csr": lambda x: x.to_sparse_csr(),
    "csc": lambda x: x.to_sparse_csc(),
    "coo": lambda x: x.to_sparse(),
    "bsr": lambda x: x.to_sparse_bsr((2, 2)),
    "prepared": lambda x: torch_spmm.prepare(x.to_sparse_csr()),
}


@pytest.mark.parametrize("right", LAYOUTS)
@pytest.mark.parametrize("left", LAYOUTS)
def test_mm_takes_any_layouts(device, left, right):
    x, y = (random_pruned(*shape, 0.2, device).to_dense() for shape in ((8, 12), (12, 6)))
    a, b = LAYOUTS[left](x), LAYOUTS[right](y)
    usual = torch.sparse_coo if left == right == "coo" else torch.sparse_csr
    for layout in (None, torch.sparse_csr, torch.sparse_coo, torch.strided):
        c = torch_spmm.mm(a, b, layout=layout)
        assert c.layout == (layout or usual)
        torch.testing.assert_close(c.to_dense(), x @ y)
        if c.is_sparse:
            assert c.is_coalesced()
            assert ((c.indices()[0] * 6 + c.indices()[1]).diff() > 0).all()
    assert torch_spmm.explain(a, b).kernel == "spgemm"


@pytest.mark.parametrize("layout", ["dense", "csr", "coo"])
def test_addmm(device, layout):
    a, b = random_pruned(8, 12, 0.2, device), random_pruned(12, 6, 0.2, device)
    added = random_pruned(8, 6, 0.3, device).to_dense()
    convert = LAYOUTS.get(layout, lambda x: x)
    product = a.to_dense() @ b.to_dense()
    c = torch_spmm.addmm(convert(added), a, b, beta=0.5, alpha=2)
    assert c.layout == convert(added).layout
    torch.testing.assert_close(c.to_dense(), 0.5 * added + 2 * product)
    ignored = torch_spmm.addmm(convert(added * torch.nan), a, b, beta=0)
    torch.testing.assert_close(ignored.to_dense(), product)
    with pytest.raises(RuntimeError, match="expected input to suit"):
        torch_spmm.addmm(convert(added[:, :4]), a, b)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, b: spgemm(b, a), "expected b to have 90 rows"),
        (lambda a, b: spgemm(a, b.to_dense()), "expected b to have layout"),
        (lambda a, b: spgemm(as_csc(a), b), "expected a to have layout"),
        (lambda a, b: spgemm(a, b.double()), "expected b to have the dtype of a"),
        (lambda a, b: spgemm(a.int(), b.int()), "float64, float32, float16 or bfloat16"),
        (lambda a, b: spgemm(a, b, mask=a), "expected mask to have the product's shape"),
        (lambda a, b: spgemm(a, b, mask=b.to_dense()), "expected mask to have layout"),
        (lambda a, b: spgemm_values(a, b, a), "expected pattern to have the product's shape"),
        (lambda a, b: spgemm(torch.ones(2, 40, 40).to_sparse_csr(), b), "a to be a matrix"),
        (lambda a, b: torch_spmm.mm(a, b, reduce="amax"), "expected reduce to be 'sum'"),
        (lambda a, b: torch_spmm.mm(a, b, layout=torch.sparse_bsr), "expected layout"),
    ],
)
def test_wrong_arguments(device, call, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        call(*pair(device))


@pytest.mark.parametrize("name", ["a", "b", "mask"])
@pytest.mark.parametrize(
    ("array", "place", "value", "rule"),
    [
        (1, 5, 1 << 30, "row 3 has column"),
        (1, 5, -1, "row 3 has column -1"),
        (0, 3, 1 << 30, "must not decrease"),
        (0, 3, -(1 << 30), "must not decrease"),
        (0, 0, 1, "row 0 must start"),
        (0, -1, 1 << 30, "the last row pointer"),
    ],
)
def test_invalid_indices_raise(device, name, array, place, value, rule):
    given = {each: random_csr(LENGTHS, len(LENGTHS), device) for each in ("a", "b", "mask")}
    arrays(given[name])[array][place] = value
    a, b, mask = given.values()
    for chosen in [mask] if name == "mask" else [None, mask]:
        with pytest.raises(RuntimeError, match=f"spgemm: {name} is not a valid .*{rule}"):
            spgemm(a, b, mask=chosen)
    if name == "b":
        with pytest.raises(RuntimeError, match=f"the transpose of b is not a valid .*{rule}"):
            spgemm(a, b.t())
    with torch.sparse.check_sparse_tensor_invariants(), pytest.raises(RuntimeError, match=rule):
        spgemm_values(a, b, mask)


def test_forward_only(device):
    a, b = pair(device)
    a.requires_grad_()
    c = spgemm(a, b)
    coo = torch_spmm.mm(a, b, layout=torch.sparse_coo)
    for result in (c.values(), coo.values(), spgemm_values(a, b, c.detach())):
        with pytest.raises(RuntimeError, match="forward only"):
            result.sum().backward()


def test_autocast_and_inference_mode(device):
    a, b = pair(device)
    with torch.inference_mode():
        Reference(a, b).check(spgemm(a, as_csc(b)))
    with torch.autocast(device, torch.bfloat16):
        c = spgemm(a, b)
        values = spgemm_values(a, b, c)
    reference = Reference(a.bfloat16(), b.bfloat16())
    reference.check(c)
    reference.check_values(values, c)


def test_plain_forms_compile(device):
    a, b = pair(device)
    operands = (*arrays(a), *arrays(b), list(b.shape))
    c = spgemm(a, b)
    product, values = torch.ops.spmm.spgemm_arrays, torch.ops.spmm.spgemm_values_arrays
    torch.library.opcheck(product.default, (*operands, *arrays(c)[:2]))
    torch.library.opcheck(values.default, (*operands, *arrays(c)[:2]))

    @torch.compile(fullgraph=True)
    def both(*operands):
        crow, col, first = product(*operands)
        return crow, col, (first + values(*operands, crow, col)) / 2

    Reference(a, b).check(from_arrays(*both(*operands), c.shape))


@pytest.mark.cuda
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_values_in_a_graph(layout):
    a, b = pair("cuda")
    right = b if layout == "csr" else as_csc(b)
    c, graph = spgemm(a, b), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values = spgemm_values(a, right, c)
        with pytest.raises(RuntimeError, match="cannot be captured"):
            spgemm(a, b)
    for _ in range(3):
        a.values().normal_()
        graph.replay()
        Reference(a, b).check_values(values, c)


@pytest.mark.cuda
def test_deterministic_bits_are_those_of_the_cpu():
    a = random_pruned(500, 500, 0.25)
    on_gpu = a.cuda()
    torch.use_deterministic_algorithms(True)
    try:
        results = [spgemm(on_gpu, on_gpu).values().cpu() for _ in range(10)]
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(torch.equal(each, results[0]) for each in results)
    if torch.backends.cpu.get_cpu_capability().startswith("AVX"):  # others fuse the product
        assert torch.equal(results[0], spgemm(a, a).values())


def test_triangles(device, capsys):
    complete = torch.combinations(torch.arange(30, device=device)).t()
    assert triangles.count_triangles(triangles.lower_triangle(complete, 30)) == 4060
    triangles.main(["--nodes", "2000", "--device", device])
    assert "triangles among" in capsys.readouterr().out
