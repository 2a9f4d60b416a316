"""Which layouts are built and which path runs, on pretend cards."""

from functools import cache

import pytest
import torch
from layout_support import A100, CPU, H100, T4
from support import arrays, random_pruned
from tile_support import random_tiles

from torch_spmm._csr_arrays import CsrArrays
from torch_spmm._prepared import plan
from torch_spmm._prepared.source import Options, Source

SIZE = 2048
FINITE, STRICT = Options(True, True), Options(False, True)


@cache
def _matrix(pattern):
    torch.manual_seed(0)
    if pattern == "blocks":
        return random_tiles((SIZE, SIZE), 64, 0.1).to_sparse_csr()
    if pattern == "2:4":
        return torch.randn(SIZE, SIZE).mul(torch.arange(SIZE) % 4 < 2).to_sparse_csr()
    return random_pruned(SIZE, SIZE, pattern)


@cache
def _packed(pattern, dtype, card, options=FINITE):
    crow, col, values = arrays(_matrix(pattern))
    source = Source(CsrArrays(crow.int(), col.int(), values.to(dtype)), SIZE, options, card)
    return source, plan.pack(source)


def _path(source, packed, batch):
    tensors = [packed[name].tensors[part] for name in packed for part in plan.parts()[name]]
    matrix = tensors, plan.plan_of(source, packed, packed), SIZE, SIZE
    x = source.arrays.values.new_empty(batch, SIZE)
    name, reason = torch.ops.spmm._prepared_explain(*matrix, x, None, "sum", True, *source.card)
    return "csr" if ";" in reason else name


@pytest.mark.parametrize(
    ("pattern", "dtype", "card", "batch", "path"),
    [
        (0.01, torch.float32, H100, 1, "csr"),
        (0.01, torch.float32, H100, 4096, "panel"),
        (0.5, torch.float32, H100, 4096, "split"),
        (0.5, torch.float32, A100, 4096, "dense"),
        (0.1, torch.float16, H100, 8, "tiles"),
        (0.1, torch.float16, T4, 8, "csr"),
        (0.1, torch.float16, H100, 4096, "dense"),
        ("2:4", torch.float16, H100, 8, "2:4"),
        ("2:4", torch.bfloat16, A100, 8, "2:4"),
        ("blocks", torch.float32, H100, 1024, "blocks"),
        (0.01, torch.float32, CPU, 16, "csr"),
        (0.5, torch.float32, CPU, 16, "dense"),
    ],
)
def test_each_path_has_its_ground(pattern, dtype, card, batch, path):
    assert _path(*_packed(pattern, dtype, card), batch) == path


@pytest.mark.parametrize(
    ("pattern", "dtype", "card", "options", "layouts"),
    [
        # Every block is live. Only the panel can serve a maximum.
        (0.5, torch.float32, H100, FINITE, {"panel", "dense"}),
        (0.5, torch.float16, H100, Options(True, False), {"panel", "tiles", "blocks"}),
        ("2:4", torch.float16, H100, FINITE, {"panel", "two_of_four", "dense"}),
        (0.1, torch.float16, H100, Options(True, True, 8), {"tiles", "dense"}),
        (0.1, torch.float16, H100, Options(True, True, 4096), {"panel", "dense"}),
        (0.1, torch.float16, H100, STRICT, {"panel"}),
        ("blocks", torch.float16, H100, STRICT, {"panel", "blocks"}),  # whole ones need no padding
        (0.01, torch.float32, CPU, FINITE, set()),
    ],
)
def test_only_what_pays_is_built(pattern, dtype, card, options, layouts):
    assert _packed(pattern, dtype, card, options)[1].keys() == {"csr", *layouts}
