"""Long calls on the CPU answer signals, as they do Ctrl-C."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
import torch
from support import csr
from torch.utils.flop_counter import FlopCounterMode

import torch_spmm

ops = torch.ops.spmm


def repeats(rows, per_row, columns=1):
    """Each row has column 0 many times, so there is much work and little memory."""
    crow, col = torch.arange(rows + 1) * per_row, torch.zeros(rows * per_row, dtype=torch.int32)
    return csr(crow, col, torch.ones(len(col)), (rows, columns))


def steady(steps, neurons):
    return torch.full((1, 1, neurons), 0.25).expand(steps, 1, -1)


def attention():
    features = torch.ones(1, 1, 1 << 14).expand(1000, 1, -1)
    return partial(ops.csr_attention, repeats(1000, 4000), features, features[:1], features[:1])


def layer():
    weight = torch.rand(1024, 8192).lt(0.4).float()
    x = torch.ones(1, 8192).expand(1 << 16, -1)
    return partial(torch_spmm.nn.SparseLinear(weight, allow_dense=False), x)


def masked():
    a = repeats(1 << 16, 1)
    return partial(ops.spgemm, a, repeats(1, 1 << 20), mask=a)


# Each would take from several seconds to minutes.
LONG_CALLS = {
    "csr_mm": lambda: partial(ops.csr_mm, repeats(1000, 4000), torch.ones(1, 1 << 16)),
    "SparseLinear": layer,
    "csr_attention": attention,
    "spgemm": lambda: partial(ops.spgemm, repeats(1 << 16, 1), repeats(1, 1 << 20)),
    "masked spgemm": masked,
    "spgemm_values": lambda: partial(
        ops.spgemm_values, repeats(1 << 16, 1), repeats(1, 1 << 20), repeats(1 << 16, 1)
    ),
    "spike_mm": lambda: partial(
        ops.spike_mm, torch.ones(1 << 16, 1), repeats(1, 1 << 20), kernel="events"
    ),
    "lif": lambda: partial(ops.lif, steady(1 << 23, 1 << 14), 0.9, 1.0, counts=True),
    "dense recurrent_lif": lambda: partial(
        ops.recurrent_lif, steady(1 << 23, 64), torch.eye(64), 0.9, 1.0, counts=True
    ),
    "sparse recurrent_lif": lambda: partial(
        ops.recurrent_lif, steady(1 << 23, 4096), repeats(4096, 1, 4096), 0.9, 1.0, counts=True
    ),
}


@contextmanager
def alarm(handler, after, every=0.0):
    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, after, every)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def time_to_interrupt(call):
    start = time.perf_counter()
    with pytest.raises(KeyboardInterrupt), alarm(signal.default_int_handler, 0.1):
        call()
    return time.perf_counter() - start


@pytest.mark.whole_process
@pytest.mark.parametrize("name", LONG_CALLS)
def test_a_long_call_is_interrupted(name):
    assert time_to_interrupt(LONG_CALLS[name]()) < 2
    assert ops.csr_mm(repeats(2, 3), torch.ones(1, 2)).tolist() == [[3, 3], [3, 3]]


@pytest.mark.whole_process
@pytest.mark.parametrize(
    "context",
    [torch.inference_mode, torch.profiler.profile, partial(FlopCounterMode, display=False)],
)
def test_also_while_pytorch_watches(context):
    call = LONG_CALLS["lif"]()
    with context():
        assert time_to_interrupt(call) < 2


def counts(steps):
    """Every fourth step fires."""
    return ops.lif(steady(steps, 1 << 14), 1.0, 0.9, counts=True, reset="zero", timing="immediate")[
        0
    ]


@pytest.mark.whole_process
def test_a_handler_that_returns_leaves_the_result_whole():
    seen = []
    with alarm(lambda *_: seen.append(counts(8)), 0.01, every=0.01):
        result = counts(1 << 17)
    assert (result == 1 << 15).all()
    assert len(seen) > 1
    assert all((each == 2).all() for each in seen)


@pytest.mark.whole_process
def test_the_call_of_another_thread_goes_on():
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(counts, 1 << 16)
        time_to_interrupt(LONG_CALLS["lif"]())
        assert (other.result() == 1 << 14).all()
