"""torch_spmm.load beside SciPy, with its peak memory. Each reading is made in a fresh process."""

import multiprocessing
import re
import tempfile
import time
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
import torch

import torch_spmm
from torch_spmm._compare.peers import Entrant

from .. import registry as keys
from ..memory import csr_bytes
from ..registry import OURS, Point, Workload, register

FILES = ("shuffled.mtx", "sorted.mtx", "symmetric.mtx", "csr.npz", "edges.txt")


def _write(path: Path, entries: int) -> None:
    size, random = max(entries // 10, 1), np.random.default_rng(0)
    rows, columns = random.integers(size, size=(2, entries), dtype=np.int32)
    matrix = scipy.sparse.coo_array((random.normal(size=entries), (rows, columns)), (size, size))
    if path.name == "shuffled.mtx":
        scipy.io.mmwrite(path, matrix)
    elif path.name == "sorted.mtx":
        scipy.io.mmwrite(path, matrix.tocsr().T.tocoo())
    elif path.name == "symmetric.mtx":
        scipy.io.mmwrite(path, scipy.sparse.tril(matrix), symmetry="symmetric")
    elif path.name == "csr.npz":
        scipy.sparse.save_npz(path, matrix.tocsr())
    else:
        with path.open("w") as edges:
            edges.writelines(map("{} {}\n".format, rows.tolist(), columns.tolist()))


def _with_scipy(path: Path) -> Any:  # noqa: ANN401
    if path.suffix == ".txt":
        rows, columns = np.loadtxt(path, np.int32, unpack=True)
        return scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)))
    read = scipy.sparse.load_npz if path.suffix == ".npz" else scipy.io.mmread
    return read(path).tocsr()


def _memory(name: str) -> int:
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def _measure(path: Path, ours: bool) -> tuple[float, float]:
    """Microseconds; and for us the peak memory over the matrix's."""
    before, start = _memory("VmRSS"), time.perf_counter()
    a = torch_spmm.load(path) if ours else _with_scipy(path)
    elapsed = (time.perf_counter() - start) * 1e6
    if not isinstance(a, torch.Tensor):
        return elapsed, 0
    return elapsed, (_memory("VmHWM") - before) / csr_bytes(a)


@register("load", keys.choice("file", None, FILES), keys.count("entries", 10_000_000),
          keys.count("rounds", 3, labelled=False))  # fmt: skip
def load(point: Point, device: str) -> Workload:
    """It runs on the CPU whatever the device, and the fastest round counts."""
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name) / point.file
    _write(path, point.entries)

    def check(a: torch.Tensor) -> None:
        if a._nnz() != (entries := _with_scipy(path).nnz):
            raise ArithmeticError(f"{a._nnz()} entries were read, and SciPy reads {entries}")

    @cache
    def runs() -> list[tuple[float, float]]:
        """Ours and SciPy's in turn."""
        results = []
        for ours in (True, False) * point.rounds:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                results.append(pool.apply(_measure, (path, ours)))
        return results

    return Workload(
        0,
        0,
        Entrant(OURS, lambda: [partial(torch_spmm.load, path)], check, "load"),
        [Entrant("scipy", lambda: [partial(_with_scipy, path)], lambda _: None)],
        timers={OURS: lambda _: [min(runs()[::2])[0]], "scipy": lambda _: [min(runs()[1::2])[0]]},
        figures=lambda: {"peak_over_result": round(max(peak for _, peak in runs()), 2)},
        close=folder.cleanup,
    )
