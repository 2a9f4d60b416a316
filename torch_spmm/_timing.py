"""Timers for the benchmark and the demo. All times are in microseconds."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import cache
from itertools import cycle, islice, pairwise

import torch

Call = Callable[[], object]

ROTATED_BYTES = 128_000_000
MAX_COPIES = 16


def copies_needed(operand_bytes: int) -> int:
    """How many copies of the operands to rotate through, so that large ones leave the cache."""
    return min(MAX_COPIES, -(-ROTATED_BYTES // max(operand_bytes, 1)))


@cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def graph_time(calls: Sequence[Call], *, replays: int = 15) -> float:
    """Median device time of one call, replaying a CUDA graph that goes through all of them.

    Results are held until the next turn of the same call, so outputs rotate too. The graph has
    at least four calls, so that the gap between replays counts for little.
    """
    count = len(calls) * -(-4 // len(calls))
    stream = _capture_stream(torch.cuda.current_device())
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        calls[0]()  # loads kernels and makes handles, which a capture cannot do
        graph = torch.cuda.CUDAGraph()
        results: list[object] = [None] * len(calls)
        graph.capture_begin()
        try:
            for turn in range(count):
                results[turn % len(calls)] = None
                results[turn % len(calls)] = calls[turn % len(calls)]()
        finally:
            graph.capture_end()
        graph.replay()
        events = [torch.cuda.Event(enable_timing=True) for _ in range(replays + 1)]
        for event in events:
            graph.replay()
            event.record()
        stream.synchronize()
    milliseconds: float = statistics.median(a.elapsed_time(b) for a, b in pairwise(events))
    return milliseconds * 1e3 / count


def wall_time(calls: Sequence[Call], *, cuda: bool, rounds: int = 9) -> float:
    """Median wall time of one eager call, over rounds of about 5 ms that each end with a wait."""

    def one_round(count: int) -> float:
        start = time.perf_counter()
        for call in islice(cycle(calls), count):
            call()
        if cuda:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    one_round(len(calls))
    count = max(len(calls), round(5e-3 / one_round(len(calls))))
    return statistics.median(one_round(count) for _ in range(rounds)) * 1e6


def call_time(call: Call, *, cuda: bool, rounds: int = 9) -> float:
    """Median wall time of a whole call, from an idle device until its result is complete."""

    def once() -> float:
        start = time.perf_counter()
        result = call()
        if cuda:
            torch.cuda.synchronize()
        elapsed = time.perf_counter() - start
        del result
        return elapsed

    once()
    return statistics.median(once() for _ in range(rounds)) * 1e6
