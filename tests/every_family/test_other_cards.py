"""The rules on pretend cards, whose arithmetic and memory differ from an H100's."""

import pytest
import torch
from layout_support import A100, B200, H100, RTX_4090, RTX_5090, T4
from neuron_support import eighths, weights

from bench.precision import precision_setting
from torch_spmm._card import Card
from torch_spmm._prepared import plan
from torch_spmm._prepared.source import Options

ops = torch.ops.spmm
SIZE = 4096
CARDS = {"T4": T4, "A100": A100, "4090": RTX_4090, "H100": H100, "5090": RTX_5090, "B200": B200}


def cards_where(holds):
    return {name for name, card in CARDS.items() if holds(card)}


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def time_of(layout, dtype, card, *, kept=1.0, batch=SIZE, may_expand=False):
    """A layer's expected time in that layout."""
    nnz, options = int(kept * SIZE**2), Options(True, may_expand, is_weight=True)
    numbers = {"longest_row": nnz // SIZE} if layout == "csr" else {}
    form = plan.form_of((SIZE, SIZE), options, nnz, {layout: numbers})
    return plan.cost(form, dtype, card, batch)[0]


def test_float64_is_expanded_only_where_it_is_fast():
    def expands(card):
        own, best = (
            time_of("csr", torch.float64, card, kept=0.4, may_expand=each) for each in (False, True)
        )
        return best < own

    assert cards_where(expands) == {"A100", "H100", "B200"}


@pytest.mark.parametrize(
    ("card", "dtype", "teraflops"),
    [
        (RTX_4090, torch.float64, 1.29),
        (RTX_4090, torch.bfloat16, 165),
        (RTX_5090, torch.float32, 104.8),
        (A100, torch.float16, 312),
        (B200, torch.bfloat16, 2250),
        (T4, torch.float16, 65),
        (T4, torch.bfloat16, 8.1),
        (Card((24, 101_376, 89), 80), torch.float32, 15.1),  # an RTX 4060, which no table lists
    ],
)
def test_a_dense_product_takes_a_little_over_its_time_at_the_published_peak(card, dtype, teraflops):
    time = time_of("dense", dtype, card._replace(generation=0))
    assert 1 < time / (2 * SIZE**3 / teraflops / 1e6) < 1.4


def test_a_product_with_a_vector_takes_the_time_to_read_the_weights():
    for card, gigabytes in ((T4, 320), (RTX_4090, 1008), (A100, 1555)):
        time = time_of("dense", torch.float64, card, batch=1)
        assert 1 < time / (8 * SIZE**2 / gigabytes / 1e3) < 1.4


def test_tf32_counts_only_where_it_is_faster():
    def times():
        return {
            name: time_of("dense", torch.float32, card._replace(generation=0))
            for name, card in CARDS.items()
        }

    plain = times()
    with precision_setting("tf32"):
        rounded = times()
    assert rounded["T4"] == plain["T4"]
    assert {name for name in CARDS if rounded[name] < 0.8 * plain[name]} == {"A100", "H100", "B200"}


def test_spikes_take_three_terms_only_where_they_are_cheaper():
    def takes_terms(card):
        return ops._spike_explain(meta(SIZE, SIZE), meta(SIZE, SIZE), *card)[0] == "tensor"

    assert cards_where(takes_terms) == {"A100", "H100", "B200"}


def test_tiles_take_six_products_only_where_they_are_cheaper():
    def splits(card):
        return "bfloat16" in ops._tile_explain(meta(SIZE, SIZE), meta(SIZE, SIZE), False, *card)[1]

    assert cards_where(splits) == {"A100", "H100", "B200"}


@pytest.mark.parametrize(
    ("rows", "inner", "width"), [(10, 1 << 18, 1), (10, 1 << 18, 256), (4096, 4095, 1)]
)
def test_no_card_skips_tiles_in_a_thin_product(rows, inner, width):
    operands = meta(rows, inner), meta(width, inner).t()
    assert not cards_where(lambda card: ops._tile_explain(*operands, False, *card)[0] != "cublas")


def test_a_dense_layer_keeps_sgemm_without_hoppers_kernels():
    def leaves_sgemm(card):
        sgemm = time_of("dense", torch.float32, card._replace(generation=0))
        return time_of("dense", torch.float32, card) != sgemm

    assert cards_where(leaves_sgemm) == {"H100"}


@pytest.mark.parametrize(
    ("dtype", "full", "expected"),
    [(torch.float32, 0.3, {"H100"}), (torch.bfloat16, 0.3, set(CARDS) - {"T4"})],
)
def test_csr_mm_expands_only_where_the_tensor_cores_win(dtype, full, expected):
    nnz = int(full * SIZE**2)
    indices = meta(SIZE + 1, dtype=torch.int32), meta(nnz, dtype=torch.int32)
    operands = *indices, meta(nnz, dtype=dtype), meta(SIZE, SIZE, dtype=dtype)
    assert cards_where(lambda card: ops._csr_explain(*operands, *card)[0] == "expand") == expected


@pytest.mark.cuda
@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_csr], ids=str)
def test_kernels_that_fill_the_card_fit_a_context_with_a_part_of_it(layout):
    weight, x = weights(2048, "cuda"), eighths(6, 40, 2048, device="cuda")
    weight = weight if layout == torch.strided else weight.to_sparse_csr()

    def results():
        spikes = ops.recurrent_lif(x, weight, 0.5, 1.0)[0]
        return spikes.cpu(), ops.spike_mm(spikes[-1], weight, "events").cpu()

    expected, part = results(), torch.cuda.green_contexts.GreenContext.create(16, 0)
    with torch.cuda.stream(part.Stream()):
        assert all(map(torch.equal, results(), expected))
    part.set_context()
    try:
        assert all(map(torch.equal, results(), expected))
    finally:
        part.pop_context()
