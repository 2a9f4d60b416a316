"""Every method of sparse times sparse, on rows at each of its boundaries."""

from functools import cache

import numpy as np
import pytest
import torch
from layout_support import H100
from spgemm_support import Reference, from_rows, near_pattern, product_with, spgemm
from support import arrays, from_arrays, poison_free_memory

from torch_spmm._sparse_product import row_sizes

SMALL = {"warp_bytes": 1024, "sort_products": 32}
LIMITS = {
    "usual": {},
    "lanes": {"lane_products": 16},
    "teams": {"sort_products": 0, "thread_products": 2, "dense_columns": 1 << 20},
    "tries": {"sort_products": 0, "dense_columns": 0, "bitmap_words": 0},
    "windows": SMALL,
    "pieces": SMALL | {"piece_products": 700},
    "turing": {"warp_bytes": 2048, "sort_products": 64, "lane_products": 3},
}
EDGES = [0, 1, 2, 3, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 1023, 1025]
TEAM_EDGES = [48 * 32 * 2**level + step for level in range(5) for step in (-1, 0)]
WIDTHS = [1, 37, 3000, 70_000, 3_000_000, 1 << 24, (1 << 31) - 1]


@cache
def operands(columns, order):
    """Rows of every length in b; in a, rows that take one, two or many of them."""
    random = np.random.default_rng(columns)

    def draw(count):
        # Half the columns crowd together, so that products meet and windows overflow.
        near = random.integers(min(columns, 4 * count + 1), size=count)
        row = np.where(random.random(count) < 0.5, near, random.integers(columns, size=count))
        if order == "canonical" and count <= columns:
            row = np.unique(np.append(row, random.integers(columns, size=4 * count)))
            row = np.sort(random.permutation(row)[:count])
        return {"unsorted": row, "sorted": np.sort(row), "canonical": np.unique(row)}[order]

    b = [draw(count) for count in [*EDGES, *TEAM_EDGES, *random.integers(6, size=200)]]
    named = len(EDGES) + len(TEAM_EDGES)
    a = [[k] for k in range(named)] + [[k, 1] for k in range(named)]
    a += [[k, k] for k in range(len(EDGES))] + [[0] * 40, list(range(named))]
    a += [random.integers(named, len(b), size=count) for count in [*EDGES, 4095, 4096, 5000] * 2]
    a += [random.integers(len(EDGES), size=count) for count in (5, 40, 300)]
    return from_rows(a, len(b)), from_rows(b, columns)


def moved(a, device, dtype=torch.float32):
    crow, col, values = (each.to(device) for each in arrays(a))
    return from_arrays(crow, col, values.to(dtype), a.shape)


def check_all_calls(a, b, reference, limits, patterns):
    poison_free_memory(a.device, len(reference.keys))
    c = product_with(a, b, limits)
    reference.check(c)
    torch.use_deterministic_algorithms(True)
    try:
        ordered = product_with(a, b, limits)
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(ordered.col_indices(), c.col_indices())
    reference.check_values(ordered.values(), c)
    # Both add in one order, whatever their tables; long rows are free to round otherwise.
    short = (a.crow_indices().diff() < 4096).repeat_interleave(c.crow_indices().diff())
    values = product_with(a, b, limits, c)
    assert torch.equal(values[short], ordered.values()[short])
    assert torch.equal(values, product_with(a, b, limits, c))
    for pattern in patterns:
        poison_free_memory(a.device, pattern._nnz())
        reference.check_values(product_with(a, b, limits, pattern), pattern)


@pytest.mark.parametrize("order", ["canonical", "sorted", "unsorted"])
@pytest.mark.parametrize("columns", WIDTHS)
def test_rows_of_every_size(device, columns, order):
    a, b = (moved(each, device) for each in operands(columns, order))
    reference, c = Reference(a, b), spgemm(a, b)
    patterns = [near_pattern(c, ordered) for ordered in (True, False)]
    for limits in LIMITS.values() if device == "cuda" else [{}]:
        check_all_calls(a, b, reference, limits, patterns)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("columns", "order", "limits", "dtype"),
    [
        *((3000, "canonical", name, torch.float32) for name in ("lanes", "teams", "pieces")),
        *((3_000_000, "unsorted", name, torch.float32) for name in ("lanes", "teams", "pieces")),
        (3000, "canonical", "lanes", torch.float64),
        (3000, "sorted", "teams", torch.float16),
        (3000, "unsorted", "pieces", torch.bfloat16),
    ],
    ids=str,
)
def test_few_enough_rows_for_a_sanitizer(columns, order, limits, dtype):
    a, b = operands(columns, order)
    rows = torch.tensor_split(a.col_indices(), a.crow_indices()[1:-1].long())
    few = [*rows[0:25:3], *rows[52:58], *rows[88:106:4], rows[107]]
    a, b = (moved(each, "cuda", dtype) for each in (from_rows(few, a.shape[1]), b))
    check_all_calls(a, b, Reference(a, b), LIMITS[limits], [])


@pytest.mark.parametrize("columns", [3000, 3_000_000])
def test_every_dtype(device, dtype, columns):
    a, b = (moved(each, device, dtype) for each in operands(columns, "canonical"))
    reference = Reference(a, b)
    for name in ["lanes", "turing", "pieces"] if device == "cuda" else ["usual"]:
        check_all_calls(a, b, reference, LIMITS[name], [])


@pytest.mark.parametrize(
    ("counting", "expected"),
    [
        (True, {"hash", "bitmap", "bitmap in windows", "trie in windows"}),
        (False, {"sort", "dense", "bitmap", "trie", "bitmap in windows", "trie in windows"}),
    ],
)
def test_these_rows_reach_every_method(counting, expected):
    reached = set()
    for columns in WIDTHS:
        a, b = operands(columns, "canonical")
        sizes = row_sizes("test", a, b)
        if not counting:
            sizes[:, 3] = spgemm(a, b).crow_indices().diff()
        for limits in LIMITS.values():
            reached |= set(torch.ops.spmm._spgemm_methods(sizes, 4, counting, H100.gpu, limits))
    assert reached >= expected | {"empty", "lane", "pieces"}


COLUMNS = {
    "all in one hash slot, for most hashes": lambda i: i * (1 << 14),
    "all in one bank": lambda i: i * 1024,
    "one run, and one far away": lambda i: np.where(i == i[-1], (1 << 31) - 2, i),
    "full, so that dense windows are needed": lambda i: i,
    "ever sparser": lambda i: i + (i.astype(np.float64) ** 4 / 1e11).astype(np.int64),
}


@pytest.mark.parametrize("columns", COLUMNS.values(), ids=COLUMNS)
def test_hostile_columns(device, columns):
    rows = [columns(np.arange(count)) for count in (200, 3000, 25_000, 120_000)]
    b = from_rows(rows, int(rows[-1].max(initial=0)) + 1, device)
    a = from_rows([[k, k] for k in range(4)] + [[3, 2, 1, 0, 3, 3, 3]], 4, device)
    check_all_calls(a, b, Reference(a, b), {}, [])


@pytest.mark.parametrize("index", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("columns", [1, 50_000])
def test_huge_rows_among_short_ones(device, dtype, index, columns):
    """A GPU multiplies them in parts. One starts on a cut, and another cut falls in a short row."""
    random, inner = np.random.default_rng(0), 70_000
    lengths = [4096, 0, 30_000, 3, 0, 0, 3900, 70_000, 17_000, 0]
    a = from_rows([random.permutation(inner)[:n] for n in lengths], inner, device, dtype, index)
    b = from_rows(random.integers(columns, size=(inner, 1)), columns, device, dtype, index)
    c = spgemm(a, b)
    Reference(a, b).check(c)
    assert c.col_indices().dtype == index


@pytest.mark.parametrize("others", [0, 1500], ids=["no product", "a large result"])
def test_a_huge_row_that_is_not_worth_cutting(device, others):
    a = from_rows([np.arange(1, 70_000), *[[0]] * others], 70_000, device)
    b = from_rows([np.arange(3100), *[[]] * 69_999], 3100, device)
    Reference(a, b).check(spgemm(a, b))


@pytest.mark.parametrize("columns", [1, 2, 30])
def test_many_products_in_few_columns(device, columns):
    random, inner = np.random.default_rng(0), 3000
    a = from_rows([random.permutation(inner)[:n] for n in (3000, 40, 0, 700, 1)], inner, device)
    b = from_rows(random.integers(columns, size=(inner, 1)), columns, device)
    check_all_calls(a, b, Reference(a, b), {}, [])


def test_many_tiny_rows(device):
    """Enough for lanes to be chosen, and for more than one round of sections of offsets."""
    rows, random = 1_100_000, torch.Generator().manual_seed(0)
    crow = torch.randint(4, (rows + 1,), generator=random).cumsum(0)
    crow -= crow[0].item()
    col = torch.randint(rows, (int(crow[-1]),), generator=random)
    a = moved(from_arrays(crow, col, torch.randn(len(col)), (rows, rows)), device)
    check_all_calls(a, a, Reference(a, a), {}, [])


def test_fewer_entries_than_rows(device):
    lengths = {0: 3, 77: 400, 4999: 40, 2500: 1}
    a = from_rows([np.arange(lengths.get(i, 0)) % 50 for i in range(5000)], 50, device)
    b = from_rows([np.arange(k) * 7 for k in range(50)], 400, device)
    check_all_calls(a, b, Reference(a, b), {}, [near_pattern(spgemm(a, b), False)])
