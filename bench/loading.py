"""Times torch_spmm.load beside SciPy, and measures its peak memory, each in a fresh process."""

import argparse
import multiprocessing
import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse
import torch

import torch_spmm

from .report import Table
from .spgemm import csr_bytes


def _write(folder: Path, entries: int) -> list[Path]:
    size, random = max(entries // 10, 1), np.random.default_rng(0)
    rows, columns = random.integers(size, size=(2, entries), dtype=np.int32)
    matrix = scipy.sparse.coo_array((random.normal(size=entries), (rows, columns)), (size, size))
    scipy.io.mmwrite(folder / "shuffled.mtx", matrix)
    scipy.io.mmwrite(folder / "sorted.mtx", matrix.tocsr().T.tocoo())
    scipy.io.mmwrite(folder / "symmetric.mtx", scipy.sparse.tril(matrix), symmetry="symmetric")
    scipy.sparse.save_npz(folder / "csr.npz", matrix.tocsr())
    with (folder / "edges.txt").open("w") as edges:
        edges.writelines(map("{} {}\n".format, rows.tolist(), columns.tolist()))
    return sorted(folder.iterdir())


def _with_scipy(path: Path) -> object:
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


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.loading", description=__doc__)
    parser.add_argument("--entries", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=3, help="of which the fastest counts")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args(arguments)
    table = Table(options.json)
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        for path in _write(Path(folder), options.entries):
            runs = []
            for ours in (True, False) * options.rounds:
                with spawn.Pool(1) as pool:
                    runs.append(pool.apply(_measure, (path, ours)))
            times = table.beside(min(runs[::2])[0], scipy=min(runs[1::2])[0])
            table.add(file=path.name, **times, memory=round(max(peak for _, peak in runs), 2))


if __name__ == "__main__":
    main()
