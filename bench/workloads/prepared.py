"""The product of a prepared matrix, and the preparation itself."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch

import torch_spmm
from torch_spmm import _timing
from torch_spmm._compare.peers import Entrant, on_each
from torch_spmm._compare.reference import Reference

from .. import memory
from .. import registry as keys
from ..operands import pruned
from ..precision import PRECISIONS
from ..records import Figures
from ..registry import OURS, Point, Workload, register
from . import csr


@register("prepared", *csr.KEYS, keys.EXTRAS)
def prepared(point: Point, device: str) -> Workload:
    operands = csr.rotated_operands(point, device)
    (a, b), stateless = operands[0], csr.stateless(point, operands)
    prepare = partial(torch_spmm.prepare, n=point.width)
    calls = on_each(lambda a, b: partial(prepare(a), b), operands)
    ours = Entrant(OURS, calls, stateless.ours.check, torch_spmm.explain(prepare(a), b).kernel)

    def extras() -> Figures:
        time = _timing.wall_time([partial(torch_spmm.prepare, a)], cuda=b.is_cuda, rounds=3)
        held = memory.held(partial(prepare, a), b, a)
        return {**stateless.figures(), "prepare_microseconds": round(time, 1), **held}

    return replace(stateless, ours=ours, figures=extras if point.extras else stateless.figures)


@register("prepare", keys.SIZE, keys.SPARSITY, keys.DTYPE, keys.flag("assume_finite"))
def preparation(point: Point, device: str) -> Workload:
    dtype = PRECISIONS[point.dtype]
    a = pruned(point.size, point.sparsity, "random", device).to(dtype).to_sparse_csr()
    b = torch.randn(point.size, 8, device=device).to(dtype)
    reference = Reference(a, b)
    call: partial[Any] = partial(torch_spmm.prepare, a, assume_finite=point.assume_finite)
    ours = Entrant(OURS, lambda: [call], lambda matrix: reference.check_roughly(matrix @ b))
    timer = partial(_timing.wall_samples, cuda=b.is_cuda, rounds=3)
    return Workload(0, memory.csr_bytes(a), ours, timers={OURS: timer})
