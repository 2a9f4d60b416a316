"""Feeds each kernel corrupt indices, and exits non-zero unless it fails the right assertion.

A failed assertion ends a process's use of the GPU, so each try has a process of its own, forked
before CUDA starts. An access out of bounds would give another error.
"""

import multiprocessing
import os
import re
import sys
import tempfile
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[2]))
import torch_spmm
from torch_spmm._prepared.layouts import row_plan

ROWS, PER_ROW, COLUMNS, FAR = 600, 40, 20_000, 1 << 40

# The kernel, the array, the place, the value put there, and what the message must say.
TRIES = [
    ("staged", "col", 5000, COLUMNS, "a column index"),
    ("staged", "crow", 300, -FAR, "row pointers decrease"),
    ("staged", "crow", ROWS, FAR, "the last row pointer"),
    ("stream", "col", 5000, -FAR, "a column index"),
    ("stream", "crow", 300, FAR, "row pointers decrease"),
    ("scan", "col", 5000, COLUMNS, "a column index"),
    ("scan", "crow", 300, FAR, "row pointers decrease"),
    ("scan", "crow", 300, 0, "row pointers decrease"),
    ("tensor", "col", 5000, FAR, "a column index"),
    ("tensor", "crow", 300, -FAR, "row pointers decrease"),
    ("expand", "col", 5000, -1, "a column index"),
    ("planned", "col", 5000, COLUMNS, "a column index"),
    ("planned", "crow", 300, -1, "row pointers decrease"),
    ("thread", "col", 5000, -1, "a column index"),
    ("vector", "crow", 300, FAR, "row pointers decrease"),
    ("block", "crow", 0, 1, "the first row pointer"),
    ("panel", "col", 5000, FAR, "a column index"),
    ("panel", "crow", ROWS, ROWS * PER_ROW - 1, "the last row pointer"),
    ("spgemm_values", "col", 5000, FAR, "a column index"),
    ("spgemm_values", "crow", 300, -FAR, "row pointers decrease"),
    ("coo", "col", 5000, FAR, "a row or column index"),
    ("csc", "crow", 300, FAR, "row pointers decrease"),
    ("bsr", "col", 5000, FAR, "a column index"),
    ("transpose", "col", 5000, 1, "changed since it was transposed"),
    ("attention", "col", 5000, FAR, "a column index"),
    ("attention", "crow", 300, -FAR, "row pointers decrease"),
    ("sddmm", "crow", 300, FAR, "row pointers decrease"),
    ("edges", "col", 5000, FAR, "an index in edge_index"),
    ("network", "col", 5000, FAR, "a column index"),
    ("network", "crow", 300, FAR, "row pointers decrease"),
    ("delays", "col", 5000, COLUMNS, "over max_delay"),
    ("scatter", "col", 5000, -FAR, "a column index"),
]


def multiply_in_layout(layout, crow, col, values, b):
    """The arrays become those of another layout, with "bsr" on the tensor cores."""
    if layout == "coo":
        a = torch.sparse_coo_tensor(torch.stack([col, col]), values, (COLUMNS, COLUMNS))
    elif layout == "csc":
        a, b = torch.sparse_csc_tensor(crow, col, values, (COLUMNS, ROWS)), b[:ROWS]
    elif layout == "bsr":
        blocks, b = values.half().view(-1, 1, 1).repeat(1, 16, 16), b.half().repeat(16, 1)
        a = torch.sparse_bsr_tensor(crow, col, blocks, (16 * ROWS, 16 * COLUMNS))
    else:
        sound = torch.arange(len(col), device="cuda") % COLUMNS
        p = torch_spmm.prepare(torch.sparse_csr_tensor(crow, sound, values, (ROWS, COLUMNS)))
        a, b = p.T, b[:ROWS]
        torch_spmm.mm(a, b)
        p.col.data.copy_(col)
    return torch_spmm.mm(a, b)


def multiply_with_plan(crow, col, values, b):
    row_plan.LEAST_ENTRIES = 1
    sound = torch.arange(ROWS + 1, device="cuda") * PER_ROW, torch.zeros_like(col)
    p = torch_spmm.prepare(torch.sparse_csr_tensor(*sound, values, (ROWS, COLUMNS)))
    p.crow.copy_(crow)
    p.col.copy_(col)
    return p._multiply(b, path="planned")


def multiply_spikes(kernel, crow, col, values, b):
    """Every neuron fires. With "delays", the columns are the delays too."""
    if kernel == "scatter":
        weight = torch.sparse_csr_tensor(crow, col, values, (ROWS, COLUMNS))
        return torch.ops.spmm.spike_mm(b[:ROWS].t(), weight, "events")
    crow = torch.cat([crow, crow[-1:].expand(COLUMNS - ROWS)])
    delays = {"delay": col + 1, "max_delay": COLUMNS} if kernel == "delays" else {}
    return torch.ops.spmm.recurrent_lif_arrays(2 * b.t(), crow, col, values, 0.5, 1.0, **delays)


def multiply(kernel, crow, col, values, b):
    if kernel in ("coo", "csc", "bsr", "transpose"):
        return multiply_in_layout(kernel, crow, col, values, b)
    if kernel in ("network", "delays", "scatter"):
        return multiply_spikes(kernel, crow, col, values, b)
    if kernel == "attention":
        return torch.ops.spmm.csr_attention_arrays(crow, col, b[:ROWS], b, b)
    if kernel == "sddmm":
        return torch.ops.spmm.sddmm_arrays(crow, col, b[:ROWS], b)
    if kernel == "edges":
        return torch.ops.spmm._edges_as_csr(col.expand(2, -1), COLUMNS, COLUMNS, 0, False, False)
    if kernel == "planned":
        return multiply_with_plan(crow, col, values, b)
    if kernel in ("tensor", "expand"):
        generation = torch.ops.spmm._generation(b)
        kernel = kernel if generation >= 90 else "expand" if generation >= 80 else "staged"
        values, b = values.half(), b.half()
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
    # On a busy card, the launch of the next kernel or cuBLAS may be the one to see it.
    if re.search("device-side assert|launch failure|CUBLAS_STATUS", error) and cause in text:
        return None
    return f"{kernel}, {array}[{place}] = {value}: {error[:200]} / {text[:300]}"


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(4, maxtasksperchild=1) as pool:
        failures = [failure for failure in pool.starmap(attempt, TRIES, chunksize=1) if failure]
    sys.exit("\n".join(failures) or 0)
