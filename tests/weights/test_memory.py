"""What the GPU's allocator holds for a layer, while it is built, and during a call."""

import gc

import pytest
import torch
from torch.nn.utils import prune

import torch_spmm
from torch_spmm.nn import GraphAggregate, SparseLinear, SpikeLinear, TileSparseLinear

pytestmark = pytest.mark.cuda
SIZE, MIB = 4096, 1 << 20


def _measured(make):
    """Its result, the bytes that stay allocated, and the most that were."""
    gc.collect()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    result = make()
    peak = torch.cuda.max_memory_allocated() - before
    return result, torch.cuda.memory_allocated() - before, peak


def _weight(kept, dtype):
    weight = torch.randn(SIZE, SIZE, device="cuda", dtype=dtype)
    if kept == "2:4":
        return weight * (torch.arange(SIZE, device="cuda") % 4 < 2)
    return weight * (torch.rand(SIZE, SIZE, device="cuda") < kept)


def _csr_bytes(weight):
    return int(weight.count_nonzero()) * (4 + weight.element_size()) + 4 * (SIZE + 1)


@pytest.mark.parametrize("kept", [0.005, 0.1, 0.3, 0.5, "2:4", 1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("allow_dense", [False, True])
@pytest.mark.parametrize("form", [torch.Tensor.detach, torch.Tensor.to_sparse_csr])
def test_a_sparse_layer(kept, dtype, allow_dense, form):
    given = form(weight := _weight(kept, dtype))
    torch.cuda.empty_cache()  # or a larger free block might be handed out whole
    _, held, peak = _measured(lambda: SparseLinear(given, allow_dense=allow_dense))
    assert held <= (1.1 * _csr_bytes(weight) if kept in (0.005, 0.1) else 1.02 * weight.nbytes)
    assert peak < 3 * weight.nbytes + 64 * MIB


@pytest.mark.parametrize("kind", [SpikeLinear, TileSparseLinear])
def test_a_dense_layer(kind):
    weight = _weight(1, torch.float32)
    assert _measured(lambda: kind(weight))[1] <= 1.02 * weight.nbytes


@pytest.mark.parametrize(
    "make", [GraphAggregate, lambda a: torch_spmm.prepare(a, assume_finite=True)]
)
@pytest.mark.parametrize("kept", [0.01, 0.3])
def test_a_prepared_matrix(make, kept):
    a = (weight := _weight(kept, torch.float16)).to_sparse_csr()
    assert _measured(lambda: make(a))[1] <= 1.5 * _csr_bytes(weight)


def test_converting():
    linear = torch.nn.Linear(SIZE, SIZE, device="cuda", dtype=torch.bfloat16)
    prune.random_unstructured(linear, "weight", 0.8)
    layer, _, peak = _measured(lambda: torch_spmm.sparsify(linear, report=None))
    assert isinstance(layer, SparseLinear)
    assert peak < 3 * linear.weight.nbytes + 64 * MIB


def test_expanding_takes_one_slab():
    layer = SparseLinear(_weight(0.3, torch.float32).repeat(4, 1))
    x = torch.randn(1024, SIZE, device="cuda")
    assert "(expanded)" in torch_spmm.explain(layer, x).reason
    result, _, peak = _measured(lambda: layer(x))
    assert peak <= 1.5 * result.nbytes + (128 + 40) * MIB  # cuBLAS may take its workspace


@pytest.mark.parametrize("path", SpikeLinear.paths)
def test_a_call_on_many_spikes(path):
    layer = SpikeLinear(torch.randn(512, SIZE, device="cuda").sign())
    layer.path = path
    x = torch.rand(1024, SIZE, device="cuda").lt(0.05).repeat(64, 1)
    result, _, peak = _measured(lambda: layer(x))
    assert peak <= result.nbytes + 256 * MIB
    assert torch.equal(result, (x[:1024].float() @ layer.weight.t()).repeat(64, 1))
