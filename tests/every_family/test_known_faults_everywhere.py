"""The faults of test_known_faults.py, in every other operator and layer that multiplies."""

import io
from functools import partial

import pytest
import torch
from support import Y, assert_equal, csr, one_element_in, random_pruned, small_a, small_x

import torch_spmm
from torch_spmm import nn

ops = torch.ops.spmm


def _linear(kind, a, path=None, **options):
    layer = kind(a, **options)
    if path:
        layer.path = path
    return lambda x: layer(x.t()).t()


# Each takes a dense matrix, and gives a function that multiplies it by another.
PRODUCTS = {
    "prepared": torch_spmm.prepare,
    "prepared-finite": partial(torch_spmm.prepare, assume_finite=True),
    "SparseLinear": partial(_linear, nn.SparseLinear),
    "SparseLinear-sparse": partial(_linear, nn.SparseLinear, allow_dense=False),
    "GraphAggregate": nn.GraphAggregate,
    "gemm": lambda a: partial(ops.gemm, a),
    "tile_mm": lambda a: partial(ops.tile_mm, a),
    "tile_mm-basic": lambda a: partial(ops.tile_mm, a, kernel="basic"),
    "tile_mm-transposed": lambda a: lambda x: ops.tile_mm(x.t(), a.t()).t(),
    "TileSparseLinear": partial(_linear, nn.TileSparseLinear),
    "spike_mm": lambda a: lambda x: ops.spike_mm(x.t(), a.t()).t(),
    "spike_mm-transposed": lambda a: partial(ops.spike_mm, a, kernel="events"),
    "spike_mm-csr": lambda a: partial(ops.spike_mm, a.to_sparse_csr()),
    **{
        f"SpikeLinear-{path}": partial(_linear, nn.SpikeLinear, path=path)
        for path in ("events", "tensor", "tile")
    },
}
every_product = pytest.mark.parametrize("make", PRODUCTS.values(), ids=PRODUCTS)


@every_product
def test_strides_and_alignment(device, dtype, make):
    x = small_x(device, dtype)
    multiply = make(one_element_in(small_a(device, dtype).to_dense()))
    for b in (torch.stack([x, -x], dim=2)[:, :, 0], x.t().contiguous().t(), one_element_in(x)):
        assert_equal(multiply(b), Y)


@every_product
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_halves_accumulate_in_float32(device, half, make):
    a, b = (torch.ones(shape, device=device, dtype=half) for shape in ((1, 4096), (4096, 32)))
    assert_equal(make(a)(b), [[4096] * 32])


@every_product
@pytest.mark.parametrize("column_major", [False, True])
def test_more_columns_than_a_grid_holds(device, column_major, make):
    width = 8_500_001 if device == "cuda" else 70_001  # past 65,535 tiles of 128 on a GPU
    b = torch.ones(width, 4, device=device).t()
    result = make(small_a(device).to_dense())(b if column_major else b.contiguous())
    assert torch.equal(result, b.new_tensor([[3], [0], [7]]).expand(3, width))


@every_product
def test_autocast(device, make):
    a, x = small_a(device).to_dense(), small_x(device)
    multiply = make(a)
    with torch.autocast(device):
        result = multiply(x)
        assert result.dtype == torch.mm(a, x).dtype != torch.float32
    assert_equal(result, Y)


@every_product
def test_same_bits_on_every_run(device, make):
    size, runs = (1000, 50) if device == "cuda" else (200, 3)
    a = random_pruned(size, size, 0.25, device).to_dense()
    a[size // 2] = torch.randn(size)
    multiply, b = make(a), torch.randn(size, size, device=device)
    first = multiply(b)
    torch.testing.assert_close(first.double(), a.double() @ b.double(), rtol=0, atol=1e-3)
    assert all(torch.equal(multiply(b), first) for _ in range(runs))


@pytest.mark.cuda
@pytest.mark.large
@every_product
def test_last_row_of_a_huge_operand(make):
    rows, half = 8_388_609, {"device": "cuda", "dtype": torch.float16}
    a, b = torch.zeros(1, rows, **half), torch.zeros(rows, 256, **half)
    a[0, -1], b[-1] = 1, torch.arange(256)
    assert_equal(make(a)(b), torch.arange(256)[None])
    del b
    torch.cuda.empty_cache()


@pytest.mark.cuda
@pytest.mark.large
def test_last_step_of_a_huge_sequence():
    x = torch.zeros(257, 1 << 23, device="cuda", dtype=torch.float16)
    x[-1, -1] = 2
    spikes, _ = ops.lif(x, 0.5, 1.0)
    assert spikes[-1, -1] == 1
    assert spikes.count_nonzero() == 1


@pytest.mark.parametrize("kind", [nn.SparseLinear, nn.TileSparseLinear, nn.SpikeLinear])
def test_exported_and_saved(device, kind):
    x, saved = small_x(device).t().contiguous(), io.BytesIO()
    torch.export.save(torch.export.export(kind(small_a(device).to_dense()), (x,)), saved)
    saved.seek(0)
    assert_equal(torch.export.load(saved).module()(2 * x).t(), 2 * torch.tensor(Y))


@pytest.mark.parametrize(
    "make",
    [torch_spmm.prepare, nn.SparseLinear, nn.GraphAggregate, partial(nn.RecurrentLIF, beta=0.5)],
)
@pytest.mark.parametrize(
    ("crow", "col", "message"),
    [
        ([0, 2, 2, 4], [0, 2, 1, 3], "row 2 has column 3"),
        ([0, 2, 2, 4], [0, -1, 1, 2], "row 0 has column -1"),
        ([0, 3, 2, 4], [0, 2, 1, 2], "must not decrease"),
        ([0, 2, 2, 3], [0, 2, 1, 2], "must be the entry count"),
    ],
)
def test_invalid_indices(device, make, crow, col, message):
    with pytest.raises(RuntimeError, match=message):
        make(csr(crow, col, [1, 2, 3, 4], (3, 3), device))
