"""sddmm and csr_attention, element by element against a float64 softmax over each row."""

import numpy as np
import pytest
import torch
from support import (
    arrays,
    assert_equal,
    captured,
    csr,
    from_arrays,
    one_element_in,
    poison_free_memory,
    random_csr,
    random_dense,
    small_a,
)
from torch.nn.functional import leaky_relu

ops = torch.ops.spmm

_random = np.random.default_rng(0)
LENGTHS = {
    "one entry": [1],
    "no entries": [0] * 70,
    "short": _random.integers(0, 5, 1001),
    "power law": np.minimum(_random.zipf(1.6, 200) - 1, 700),
    "hubs": [0] * 600 + [5000, 64, 64, 65, 1023, 1, 0, 0, 2500] + [1] * 100 + [0] * 40,
}
COLUMNS = 300
every_score = pytest.mark.parametrize("score", ["dot", "additive", "gatv2"])


def _operands(a, score, heads=(3,), depth=8, width=8):
    """In the dtype and on the device of `a`."""

    def random(*shape):
        return random_dense(*shape, device=a.device, dtype=a.dtype)

    features = () if score == "additive" else (depth,)
    query, key = (random(rows, *heads, *features) for rows in a.shape)
    found = {"query": query, "key": key, "value": random(a.shape[1], *heads, width), "score": score}
    return found | ({"weight": random(*heads, depth)} if score == "gatv2" else {})


def _coordinates(a):
    crow, col, _ = arrays(a)
    return torch.repeat_interleave(crow.diff().long()), col.long()


def _exact(a, query, key, value, score, weight=None, bias=None, scale=None, negative_slope=0.2):
    """The result, and the size of the terms that its rounding errors scale with."""
    row, col = _coordinates(a)
    left, right = query.double()[row], key.double()[col]
    bias = value.new_zeros(len(col)) if bias is None else bias
    bias = (bias[:, None] if bias.dim() < value.dim() - 1 else bias).double()
    if score == "additive":
        scores = leaky_relu(left + right + bias, negative_slope)
        size = left.abs() + right.abs()
    else:
        if score == "dot":
            terms = left * right * (key.shape[-1] ** -0.5 if scale is None else scale)
        else:
            terms = weight.double() * leaky_relu(left + right, negative_slope)
        scores, size = terms.sum(-1) + bias, terms.abs().sum(-1)
    scores = scores.masked_fill(bias == -torch.inf, -torch.inf)

    def per_row(x, reduce):
        out = x.new_zeros(a.shape[0], *x.shape[1:])
        index = row.view(-1, *[1] * (x.dim() - 1)).expand_as(x)
        return out.scatter_reduce(0, index, x, reduce, include_self=False)

    weights = (scores - per_row(scores, "amax").clamp(min=-1e300)[row]).exp()
    weights = (weights / per_row(weights, "sum").clamp(min=1e-300)[row])[..., None]
    values = value.double()[col]
    error = 8 + 2 * per_row(size + bias.abs().nan_to_num(posinf=0), "amax")[..., None]
    return per_row(weights * values, "sum"), error * per_row(weights * values.abs(), "sum")


def _assert_close(result, exact, size):
    assert result.shape == exact.shape
    assert result.is_contiguous()
    info = torch.finfo(result.dtype)
    bound = min(info.eps, 2**-23) * 2 * size + info.eps / 2 * (exact.abs() + info.tiny)
    wrong = (~((result.double() - exact).abs() <= bound)).nonzero()
    assert len(wrong) == 0, f"{len(wrong)} wrong elements, the first at {wrong[0].tolist()}"


def _check(a, operands, **options):
    poison_free_memory(a.device, a.shape[0] * operands["value"][0].numel())
    result = ops.csr_attention(a, **operands, **options)
    assert result.dtype == a.dtype
    _assert_close(result, *_exact(a, **operands, **options))
    return result


def _check_scores(a, query, key):
    row, col = _coordinates(a)
    terms = query.double()[row] * key.double()[col]
    poison_free_memory(a.device, terms[..., :1].numel())
    result = ops.sddmm(a, query, key)
    assert (result.shape, result.layout) == ((*a.shape, *key.shape[1:-1]), torch.sparse_csr)
    assert all(torch.equal(*pair) for pair in zip(arrays(result)[:2], arrays(a), strict=False))
    _assert_close(result.values(), terms.sum(-1), 2 * terms.abs().sum(-1))


def test_a_worked_example(device):
    """Row 0 weighs columns 0 and 3 as 1 : 3, row 1 is empty, and row 2 takes a plain mean."""
    a, key = small_a(device), torch.tensor([[0.0], [2], [2], [np.log(3)]], device=device).float()
    value = torch.tensor([[4.0], [1], [2], [8]], device=device)
    result = ops.csr_attention(a, torch.ones(3, 1, device=device), key, value)
    torch.testing.assert_close(result.cpu(), torch.tensor([[7], [0], [1.5]]))
    query = torch.tensor([[1.0], [5], [-2]], device=device)
    assert_equal(ops.sddmm(a, query, value).values(), [4, 8, -2, -4])


@every_score
def test_few_entries_among_many_keys_of_an_odd_length(device, dtype, score):
    """A GPU reads them where they lie."""
    a = random_csr([3, 0, 40, 1] + [0] * 70 + [700], 80_000, device, dtype)
    operands = _operands(a, score, (2,), 7, 9)
    _check(a, operands, bias=random_dense(744, device=device, dtype=dtype))
    if score == "dot":
        _check_scores(a, operands["query"], operands["key"])


@every_score
@pytest.mark.parametrize(("heads", "depth", "width"), [((), 7, 47), ((2,), 5, 3), ((), 261, 1)])
def test_many_entries_among_few_keys_of_an_odd_length(device, score, heads, depth, width):
    """A GPU pads copies of them."""
    a = random_csr([0, 9000, 3, 1] * (4 if depth > 100 else 40), COLUMNS, device)
    operands = _operands(a, score, heads, depth, width)
    _check(a, operands)
    if score == "dot":
        _check_scores(
            a, operands["query"], operands["key"].transpose(0, -1).contiguous().transpose(0, -1)
        )


@pytest.mark.cuda
def test_few_entries_take_no_copy_of_the_keys():
    a = random_csr([3, 0, 40, 1], 1_000_000, "cuda")
    operands = _operands(a, "dot", (), 7, 9)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    ops.csr_attention(a, **operands)
    assert torch.cuda.max_memory_allocated() - before < operands["key"].nbytes / 4


@every_score
@pytest.mark.parametrize("name", LENGTHS)
def test_rows(device, score, name):
    a = random_csr(LENGTHS[name], COLUMNS, device)
    operands = _operands(a, score, (8,), 16, 16)
    assert torch.equal(_check(a, operands), ops.csr_attention(a, **operands))
    if score == "dot":
        _check_scores(a, operands["query"], operands["key"])


@every_score
@pytest.mark.parametrize(
    ("heads", "depth", "width"),
    [((), 1, 1), ((), 7, 47), ((1,), 300, 136), ((5,), 24, 8), ((37,), 4, 12), ((3,), 64, 64)],
)
def test_heads_and_features(device, score, heads, depth, width):
    a = random_csr(LENGTHS["power law"], COLUMNS, device, index=torch.int64)
    operands = _operands(a, score, heads, depth, width)
    _check(a, operands, bias=random_dense(a._nnz(), *heads, device=device))
    if score == "dot":
        _check_scores(a, operands["query"], operands["key"])


@every_score
def test_dtypes_and_options(device, dtype, score):
    a = random_csr(LENGTHS["hubs"], COLUMNS, device, dtype)
    operands, bias = _operands(a, score), random_dense(a._nnz(), device=device, dtype=dtype)
    _check(a, operands, bias=bias, **{"scale" if score == "dot" else "negative_slope": -1.5})
    if score == "dot":
        _check_scores(a, operands["query"], operands["key"])


@pytest.mark.cuda
@every_score
@pytest.mark.parametrize("width", [4, 32])
def test_rows_that_span_stages_and_blocks(score, width):
    lengths = [900_000, *_random.integers(0, 4, 100_000), *_random.integers(0, 4000, 300)]
    a = random_csr(lengths, COLUMNS, "cuda")
    operands = _operands(a, score, (width // 4,), 4, 4)
    _check(a, operands)
    if score == "dot":
        _check_scores(a, operands["query"], operands["key"])


@every_score
def test_any_strides(device, score):
    a = random_csr(LENGTHS["short"], COLUMNS, device)
    operands = _operands(a, score) | {"bias": random_dense(a._nnz(), 3, device=device)}
    crow, col, _ = arrays(a)
    expected = _check(a, operands)
    for arrange in (
        one_element_in,
        lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
        lambda x: torch.cat([x, x], -1)[..., : x.shape[-1]],
        lambda x: torch.stack([x, x], -1)[..., 1],
    ):
        moved = {k: arrange(x) if torch.is_tensor(x) else x for k, x in operands.items()}
        result = ops.csr_attention_arrays(arrange(crow.long()), arrange(col), **moved)
        assert torch.equal(result, expected)


@every_score
def test_huge_scores_do_not_overflow(device, score):
    a = random_csr(LENGTHS["hubs"], COLUMNS, device)
    bias = random_dense(a._nnz(), device=device).mul(3).round() + 1000
    _check(a, _operands(a, score), bias=bias)
    _check(a, _operands(a, score), bias=-bias, negative_slope=1)


@every_score
def test_a_bias_of_minus_infinity_removes_an_entry(device, score):
    a = random_csr(LENGTHS["hubs"], COLUMNS, device)
    operands = _operands(a, score)
    is_removed = a.col_indices() < 200
    bias = torch.zeros(a._nnz(), device=device).masked_fill(is_removed, -torch.inf)
    expected = _check(a, operands, bias=bias, negative_slope=0)
    operands["key"][:200] = operands["value"][:200] = torch.nan
    assert torch.equal(ops.csr_attention(a, **operands, bias=bias, negative_slope=0), expected)


@every_score
@pytest.mark.parametrize("name", ["key", "value"])
def test_a_nan_reaches_just_the_rows_that_read_it(device, score, name):
    a = random_csr(LENGTHS["power law"], COLUMNS, device)
    operands = _operands(a, score)
    operands[name][0, 1] = torch.nan
    row, col = _coordinates(a)
    expected = torch.zeros(a.shape[0], 3, 8, dtype=torch.bool, device=device)
    expected[row[col == 0], 1] = True
    assert torch.equal(ops.csr_attention(a, **operands).isnan(), expected)


def test_a_long_row_keeps_its_accuracy(device):
    """One running total in float32 would be off by a hundredth."""
    a, zeros = random_csr([3_000_000], 1, device), torch.zeros(1, device=device)
    result = ops.csr_attention(a, zeros, zeros, zeros[None] + 0.1, "additive")
    assert abs(result.item() / 0.1 - 1) < 5e-5


@pytest.mark.parametrize(
    ("rows", "columns", "heads", "depth", "width"),
    [(0, 4, 2, 4, 4), (3, 0, 2, 4, 4), (3, 4, 0, 4, 4), (3, 4, 2, 0, 4), (3, 4, 2, 4, 0)],
)
def test_empty_sizes(device, rows, columns, heads, depth, width):
    a = random_csr([min(columns, 2)] * rows, max(columns, 1), device)
    a = from_arrays(*arrays(a), (rows, columns))
    operands = _operands(a, "dot", (heads,), depth, width)
    _assert_close(ops.csr_attention(a, **operands), *_exact(a, **operands, scale=depth and 0.5))
    _check_scores(a, operands["query"], operands["key"])


def test_threads_do_not_change_the_bits(threads):
    a = random_csr(LENGTHS["hubs"], COLUMNS)
    operands, results = _operands(a, "dot"), []
    for count in (1, 3):
        threads(count)
        results.append(ops.csr_attention(a, **operands))
    assert torch.equal(*results)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"a": torch.ones(3, 4)}, "expected a to have layout torch.sparse_csr"),
        ({"query": torch.ones(2, 3, 8)}, r"query to have shape \[3, 3, 8\], but got \[2, 3, 8\]"),
        ({"key": torch.ones(5, 3, 8)}, "expected key to have 4 rows"),
        ({"value": torch.ones(5, 3, 8)}, r"key to have shape \[5, 3, 8\]"),
        ({"value": torch.ones(4)}, r"value to be \[rows, features\]"),
        ({"value": torch.ones(4, 3, 8).double()}, "key to have the dtype of value"),
        ({"value": torch.ones(4, 3, 8).long()}, "value to be float64, float32"),
        ({"value": torch.ones(4, 8).to_sparse()}, "expected value to be a dense tensor"),
        ({"value": torch.ones(()).expand(4, 3, 1 << 23)}, "at most 16777216 features"),
        ({"bias": torch.ones(5)}, r"bias to have shape \[4, 3\]"),
        ({"score": "cosine"}, "score to be one of dot, additive, gatv2"),
        ({"score": "gatv2"}, "expected a weight with the score 'gatv2'"),
        ({"weight": torch.ones(3, 8)}, "expected no weight with the score 'dot'"),
        ({"score": "additive", "scale": 2}, "expected no scale"),
        ({"score": "additive"}, r"query to have shape \[3, 3\]"),
        ({"a": csr([0, 1, 1, 1], [4], [1], (3, 4))}, "row 0 has column 4"),
        ({"a": csr([0, 9, 1, 1], [0], [1], (3, 4))}, "must not decrease"),
    ],
)
def test_errors(changes, message):
    with pytest.raises(RuntimeError, match=f"spmm::csr_attention: .*{message}"):
        ops.csr_attention(**{"a": small_a(), **_operands(small_a(), "dot"), **changes})


def test_checked_invariants_name_the_row(device):
    a = csr([0, 1, 1, 1], [4], [1], (3, 4), device)
    with torch.sparse.check_sparse_tensor_invariants(), pytest.raises(RuntimeError, match="row 0"):
        ops.csr_attention(a, **_operands(a, "dot"))


def test_backward_raises(device):
    a = small_a(device)
    operands = _operands(a, "dot")
    key = operands["key"].requires_grad_()
    for result in ops.csr_attention(a, **operands), ops.sddmm(a, operands["query"], key).values():
        with pytest.raises(RuntimeError, match="forward only"):
            result.sum().backward()


def test_autocast_compile_and_fakes(device):
    a = random_csr(LENGTHS["short"], COLUMNS, device)
    query, key, value, score, weight = _operands(a, "gatv2", depth=7, width=5).values()
    scores = *arrays(a)[:2], query, key
    arguments = *scores, value, score, weight
    checks = ("test_schema", "test_faketensor", "test_aot_dispatch_dynamic")
    torch.library.opcheck(ops.csr_attention_arrays, arguments, test_utils=checks)
    torch.library.opcheck(ops.sddmm_arrays, scores, test_utils=checks)
    with torch.autocast(device, torch.bfloat16):
        result = ops.csr_attention_arrays(*arguments)
    query, key, value, weight = (x.bfloat16() for x in (query, key, value, weight))
    assert torch.equal(result, ops.csr_attention(a, query, key, value, score, weight))


@pytest.mark.cuda
def test_it_is_captured_and_its_memory_does_not_grow_with_the_edges():
    a = random_csr([4000] * 1000, COLUMNS, "cuda")
    operands = _operands(a, "dot", (8,), 16, 16)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    expected = ops.csr_attention(a, **operands)
    assert torch.cuda.max_memory_allocated() - before < expected.nbytes + 7e6
    replay = captured(lambda: ops.csr_attention(a, **operands))
    operands["value"] *= 2
    assert torch.equal(replay(), 2 * expected)
