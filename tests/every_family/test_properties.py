"""Every operator and forced kernel on drawn operands, against float64. Free memory holds NaN.

SPMM_EXAMPLES sets the number of examples for each test.
"""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from layout_support import Held, skip_unless_it_runs
from neuron_support import eighths, loop, weights
from spgemm.test_spgemm_rows import LIMITS
from spgemm_support import Reference, product_with, spgemm, spgemm_values
from strategies import DTYPES, HALVES, WAYS, dense, seed, sizes, sparse
from support import (
    REDUCTIONS,
    assert_equal,
    assert_product,
    csr_addmm,
    csr_mm,
    poison_free_memory,
)
from tile_support import (
    KERNELS,
    assert_matmul,
    gemm,
    gemm_,
    random_mask,
    random_tiles,
    spread,
    stored,
    tile_mask,
    tile_mm,
)

import torch_spmm
from bench.precision import precision_setting

pytestmark = pytest.mark.usefixtures("wide_sums")

SCALARS = st.sampled_from([1, 0, -0.5, 3])


def csr_operands(draw, device, dtypes=DTYPES, least=0):
    seed(draw)
    dtype, m, k, n = (
        draw(dtypes),
        draw(sizes(2100, least)),
        draw(sizes(5000, least)),
        draw(sizes(603, least)),
    )
    a = draw(sparse(m, k, device, dtype, min(40_000, 2_000_000 // max(n, 1))))
    b = draw(dense(k, n, device, dtype))
    poison_free_memory(device, m * n)
    return a, b


@given(st.data(), st.sampled_from(REDUCTIONS))
def test_csr_mm(backend, data, reduce):
    device, kernel = backend
    a, b = csr_operands(data.draw, device)
    assert_product(csr_mm(a, b, reduce=reduce, kernel=kernel), a, b, reduce)


@given(st.data(), SCALARS, SCALARS, st.booleans())
def test_csr_addmm_and_prepared(device, data, beta, alpha, prepared):
    a, b = csr_operands(data.draw, device)
    shape = (data.draw(st.sampled_from([size, 1])) for size in (a.shape[0], b.shape[1]))
    input = data.draw(dense(*shape, device, a.dtype))
    if prepared:
        result = torch_spmm.addmm(input, torch_spmm.prepare(a), b, beta=beta, alpha=alpha)
    else:
        result = csr_addmm(input, a, b, beta=beta, alpha=alpha)
    assert_product(result, a, b, input=input, beta=beta, alpha=alpha)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("layout", "path"),
    [
        (layout, path)
        for layout, paths in torch.ops.spmm._layout_paths().items()
        for path in paths
        if layout != "block_plan"
    ],
)
@given(st.data(), sizes(300, 1), sizes(2300, 64), sizes(300, 1), WAYS)
def test_each_layout_of_a_layer(layout, path, data, rows, columns, batch, way):
    seed(data.draw)
    skip_unless_it_runs(path)
    only = {"split": st.just(torch.float32), "dense": st.just(torch.float64)}
    dtype = data.draw(only.get(path, DTYPES if layout == "csr" else HALVES))
    if path == "few":
        batch, way = 2 + batch % 3, "n"
    if path == "short":
        columns = 1 + columns % 64
    kept = torch.rand(rows, columns) < data.draw(st.sampled_from([0.1, 0.4, 0.9]))
    if layout == "two_of_four" and data.draw(st.booleans()):
        kept &= torch.rand(rows, columns // 4 + 1, 4).argsort(2).flatten(1)[:, :columns] < 2
    if path in ("blocks", "band"):
        live = torch.arange(rows // 32 + 1)[:, None] + torch.arange(columns // 32 + 1)
        kept = spread(live % 4 == 0, 32, (rows, columns))
    weight = (torch.randn(rows, columns) * kept).to("cuda", dtype)
    p = Held(weight, "csr" if layout == "dense" else layout)
    x, bias = stored(torch.randn(batch, columns).to(weight), way), torch.randn(rows).to(weight)
    poison_free_memory("cuda", rows * batch)
    assert_matmul(p._multiply(x, bias, linear=True, path=path), x, weight.t(), input=bias)


@given(st.data(), st.sampled_from(list(LIMITS)), sizes(700), sizes(700), sizes(20_000))
def test_spgemm(device, data, limits, m, k, n):
    seed(data.draw)
    dtype, limits = data.draw(DTYPES), LIMITS[limits]
    if dtype == torch.float64 and limits is LIMITS["lanes"]:
        limits = {"lane_products": 12}  # no more fit the small tables of tiny rows
    a, b = (
        data.draw(sparse(m, k, device, dtype, 3000)),
        data.draw(sparse(k, n, device, dtype, 9000)),
    )
    wanted, reference = data.draw(sparse(m, n, device, dtype)), Reference(a, b)
    poison_free_memory(device, len(reference.keys))
    reference.check(spgemm(a, b))
    reference.check(product_with(a, b, limits))
    reference.check(spgemm(a, b, mask=wanted), wanted)
    reference.check_values(spgemm_values(a, b, wanted), wanted)
    reference.check_values(product_with(a, b, limits, wanted), wanted)


@pytest.mark.parametrize("kernel", [None, *KERNELS])
@given(
    st.data(),
    st.sampled_from([16, 32, 64]),
    st.sampled_from([0.3, 0, 1]),
    st.booleans(),
    st.booleans(),
)
def test_tile_mm(device, kernel, data, tile, live, masked, tf32):
    seed(data.draw)
    dtype, (m, k, n) = data.draw(DTYPES), (data.draw(sizes(520)) for _ in range(3))
    w = data.draw(dense(m, k, device, dtype))
    a = stored(random_tiles((k, n), tile, live, device, dtype), data.draw(WAYS))
    found = tile_mask(a, tile)
    padded = torch.nn.functional.pad(a != 0, (0, -n % tile, 0, -k % tile))
    assert_equal(found, padded.reshape(found.shape[0], tile, found.shape[1], tile).any(3).any(1))
    mask = random_mask((k, n), tile, 0.5, device) if masked else None
    poison_free_memory(device, m * n)
    with precision_setting("tf32" if tf32 else "float32"):
        result = tile_mm(w, a, tile=tile, mask=mask, kernel=kernel)
        assert_matmul(result, w, a * spread(mask, tile, (k, n)) if masked else a)


@given(st.data(), SCALARS, SCALARS, st.booleans())
def test_gemm(device, data, alpha, beta, in_place):
    """Halves go straight to cuBLAS."""
    seed(data.draw)
    dtype = data.draw(st.sampled_from([torch.float32, torch.float64]))
    m, k, n = (data.draw(sizes(1540 if device == "cuda" else 200)) for _ in range(3))
    a, b, c = (data.draw(dense(*shape, device, dtype)) for shape in ((m, k), (k, n), (m, n)))
    before = c.clone()
    poison_free_memory(device, m * n)
    result = (
        gemm_(c, a, b, alpha=alpha, beta=beta)
        if in_place
        else gemm(a, b, c, alpha=alpha, beta=beta)
    )
    assert_matmul(result, a, b, input=before, alpha=alpha, beta=beta)


@pytest.mark.parametrize("kernel", [None, "events", "tensor", "tile"])
@given(
    st.data(), st.sampled_from([0.05, 0, 0.5, 1]), st.sampled_from([torch.bool, torch.uint8, None])
)
def test_spike_mm(device, kernel, data, rate, kind):
    seed(data.draw)
    dtype, m, k, n = (
        data.draw(DTYPES),
        data.draw(sizes(300)),
        data.draw(sizes(2100)),
        data.draw(sizes(520)),
    )
    counts = (torch.rand(m, k) < rate) * torch.randint(1, 4, (m, k))
    spikes = stored(counts.to(device, dtype), data.draw(WAYS))
    spikes = spikes.to(kind or dtype)
    weight = data.draw(dense(k, n, device, dtype))
    poison_free_memory(device, m * n)
    result = torch.ops.spmm.spike_mm(spikes, weight, kernel=kernel)
    assert_matmul(result, spikes.to(dtype), weight)


@given(
    st.data(),
    st.sampled_from([None, torch.strided, torch.sparse_csr]),
    st.fixed_dictionaries(
        {
            "reset": st.sampled_from(["subtract", "zero", "refractory", "none"]),
            "timing": st.sampled_from(["delayed", "immediate", "corrected"]),
            "inclusive": st.booleans(),
        },
        optional={
            "synapse": st.just(0.5),
            "threshold_jump": st.just(0.5),
            "adaptation_jump": st.just(0.25),
            "refractory": st.integers(0, 5),
        },
    ),
)
def test_neurons_in_two_calls(device, data, layout, rule):
    """The arithmetic is exact for so few steps."""
    seed(data.draw)
    dtype, steps = data.draw(DTYPES), data.draw(st.integers(1, 12))
    batch, width, cut = (
        data.draw(sizes(70, 1)),
        data.draw(sizes(770, 1)),
        data.draw(st.integers(0, steps)),
    )
    x = stored(eighths(steps * batch, width, device=device, dtype=dtype), data.draw(WAYS))
    x, weight = x.unflatten(0, (steps, batch)), weights(width, device, dtype) if layout else None
    given = (
        [] if weight is None else [weight.to_sparse_csr() if layout == torch.sparse_csr else weight]
    )
    op = torch.ops.spmm.recurrent_lif if layout else torch.ops.spmm.lif
    rule |= {"delay": data.draw(st.integers(1, 5))} if layout else {}
    poison_free_memory(device, x.numel())
    first, state = op(x[:cut], *given, 0.5, 1.0, **rule)
    second, state = op(x[cut:], *given, 0.5, 1.0, state, **rule)
    spikes, membranes, _ = loop(x, 0.5, 1, weight, **rule)
    assert_equal(torch.cat([first, second]), spikes)
    assert_equal(state[0], membranes)
