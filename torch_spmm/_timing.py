"""Timers for calibration, the command line and the benchmarks. All times are in microseconds."""

import platform
import statistics
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import cycle, islice, pairwise
from typing import NamedTuple

import torch

Call = Callable[[], object]
Timer = Callable[[Sequence[Call]], list[float]]

# Timers rotate through enough copies of the operands to fill this many bytes, up to MAX_COPIES.
ROTATED_BYTES = 128_000_000
MAX_COPIES = 16


class Spread(NamedTuple):
    """A median, with the 10th and the 90th percentile."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Spread":
        ordered, cut = sorted(samples), round(0.1 * (len(samples) - 1))
        return cls(statistics.median(ordered), ordered[cut], ordered[-1 - cut])

    def error_bar(self) -> tuple[float, float]:
        return self.median - self.low, self.high - self.median


def device_name(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    return f"{platform.machine()} CPU, {torch.get_num_threads()} threads"


def copies_needed(operand_bytes: int) -> int:
    """How many copies of the operands to rotate through, so that large ones leave the cache."""
    return min(MAX_COPIES, -(-ROTATED_BYTES // max(operand_bytes, 1)))


@cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def graph_samples(calls: Sequence[Call], *, replays: int = 15) -> list[float]:
    """Device times of one call, replaying a CUDA graph that goes through all of them.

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
        start = time.perf_counter()
        graph.replay()
        stream.synchronize()
        in_a_tenth = int(0.1 / (time.perf_counter() - start))
        replays = max(3, min(replays, in_a_tenth))  # slow graphs vary less, so need fewer
        events = [torch.cuda.Event(enable_timing=True) for _ in range(replays + 1)]
        for event in events:
            graph.replay()
            event.record()
        stream.synchronize()
    return [a.elapsed_time(b) * 1e3 / count for a, b in pairwise(events)]


def wall_samples(calls: Sequence[Call], *, cuda: bool, rounds: int = 9) -> list[float]:
    """Wall times of one eager call, from rounds of about 5 ms that each end with a wait."""

    def one_round(count: int) -> float:
        start = time.perf_counter()
        for call in islice(cycle(calls), count):
            call()
        if cuda:
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    one_round(len(calls))
    count = max(len(calls), round(5e-3 / one_round(len(calls))))
    return [one_round(count) * 1e6 for _ in range(rounds)]


def call_samples(calls: Sequence[Call], *, cuda: bool, rounds: int = 9) -> list[float]:
    """Wall times of a whole call, from an idle device until its result is complete."""

    def once(call: Call) -> float:
        start = time.perf_counter()
        result = call()
        if cuda:
            torch.cuda.synchronize()
        elapsed = time.perf_counter() - start
        del result
        return elapsed

    once(calls[0])
    return [once(call) * 1e6 for call in islice(cycle(calls), rounds)]


def timer_for(device: str, *, eager: bool = False) -> Timer:
    if device == "cuda" and not eager:
        return graph_samples
    return partial(wall_samples, cuda=device == "cuda")


def graph_time(calls: Sequence[Call], *, replays: int = 15) -> float:
    return statistics.median(graph_samples(calls, replays=replays))


def wall_time(calls: Sequence[Call], *, cuda: bool, rounds: int = 9) -> float:
    return statistics.median(wall_samples(calls, cuda=cuda, rounds=rounds))
