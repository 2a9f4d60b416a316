"""The benchmark's table and JSON."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

import torch

from torch_spmm import _timing
from torch_spmm._compare.peers import PEERS
from torch_spmm._timing import device_name

from .measure import Result

HEADER = (
    f"{'matrix':<27}{'N':>6} {'dtype':<9}{'kernel':<9}{'us':>9}{'GFLOP/s':>9}{'GB/s':>7}"
    + "".join(f"{peer + ' us':>13}{'ratio':>7}" for peer in PEERS)
)


class Table:
    """Prints rows as they are measured, and keeps them in a JSON file if there is one."""

    def __init__(self, path: Path | None) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self._path = path
        self._columns: list[str] = []
        self._rows: list[dict[str, object]] = []
        print(f"{device_name(self.device)}, PyTorch {torch.__version__}; times in microseconds")

    def time(self, calls: Sequence[Callable[[], object]]) -> float:
        if self.device == "cpu":
            return _timing.wall_time(calls, cuda=False)
        time = _timing.graph_time(calls)
        if torch.cuda.memory_reserved() > 8 << 30:
            torch.cuda.empty_cache()  # the memory of captured graphs is not reused until then
        return time

    @staticmethod
    def beside(ours: float, **peer: float) -> dict[str, float]:
        ((name, time),) = peer.items()
        return {
            "microseconds": round(ours, 2),
            name: round(time, 2),
            "ratio": round(time / ours, 3),
        }

    def add(self, details: Mapping[str, object] | None = None, /, **cells: object) -> None:
        """`details` go only into the file."""
        if self._columns != list(cells):
            self._columns = list(cells)
            print(*(f"{name:<13}" for name in cells))
        print(*(f"{value!s:<13}" for value in cells.values()), flush=True)
        self._rows.append({**cells, **(details or {})})
        if self._path:
            document = {"device": device_name(self.device), "results": self._rows}
            self._path.write_text(json.dumps(document, indent=1) + "\n")


def row(result: Result) -> str:
    name = result.matrix + (" (col-major)" if result.column_major else "")
    text = (
        f"{name:<27}{result.width:>6} {result.dtype:<9}{result.kernel:<9}"
        f"{result.microseconds:>9.1f}{result.gflops:>9.0f}{result.gigabytes_per_second:>7.0f}"
    )
    for peer in PEERS:
        ratio = result.ratio(peer)
        text += f"{result.peers[peer]:>13.1f}{ratio:>6.2f}x" if ratio else f"{'-':>13}{'-':>7}"
    return text


def _means(label: str, results: Sequence[Result]) -> str:
    parts = []
    for peer in PEERS:
        if ratios := [ratio for result in results if (ratio := result.ratio(peer))]:
            cases = f", {len(ratios)} cases" if len(ratios) < len(results) else ""
            parts.append(f"{geometric_mean(ratios):.2f}x {peer} (least {min(ratios):.2f}x{cases})")
    return f"{label:<17}{len(results):>3} cases: " + (", ".join(parts) or "no peer ran")


def summary(results: Sequence[Result]) -> Iterator[str]:
    yield "Geometric means:"
    for dtype in dict.fromkeys(result.dtype for result in results):
        of_dtype = [result for result in results if result.dtype == dtype]
        suites = dict.fromkeys(result.suite for result in of_dtype)
        for suite in suites:
            yield _means(f"{dtype} {suite}", [each for each in of_dtype if each.suite == suite])
        if len(suites) > 1:
            yield _means(f"{dtype} all", of_dtype)


def write_json(path: Path, results: Sequence[Result], device: str, timer: str) -> None:
    document = {
        "device": device_name(device),
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "timer": timer,
        "results": [
            asdict(result) | {"ratios": {peer: result.ratio(peer) for peer in result.peers}}
            for result in results
        ],
    }
    path.write_text(json.dumps(document, indent=1) + "\n")
