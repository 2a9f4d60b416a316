"""Which layout stores a matrix and which path runs, on pretend cards."""

from functools import cache

import pytest
import torch
from layout_support import A100, CPU, H100, T4
from support import random_pruned
from tile_support import random_tiles

from torch_spmm._csr_arrays import checked_csr
from torch_spmm._prepared import plan
from torch_spmm._prepared.source import Options, Source
from torch_spmm._prepared.storage import Storage

SIZE = 2048
HALF, FLOAT = torch.float16, torch.float32
LAYER, STRICT = Options(True, True, is_weight=True), Options(False, True)


@cache
def _matrix(pattern):
    torch.manual_seed(0)
    if pattern == "blocks":
        return random_tiles((SIZE, SIZE), 64, 0.1).to_sparse_csr()
    if pattern == "2:4":
        return torch.randn(SIZE, SIZE).mul(torch.arange(SIZE) % 4 < 2).to_sparse_csr()
    return random_pruned(SIZE, SIZE, pattern)


@cache
def _stored(pattern, dtype, card, options=LAYER):
    arrays = checked_csr("test", "a", _matrix(pattern))
    source = Source(arrays, (SIZE, SIZE), torch.empty(0, dtype=dtype), options)
    source.card = card
    return Storage.of(source)


def _path(storage, card, batch):
    x = storage.values.new_empty(batch, storage.form.shape[1])
    name, reason = torch.ops.spmm._prepared_explain(
        *storage.operands(), x, None, "sum", True, *card
    )
    return "csr" if ";" in reason else name


@pytest.mark.parametrize(
    ("pattern", "dtype", "card", "batch", "layout", "path"),
    [
        (0.01, FLOAT, H100, 1, "csr", "csr"),
        (0.01, FLOAT, H100, 4096, "csr", "csr"),
        (0.25, FLOAT, H100, 4, "csr", "few"),
        (0.25, FLOAT, H100, 4096, "csr", "split"),
        (0.6, FLOAT, H100, 4096, "dense", "split"),
        (0.6, FLOAT, A100, 4096, "dense", "dense"),
        (0.1, HALF, H100, 8, "tiles", "tiles"),
        (0.1, HALF, H100, 4096, "tiles", "dense"),
        (0.1, HALF, T4, 8, "csr", "csr"),
        ("2:4", HALF, H100, 8, "two_of_four", "2:4"),
        ("2:4", torch.bfloat16, A100, 8, "two_of_four", "2:4"),
        ("blocks", HALF, H100, 8, "blocks", "band"),
        ("blocks", FLOAT, H100, 1024, "block_plan", "blocks"),
        (0.01, FLOAT, CPU, 16, "csr", "csr"),
        (0.5, FLOAT, CPU, 16, "dense", "dense"),
    ],
)
def test_each_layout_and_path_has_its_ground(pattern, dtype, card, batch, layout, path):
    storage = _stored(pattern, dtype, card)
    assert (storage.form.layouts[-1], _path(storage, card, batch)) == (layout, path)


@pytest.mark.parametrize(
    ("shape", "entries", "dtype", "batch", "path"),
    [
        ((8000, 16), 80, FLOAT, 256, "short"),
        ((100_000, 4), 2000, HALF, 1, "short"),
        ((40_000, 64), 70_000, torch.float64, 256, "dense"),
        ((2, 500_000), 170, HALF, 16, "csr"),
    ],
)
def test_narrow_layers(shape, entries, dtype, batch, path):
    a = random_pruned(*shape, entries / (shape[0] * shape[1]))
    source = Source(checked_csr("test", "a", a), shape, torch.empty(0, dtype=dtype), LAYER)
    source.card = H100
    storage = Storage.of(source)
    assert (storage.form.layouts, _path(storage, H100, batch)) == (("csr",), path)


@pytest.mark.parametrize(
    ("pattern", "options", "layouts"),
    [
        (0.15, LAYER._replace(width=8), ("tiles",)),
        (0.15, LAYER._replace(width=128), ("dense",)),
        (0.1, STRICT, ("csr", "row_plan")),
        ("blocks", STRICT, ("csr", "block_plan")),  # whole ones need no padding
    ],
)
def test_the_options_and_the_batch_count(pattern, options, layouts):
    assert _stored(pattern, HALF, H100, options).form.layouts == layouts


def test_a_tiny_matrix_gives_up_no_speed_to_be_tinier():
    weight = (torch.rand(4096, 4096) < 0.01).half()
    source = Source.of_dense(weight, weight, LAYER)
    source.card = H100
    assert plan.choose(source) == ("csr",)


@pytest.mark.parametrize("pattern", [0.01, 0.1, 0.5, 0.9, "2:4", "blocks"])
@pytest.mark.parametrize("dtype", [HALF, FLOAT])
@pytest.mark.parametrize("allow_dense", [False, True])
def test_a_weight_is_never_larger_than_dense(pattern, dtype, allow_dense):
    storage = _stored(pattern, dtype, H100, LAYER._replace(allow_dense=allow_dense))
    size, nnz = sum(each.nbytes for each in storage.own().values()), _matrix(pattern)._nnz()
    assert size <= 1.02 * SIZE**2 * dtype.itemsize
    if pattern in (0.01, 0.1, "blocks"):
        assert size <= 1.1 * (nnz * (4 + dtype.itemsize) + 4 * SIZE)
    if not allow_dense:
        assert {_path(storage, H100, n) for n in (1, 64, 9000)}.isdisjoint({"dense", "split"})


def _speed_on_cpu(size, density, batch):
    """Over nn.Linear, as `sparsify` expects it."""
    shape, nnz = (size, size), int(size * size * density)
    ours, theirs = (plan.form_of(shape, LAYER, nnz, {name: {}}) for name in ("csr", "dense"))
    return plan.cost(theirs, FLOAT, CPU, batch)[0] / plan.cost(ours, FLOAT, CPU, batch)[0]


@pytest.mark.parametrize("count", [1, 16])
def test_the_cpu_expects_a_gain_only_beyond_the_cost_of_a_call(threads, count):
    threads(count)
    assert _speed_on_cpu(8192, 0.12, 1) > 1.5
    assert _speed_on_cpu(64, 0.01, 1) < 0.7
    assert all(_speed_on_cpu(1024, 0.8, batch) < 1.1 for batch in (1, 16, 2048))


def test_the_threads_change_no_layout_or_path(threads):
    def choices(count):
        threads(count)
        stored = [_stored.__wrapped__(kept, FLOAT, CPU) for kept in (0.01, 0.25)]
        return [(each.form, _path(each, CPU, n)) for each in stored for n in (1, 64, 4096)]

    assert choices(1) == choices(7)
