"""The kernels that multiply half-precision layouts as they are stored, each forced."""

import pytest
import torch
from layout_support import check_linear, held_from_ampere, skip_unless_it_runs, two_of_four
from support import assert_equal, random_dense, random_pruned
from tile_support import assert_matmul, random_tiles, stored

pytestmark = pytest.mark.cuda

PATHS = [
    ("tiles", "tiles"),
    ("tiles", "wide"),
    ("two_of_four", "2:4"),
    ("two_of_four", "wide"),
    ("blocks", "band"),
]
every_path = pytest.mark.parametrize(("layout", "path"), PATHS)
every_wide_kernel = pytest.mark.parametrize(
    ("layout", "pure"), [("tiles", False), ("two_of_four", False), ("two_of_four", True)]
)
every_half = pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])


def _uneven(rows, columns):
    """As pruned models are: some rows, columns and tiles are full, and some are empty."""
    dense = torch.randn(rows, columns) * (torch.rand(rows, columns) < torch.rand(rows, 1))
    dense[:, ::37], dense[:32, 128:256] = torch.randn(rows, 1), torch.randn(32, 128)
    dense[32:64, 64:300] = 0
    return dense


PATTERNS = {
    "tiny": lambda: random_pruned(5, 8, 0.9),
    "sparse": lambda: random_pruned(70, 3304, 0.03),
    "uneven": lambda: _uneven(296, 1203),
    "2:4": lambda: two_of_four(68, 1320),
    "tall": lambda: two_of_four(9000, 136),  # more bands than a card has multiprocessors
    "blocks": lambda: random_tiles((80, 8304), 8, 0.03),
}


def _held(a, layout, path):
    skip_unless_it_runs(path)
    return held_from_ampere(a, layout)


@every_path
@every_half
@pytest.mark.parametrize("pattern", PATTERNS)
def test_any_pattern_and_batch(layout, path, half, pattern):
    a = PATTERNS[pattern]().to_dense().to("cuda", half).to_sparse_csr()
    p = _held(a, layout, path)
    for batch in (1, 9, 17, 70):
        check_linear(p, a, batch, path)


@every_half
@pytest.mark.parametrize("batch", [60, 120, 250, 2500])
@every_wide_kernel
def test_every_shape_of_the_wide_kernel(layout, pure, half, batch):
    """So many rows fill the card without slices, and the batch sets a block's columns."""
    a = (two_of_four(16_000, 640).to_dense() if pure else _uneven(16_000, 640)).to("cuda", half)
    x, bias = (random_dense(*s, device="cuda", dtype=half) for s in ((batch, 640), (16_000,)))
    result = _held(a, layout, "wide")._multiply(x, bias, linear=True, path="wide")
    assert_matmul(result, x, a.t(), input=bias)


@every_wide_kernel
def test_many_long_rows_of_input_on_few_outputs(layout, pure):
    """The blocks go many times around their ring, in several slices."""
    a = (two_of_four(250, 9000).to_dense() if pure else _uneven(250, 9000)).to(
        "cuda", torch.bfloat16
    )
    x = random_dense(2000, 9000, device="cuda", dtype=a.dtype)
    assert_matmul(_held(a, layout, "wide")._multiply(x, linear=True, path="wide"), x, a.t())


@every_path
def test_long_rows_give_the_same_bits_every_time(layout, path):
    a = _uneven(200, 80_000).to("cuda", torch.bfloat16)
    p, x = _held(a, layout, path), random_dense(20, 80_000, device="cuda", dtype=a.dtype)
    first, *others = (p._multiply(x, linear=True, path=path) for _ in range(20))
    assert_matmul(first, x, a.t())
    assert all(each.equal(first) for each in others)


@every_path
def test_any_input_and_epilogue(layout, path):
    a = _uneven(70, 328).to("cuda", torch.float16)
    p, x = _held(a, layout, path), random_dense(12, 328, device="cuda", dtype=a.dtype)
    expected = p._multiply(x, linear=True, path=path)
    for way in ("t", "unaligned", "spaced"):
        assert_equal(p._multiply(stored(x, way), linear=True, path=path), expected)
    same_rows = p._multiply(x[:1].expand_as(x), linear=True, path=path)
    assert_equal(same_rows, expected[:1].expand_as(expected))
    input = random_dense(70, 12, device="cuda", dtype=a.dtype)
    result = p._multiply(x.t().contiguous(), input, beta=2, alpha=3, path=path)
    assert_matmul(result, a, x.t(), input=input, beta=2, alpha=3)


@every_path
def test_a_pattern_written_by_the_kernel_before_is_seen(layout, path):
    """The kernels start while the one before them still runs, and may only prefetch until then."""
    a = _uneven(256, 2048).to("cuda", torch.float16)
    matrices = [a, a.view(2, 128, -1).flip(0).view_as(a)]
    p, *sources = (_held(each, layout, path) for each in (a, *matrices))
    x, results = random_dense(4, 2048, device="cuda", dtype=a.dtype), []
    for source in sources * 10:
        for part, tensor in p.storage.own().items():
            tensor.copy_(source.storage.tensors[part])
        results.append(p._multiply(x, linear=True, path=path))
    for result, matrix in zip(results, matrices * 10, strict=True):
        assert_matmul(result, x, matrix.t())


def test_no_inputs_give_the_bias():
    a = torch.zeros(32, 0, device="cuda", dtype=torch.float16)
    bias = random_dense(32, device="cuda", dtype=a.dtype)
    result = held_from_ampere(a, "tiles")._multiply(a[:3], bias, linear=True, path="tiles")
    assert_equal(result, bias.expand(3, 32))
