"""CSR times dense, beside torch.sparse.mm, cuSPARSE and a dense product."""

from functools import partial

import torch

import torch_spmm
from torch_spmm._compare.peers import (
    PEERS,
    Entrant,
    Operands,
    on_each,
    peers_of,
    product_bytes,
    rotated,
)
from torch_spmm._compare.reference import Reference

from .. import registry as keys
from ..operands import csr_and_dense
from ..registry import OURS, Point, Workload, register

MOST_DENSE = 1 << 25  # elements of the largest matrix that also races as a dense one
KEYS = (keys.MATRIX, keys.SIZE, keys.SPARSITY, keys.WIDTH, keys.DTYPE, keys.KERNELS, keys.EAGER,
        keys.flag("column_major"), keys.peers(*PEERS))  # fmt: skip


def rotated_operands(point: Point, device: str) -> Operands:
    a, b = csr_and_dense(point, device)
    return rotated(a, b.t().contiguous().t() if point.column_major else b)


def stateless(point: Point, operands: Operands) -> Workload:
    a, b = operands[0]
    reference = Reference(a, b)

    def entrant(name: str, variant: str = "", **options: str) -> Entrant:
        calls = on_each(lambda a, b: partial(torch.ops.spmm.csr_mm, a, b, **options), operands)
        return Entrant(name, calls, reference.check, variant)

    return Workload(
        2 * a._nnz() * point.width,
        product_bytes(a, b),
        entrant(OURS, torch_spmm.explain(a, b).kernel),
        list(peers_of(operands, reference.check_roughly, MOST_DENSE)),
        [entrant(name, kernel=name) for name in point.kernels],
        figures=lambda: {"rows": a.shape[0], "columns": a.shape[1], "entries": a._nnz()},
    )


@register("csr_mm", *KEYS)
def csr_mm(point: Point, device: str) -> Workload:
    return stateless(point, rotated_operands(point, device))
