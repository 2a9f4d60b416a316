"""Races everyone at one point."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial

import torch

from torch_spmm import _timing
from torch_spmm._compare.peers import Entrant, best_of

from .precision import precision_setting
from .records import Figures, Record
from .registry import OPS, OURS, Point, Workload

Outcome = tuple[Entrant, _timing.Spread | str]


@cache
def ceilings(device: str, is_double: bool) -> tuple[float, float]:
    """Bytes and operations in a microsecond: of a copy, and of the fastest dense product."""
    timer, on_gpu = _timing.timer_for(device), device == "cuda"
    source = torch.ones(1 << (29 if on_gpu else 26), dtype=torch.uint8, device=device)
    copy = min(timer([partial(torch.empty_like(source).copy_, source)]))
    size = 4096 if on_gpu else 512
    dtype = torch.float64 if is_double else torch.float16 if on_gpu else torch.float32
    x = torch.randn(size, size, device=device, dtype=dtype)
    return 2 * source.nbytes / copy, 2 * size**3 / min(timer([partial(torch.mm, x, x)]))


def build(point: Point, device: str) -> Workload | None:
    torch.manual_seed(0)
    return OPS[point.op].build(point, device)


def _message(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


def _attempt(entrant: Entrant, timer: _timing.Timer) -> Outcome:
    try:
        return entrant, entrant.run(timer)
    except Exception as error:  # a peer's compiler or library may raise anything
        return entrant, _message(error)


def _variants(name: str, outcomes: Sequence[Outcome]) -> Figures:
    """Of a peer that has several: the time of each, or why there is none."""
    times: Figures = {
        entrant.variant: time if isinstance(time, str) else round(time.median, 3)
        for entrant, time in outcomes
        if entrant.name == name
    }
    return times if len(times) > 1 else {}


def _records(point: Point, work: Workload, device: str, blank: Record) -> Iterator[Record]:
    usual = _timing.timer_for(device, eager=point.values.get("eager", False))
    floor = 0.0
    if work.bytes:
        bandwidth, rate = ceilings(device, point.precision == "float64")
        floor = max(work.bytes / bandwidth, work.flops / rate)
    peers = [each for each in work.peers if each.name in point.values.get("peers", [each.name])]
    for role, entrants in (("ours", [work.ours]), ("forced", work.forced), ("peer", peers)):
        outcomes = [_attempt(each, work.timers.get(each.name, usual)) for each in entrants]
        for name, (variant, time) in best_of(outcomes).items():
            extra = _variants(name, outcomes)
            record = replace(blank, algorithm=name, role=role, variant=variant, extra=extra)
            if isinstance(time, str):
                yield replace(record, error=time)
                continue
            median, low, high = (round(each, 3) for each in time)
            yield replace(
                record,
                median=median,
                low=low,
                high=high,
                gflops=round(work.flops / median / 1e3, 3),
                gigabytes_per_second=round(work.bytes / median / 1e3, 3),
                floor_share=float(f"{floor / median:.3g}"),
            )


def measure(point: Point, device: str) -> list[Record]:
    """Whatever fails is recorded, the making of the operands too."""
    width, size, sparsity = (point.values.get(name, 0) for name in ("width", "size", "sparsity"))
    labels = point.op, point.label, point.precision, width, size, sparsity
    ours = Record(*labels, OURS, "ours", "", group=point.group)
    others: list[Record] = []
    try:
        with precision_setting(point.precision):
            if (work := build(point, device)) is None:
                return []
            with closing(work):
                ours, *others = _records(point, work, device, ours)
                return [ours if ours.error else replace(ours, extra=work.figures()), *others]
    except Exception as error:
        return [replace(ours, error=_message(error)), *others]
    finally:
        work = None  # its operands go back to the allocator first
        if device == "cuda" and torch.cuda.memory_reserved() > 8 << 30:
            torch.cuda.empty_cache()  # the memory of captured graphs is not reused until then
