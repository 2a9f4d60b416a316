"""What a server does to the operators: threads, long runs, lack of memory, graphs and growth."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch
from support import arrays, random_csr, random_pruned
from tile_support import random_tiles

import torch_spmm
from torch_spmm import _timing, nn

ops = torch.ops.spmm
SIZE = 512


def _linear(kind, device, dtype=torch.float32):
    return kind.from_dense(torch.nn.Linear(SIZE, SIZE).to(device, dtype)).requires_grad_(False)


def _over_time(layer):
    return lambda x: layer(x.view(4, -1, SIZE))[0]


def _pattern_values(device):
    a = random_pruned(SIZE, SIZE, 0.06, device)
    pattern = arrays(ops.spgemm(a, a))[:2]
    return lambda x: ops.spgemm_values_arrays(
        *arrays(a)[:2], x.flatten()[: a._nnz()].float(), *arrays(a), a.shape, *pattern
    )


# Each makes a function of [batch, SIZE], which holds one layer or one set of operands.
USES = {
    "csr_mm": lambda d: partial(
        lambda a, x: ops.csr_mm(a, x.t()), random_pruned(SIZE, SIZE, 0.2, d)
    ),
    "SparseLinear": lambda d: nn.SparseLinear(random_pruned(SIZE, SIZE, 0.02, d)),
    "half SparseLinear": lambda d: partial(
        lambda layer, x: layer(x[:8].half()),
        nn.SparseLinear(random_pruned(SIZE, SIZE, 0.2, d, torch.float16)),
    ),
    "GraphAggregate": lambda d: partial(
        lambda layer, x: layer(x.t()), nn.GraphAggregate(random_pruned(SIZE, SIZE, 0.02, d))
    ),
    "TileSparseLinear": lambda d: _linear(nn.TileSparseLinear, d),
    "SpikeLinear": lambda d: partial(
        lambda layer, x: layer((x > 1.5).float()), _linear(nn.SpikeLinear, d)
    ),
    "lif": lambda d: _over_time(lambda x: ops.lif(x, 0.5, 1.0)),
    "recurrent_lif": lambda d: _over_time(
        partial(
            lambda w, x: ops.recurrent_lif(x, w, 0.5, 1.0), torch.randn(SIZE, SIZE, device=d) / 20
        )
    ),
    "spgemm_values": _pattern_values,
    "csr_attention": lambda d: partial(
        lambda a, x: ops.csr_attention(a, *[x.t()] * 3), random_pruned(SIZE, SIZE, 0.02, d)
    ),
}
every_use = pytest.mark.parametrize("make", USES.values(), ids=USES)


@every_use
def test_eight_threads_share_it(device, make):
    use = make(device)
    inputs = [torch.randn(32 * (i + 1), SIZE, device=device) for i in range(8)]
    expected = [use(x).cpu() for x in inputs]

    def work(i):
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            results = [use(inputs[i]) for _ in range(20 if device == "cuda" else 2)]
            return all(torch.equal(each.cpu(), expected[i]) for each in results)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


@pytest.mark.cuda
@every_use
def test_a_graph_replays_on_changed_inputs(make):
    use, x, graph = make("cuda"), torch.randn(64, SIZE, device="cuda"), torch.cuda.CUDAGraph()
    use(x)
    with torch.cuda.graph(graph):
        result = use(x)
    for live in (0.3, 0, 1):
        x.copy_(random_tiles(x.shape, 32, live))
        graph.replay()
        assert torch.equal(result, use(x))


def _resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


@pytest.mark.whole_process
def test_memory_is_flat_over_100_000_calls(device):
    a, x = random_csr([3] * 32, 32, device), torch.randn(32, 32, device=device)
    layer = nn.SparseLinear(a)
    calls = [
        partial(ops.csr_mm, a, x),
        partial(ops.csr_addmm, x, a, x),
        partial(layer, x),
        partial(ops.spgemm, a, a),
        partial(ops.spgemm_values, a, a, a),
        partial(ops.tile_mm, x, x),
        partial(ops.gemm, x, x),
        partial(ops.spike_mm, x > 1, x),
        partial(ops.lif, x, 0.5, 1.0),
        partial(ops.recurrent_lif, x[:2, None], x, 0.5, 1.0),
    ]

    def memory_after(rounds):
        for _ in range(rounds):
            for call in calls:
                call()
        return _resident_bytes(), torch.cuda.memory_reserved() if device == "cuda" else 0

    before, after = memory_after(500), memory_after(10_000)
    assert after[0] - before[0] < 1 << 20  # 100 bytes in each call of one op would show
    assert after[1] == before[1]


@pytest.mark.cuda
def test_the_call_after_running_out_of_memory():
    a, x = random_csr([3] * 64, 64, "cuda"), torch.randn(64, 64, device="cuda")
    layer, tall = nn.SparseLinear(a), x[:1].expand(1 << 30, 64)
    for call in (
        lambda x: ops.csr_mm(a, x.t()),
        layer,
        lambda y: ops.tile_mm(y, x),
        lambda y: ops.gemm(y, x),
        lambda y: ops.spike_mm(y, x),
        lambda x: ops.lif(x, 0.5, 1.0)[0],
    ):
        expected = call(x)
        with pytest.raises(torch.OutOfMemoryError):
            call(tall)
        assert torch.equal(call(x), expected)


def _graph(rows):
    """Degrees follow a power law, and the longest row grows with the matrix."""
    lengths = (4 / torch.rand(rows).sqrt()).long()
    lengths[rows // 2] = rows // 20
    return random_csr(lengths.numpy(), rows, "cuda")


def _spgemm(scale):
    a = _graph(300_000 * scale)
    b = random_csr([8] * a.shape[0], a.shape[0], "cuda")
    return partial(ops.spgemm, a, b)


def _randn(*shape):
    return torch.randn(shape, device="cuda")


# Sizes at which the operands have left L2 already; each does `scale` times the work.
GROWING = {
    "csr_mm": lambda s: partial(ops.csr_mm, _graph(1_000_000 * s), _randn(1_000_000 * s, 64)),
    "prepare": lambda s: partial(torch_spmm.prepare, _graph(300_000 * s)),
    "spgemm": _spgemm,
    "tile_mm": lambda s: partial(
        ops.tile_mm, _randn(2048 * s, 2048), random_tiles((2048, 2048), 32, 0.2, "cuda")
    ),
    "gemm": lambda s: partial(ops.gemm, _randn(2048, 2048 * s), _randn(2048 * s, 2048)),
    "spike_mm": lambda s: partial(ops.spike_mm, _randn(16, 4096 * s) > 1, _randn(4096 * s, 4096)),
    "lif": lambda s: partial(ops.lif, _randn(20 * s, 256, 4096), 0.5, 1.0),
    "recurrent_lif": lambda s: partial(
        ops.recurrent_lif, _randn(100 * s, 8, 1024), _randn(1024, 1024) / 99, 0.5, 1.0
    ),
}


@pytest.mark.cuda
@pytest.mark.large
@pytest.mark.parametrize("make", GROWING.values(), ids=GROWING)
def test_ten_times_the_work(make):
    def cost(scale):
        call = make(scale)
        time = min(_timing.call_samples([call], cuda=True, rounds=5))
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        call()
        return time, torch.cuda.max_memory_allocated() - before

    (time, memory), (more_time, more_memory) = cost(1), cost(10)
    print(f"{more_time / time:.1f} times the time, {more_memory / memory:.1f} times the memory")
    assert more_time < 15 * time  # caches still serve more of the smaller one
    assert more_memory < 10.5 * memory
