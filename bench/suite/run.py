"""Races everyone at one point."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import torch

from torch_spmm import _timing
from torch_spmm._compare.peers import best_of

from ..tiles import precision_setting
from . import workloads
from .records import Record
from .sweeps import Point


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


def _records(point: Point, device: str, blank: Record) -> Iterator[Record]:
    if (work := workloads.build(point, device)) is None:
        return
    timer = work.timer or _timing.timer_for(device)
    bandwidth, rate = ceilings(device, point.dtype == "float64")
    floor = max(work.bytes / bandwidth, work.flops / rate)
    for role, entrants in (("ours", [work.ours]), ("forced", work.forced), ("peer", work.peers)):
        for name, (variant, time) in best_of([(e, e.attempt(timer)) for e in entrants]).items():
            record = replace(blank, algorithm=name, role=role, variant=variant)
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
    labels = point.op, point.label, point.dtype, point.width, point.size, point.sparsity
    blank = Record(*labels, workloads.OURS, "ours", "")
    try:
        with precision_setting(point.dtype):
            return list(_records(point, device, blank))
    except (RuntimeError, ValueError) as error:
        return [replace(blank, error=str(error).partition("\n")[0])]
    finally:
        if device == "cuda" and torch.cuda.memory_reserved() > 8 << 30:
            torch.cuda.empty_cache()  # the memory of captured graphs is not reused until then
