"""tile_mask and tile_mm: every kernel, forced, against float64."""

from functools import partial

import pytest
import torch
from support import assert_equal, poison_free_memory, random_dense
from tile_support import (
    KERNELS,
    assert_matmul,
    random_mask,
    random_tiles,
    spread,
    stored,
    tile_mask,
    tile_mm,
)

import torch_spmm

WAYS = ("n", "t", "unaligned", "spaced")


@pytest.fixture(
    params=[
        pytest.param(("cpu", None), id="cpu"),
        pytest.param(("cuda", None), id="cuda", marks=pytest.mark.cuda),
        *(pytest.param(("cuda", name), id=name, marks=pytest.mark.cuda) for name in KERNELS),
    ]
)
def tile_backend(request):
    if request.param[1] in ("pipelined", "cp_async") and torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("needs sm_80")
    return request.param


def _operands(shape, live, device, dtype, tile=32):
    m, k, n = shape
    w = random_dense(m, k, device=device, dtype=dtype)
    return w, random_tiles((k, n), tile, live, device, dtype)


@pytest.mark.parametrize("tile", [16, 32, 64])
@pytest.mark.parametrize("way", WAYS)
def test_the_mask_marks_exactly_the_tiles_with_a_non_zero(device, dtype, tile, way):
    a = torch.zeros(203, 531, device=device, dtype=dtype)
    expected = torch.zeros(-(-203 // tile), -(-531 // tile), dtype=torch.bool)
    smallest = torch.finfo(dtype).tiny * torch.finfo(dtype).eps
    places = [(0, 0), (202, 530), (15, 272), (16, 127), (63, 320), (128, 255), (191, 65)]
    for (row, column), value in zip(
        places, [1, -1, torch.nan, torch.inf, smallest, 2, 3], strict=True
    ):
        a[row, column] = value
        expected[row // tile, column // tile] = True
    a[100, 400] = -0.0
    mask = tile_mask(stored(a, way), tile)
    assert (mask.dtype, mask.is_contiguous()) == (torch.bool, True)
    assert mask.tolist() == expected.tolist()


@pytest.mark.parametrize("ways", ["nn", "nt", "tn", "tt", ("unaligned", "spaced")], ids=str)
def test_any_strides_and_ragged_edges(tile_backend, precision, ways):
    device, kernel = tile_backend
    w, a = _operands((75, 205, 301), 0.2, device, precision, tile=16)
    poison_free_memory(device, 75 * 301)
    result = tile_mm(stored(w, ways[0]), stored(a, ways[1]), kernel=kernel)
    assert result.is_contiguous()
    assert_matmul(result, w, a)


@pytest.mark.parametrize("live", [0, 0.1, 1])
@pytest.mark.parametrize(
    "shape",
    [(0, 40, 8), (8, 0, 8), (8, 40, 0), (1, 1, 1), (1, 2000, 1), (300, 96, 1), (1, 96, 300),
     (128, 1056, 256), (129, 72, 520)],
    ids=str,
)  # fmt: skip
def test_any_size_and_sparsity(tile_backend, precision, shape, live):
    device, kernel = tile_backend
    w, a = _operands(shape, live, device, precision)
    poison_free_memory(device, shape[0] * shape[2])
    assert_matmul(tile_mm(w, a, kernel=kernel), w, a)


TILINGS = {
    "small": {"small_regions": True},
    "large": {"small_regions": False, "pairs": False},
    "pairs": {"small_regions": False, "pairs": True},
}


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("inner", "width", "live"), [(1096, 600, 0.1), (200, 4400, 0.2), (96, 512, 1)]
)
@pytest.mark.parametrize("pairs", [False, True])
def test_regrouped_strips_give_the_same_bits(precision, inner, width, live, pairs):
    w, a = _operands((136, inner, width), live, "cuda", precision)
    a[:, 64:160] = 0
    tuned = partial(torch.ops.spmm._tile_tuned, w, a, small_regions=False, pairs=pairs)
    expected = tuned(window=0)
    assert_matmul(expected, w, a)
    for window in (8, 16):
        poison_free_memory("cuda", 136 * width)
        assert torch.equal(tuned(window=window), expected)
    w[7, ::9] = torch.inf
    assert_equal(tuned(window=16), tuned(window=16))


@pytest.mark.cuda
@pytest.mark.parametrize("tiling", TILINGS.values(), ids=TILINGS)
@pytest.mark.parametrize("ways", ["nn", "tt"])
def test_every_tiling_round_the_ring(precision, tiling, ways):
    w, a = _operands((264, 1448, 584), 0.25, "cuda", precision)
    a[:, 32:64] = 0
    a[:1400, 64:96] = 0  # a strip that skips whole turns
    a[700:900] = 1  # steps that take two stages
    operands = stored(w, ways[0]), stored(a, ways[1])
    assert_matmul(torch.ops.spmm._tile_tuned(*operands, **tiling), w, a)


@pytest.mark.cuda
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_halves_leave_in_whole_lines_by_rows_and_by_columns(half):
    """So many tiles that a thread block goes from ragged ones to whole ones, and back."""
    w, a = _operands((4200, 64, 1256), 0.3, "cuda", half)
    assert_matmul(tile_mm(w, a), w, a)
    x = a.t().contiguous()
    assert_matmul(torch_spmm.nn.TileSparseLinear(w)(x), x, w.t())


@pytest.mark.cuda
@pytest.mark.parametrize("tiling", TILINGS.values(), ids=TILINGS)
@pytest.mark.parametrize("live", [0.01, 0.3])
def test_blocks_take_many_tiles_and_repeat_their_bits(precision, tiling, live):
    w, a = _operands((5000, 1100, 3000), live, "cuda", precision)
    operands = stored(w, "n"), stored(a, "n")
    first, *rest = (torch.ops.spmm._tile_tuned(*operands, **tiling) for _ in range(10))
    assert_matmul(first, w, a)
    assert all(torch.equal(first, each) for each in rest)


@pytest.mark.parametrize("tile", [16, 32, 64])
@pytest.mark.parametrize("way", "nt")
def test_a_given_mask_decides(tile_backend, precision, tile, way):
    device, kernel = tile_backend
    w, a = _operands((40, 200, 280), 1, device, precision)
    mask = random_mask(a.shape, tile, 0.2, device).t().contiguous().t()
    kept = spread(mask, tile, a.shape)
    poisoned = stored(a.masked_fill(~kept, torch.nan), way)
    result = tile_mm(w, poisoned, mask=mask, kernel=kernel)
    assert_matmul(result, w, a * kept)
    assert_equal(tile_mm(w, poisoned, tile=tile, mask=mask, kernel=kernel), result)


def test_float64(device):
    w, a = _operands((40, 200, 280), 0.1, device, torch.float64)
    assert_matmul(tile_mm(w, a, kernel="basic"), w, a)
    mask = random_mask(a.shape, 16, 0.5, device)
    assert_matmul(tile_mm(w, a, mask=mask), w, a * spread(mask, 16, a.shape))


def test_non_finite_values_in_live_tiles_count_as_in_mm(tile_backend, precision):
    device, kernel = tile_backend
    w, a = torch.ones(70, 128), torch.zeros(128, 320)
    a[32:64], a[40, 3], a[41, 300] = 1, torch.inf, torch.nan
    w[5, 33], w[69, 40] = -torch.inf, 0
    result = tile_mm(w.to(device, precision), a.to(device, precision), kernel=kernel)
    assert_equal(result, w @ a)


def test_halves_accumulate_in_float32(tile_backend):
    device, kernel = tile_backend
    for half in (torch.float16, torch.bfloat16):
        ones = torch.ones(4096, 32, device=device, dtype=half)
        assert_equal(tile_mm(ones.t(), ones, kernel=kernel), torch.full((32, 32), 4096))


@pytest.mark.cuda
@pytest.mark.parametrize("kernel", ["basic", "pipelined"])
@pytest.mark.parametrize("precision", ["tf32"], indirect=True)
def test_tf32_rounds_to_nearest(precision, kernel):
    w = torch.full((32, 128), 1 + 0.75 * 2**-10, device="cuda")
    result = tile_mm(w, torch.eye(128, device="cuda"), kernel=kernel)
    assert_equal(result, torch.full((32, 128), 1 + 2**-10))


@pytest.mark.cuda
def test_scratch_follows_the_tiles_and_a_graph_follows_the_data(precision):
    w, a = _operands((2048, 2048, 2048), 0.5, "cuda", precision)
    torch.cuda.reset_peak_memory_stats()
    result = tile_mm(w, a, kernel="pipelined")
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() <= 4 * 64 * 64
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = tile_mm(w, a, kernel="pipelined")
    a.copy_(random_tiles(a.shape, 32, 0.1))
    graph.replay()
    assert_matmul(result, w, a)


@pytest.mark.cuda
@pytest.mark.large
@pytest.mark.parametrize("kernel", ["basic", "pipelined"])
def test_past_2_to_the_31_elements(kernel):
    like = {"device": "cuda", "dtype": torch.bfloat16}
    w, a = torch.ones(40, 4096, **like), torch.zeros(4096, 530_000, **like)
    a[-1, -1], a[0, 0] = 3, 2
    assert tile_mask(a).nonzero().tolist() == [[0, 0], [127, 16_562]]
    for result in (tile_mm(w, a, kernel=kernel), tile_mm(a.t(), w.t(), kernel=kernel).t()):
        assert_equal(result[:, [0, 1, -1]], torch.tensor([[2, 0, 3]] * 40))
    del result
    wide = tile_mm(w[:, :32].repeat(103, 1), a[-32:], kernel=kernel)
    assert (wide[-1, -1].item(), int(wide.count_nonzero())) == (3, 4120)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": torch.ones(65, 8)}, r"a to have 64 rows, as w has shape \[4, 64\].*\[65, 8\]"),
        ({"a": torch.ones(2, 64, 8)}, r"a to be a matrix, but got shape \[2, 64, 8\]"),
        ({"a": torch.ones(64, 8).half()}, "a to have the dtype of w, Float, but got Half"),
        ({"w": torch.ones(4, 64).int()}, "w to be float64, float32, float16 or bfloat16"),
        ({"tile": 48}, "tile to be 16, 32 or 64, but got 48"),
        ({"mask": torch.ones(2, 1)}, "mask to be bool, but got Float"),
        ({"mask": torch.ones(3, 1).bool()}, r"\[2, 1\] for tile 32 or \[4, 1\] for tile 16"),
        ({"mask": torch.ones(2, 1).bool(), "tile": 16}, r"shape \[4, 1\] for tile 16, as a"),
        ({"kernel": "fast"}, "kernel to be one of basic, pipelined"),
    ],
)
def test_bad_input(device, change, message):
    arguments = {"w": torch.ones(4, 64), "a": torch.ones(64, 8)} | change
    moved = {k: v.to(device) if torch.is_tensor(v) else v for k, v in arguments.items()}
    with pytest.raises(RuntimeError, match=f"spmm::tile_mm: expected .*{message}"):
        tile_mm(**moved)


def test_pytorch_features(device):
    w, a = _operands((8, 70, 40), 0.5, device, torch.float32)
    torch.library.opcheck(tile_mask, (a, 16))
    torch.library.opcheck(tile_mm, (w, a), {"mask": tile_mask(a), "kernel": "basic"})
    compiled = torch.compile(
        lambda w, a: tile_mm(w, a, mask=tile_mask(a), kernel="basic"), fullgraph=True, dynamic=True
    )
    assert_matmul(compiled(w, a), w, a)
    with torch.autocast(device, dtype=torch.bfloat16):
        result = tile_mm(w, a)
    assert_matmul(result, w.bfloat16(), a.bfloat16())
    assert not tile_mask(a.requires_grad_()).requires_grad
    with pytest.raises(RuntimeError, match="spmm::tile_mm is forward only"):
        tile_mm(w, a).sum().backward()
