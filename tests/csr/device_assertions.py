"""Feeds each kernel corrupt indices, and exits non-zero unless it fails the right assertion.

A failed assertion ends a process's use of the GPU, so each try has a process of its own, forked
before CUDA starts. An access out of bounds would give another error.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[2]))
import torch_spmm  # noqa: F401

ROWS, PER_ROW, COLUMNS, FAR = 600, 40, 20_000, 1 << 40

# The kernel, the array, the place, the value put there, and what the message must say.
TRIES = [
    ("staged", "col", 5000, COLUMNS, "a column index"),
    ("staged", "crow", 300, -FAR, "row pointers decrease"),
    ("staged", "crow", ROWS, FAR, "the last row pointer"),
    ("stream", "col", 5000, -FAR, "a column index"),
    ("stream", "crow", 300, FAR, "row pointers decrease"),
    ("thread", "col", 5000, -1, "a column index"),
    ("vector", "crow", 300, FAR, "row pointers decrease"),
    ("block", "crow", 0, 1, "the first row pointer"),
    ("panel", "col", 5000, FAR, "a column index"),
    ("panel", "crow", ROWS, ROWS * PER_ROW - 1, "the last row pointer"),
    ("spgemm_values", "col", 5000, FAR, "a column index"),
    ("spgemm_values", "crow", 300, -FAR, "row pointers decrease"),
]


def multiply(kernel, crow, col, values, b):
    if kernel != "spgemm_values":
        return torch.ops.spmm.csr_mm_arrays(crow, col, values, b, kernel=kernel)
    steps = torch.arange(COLUMNS + 1, device="cuda")
    identity = (steps, steps[:-1], b[:, 0], (COLUMNS, COLUMNS))
    pattern = (steps[: ROWS + 1], steps[:ROWS])
    return torch.ops.spmm.spgemm_values_arrays(crow, col, values, *identity, *pattern)


def attempt(kernel, array, place, value, cause):
    operands = {
        "crow": torch.arange(ROWS + 1) * PER_ROW,
        "col": torch.arange(ROWS * PER_ROW) % COLUMNS,
        "values": torch.ones(ROWS * PER_ROW),
        "b": torch.ones(COLUMNS, 32),
    }
    operands[array][place] = value
    error = "no error"
    with tempfile.TemporaryFile("w+") as printed:
        os.dup2(printed.fileno(), 2)
        try:
            multiply(kernel, *(x.cuda() for x in operands.values()))
            torch.cuda.synchronize()
        except RuntimeError as raised:
            error = str(raised)
        printed.seek(0)
        text = printed.read()
    # On a busy card, the launch of the next kernel may be the one to see it.
    if ("device-side assert" in error or "launch failure" in error) and cause in text:
        return None
    return f"{kernel}, {array}[{place}] = {value}: {error[:200]} / {text[:300]}"


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(4, maxtasksperchild=1) as pool:
        failures = [failure for failure in pool.starmap(attempt, TRIES, chunksize=1) if failure]
    sys.exit("\n".join(failures) or 0)
