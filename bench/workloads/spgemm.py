"""A times A for sparse A, beside torch.sparse.mm on a GPU and SciPy on the CPU."""

from collections.abc import Callable
from functools import partial
from statistics import median

import scipy.sparse
import torch
from torch import Tensor

from torch_spmm import _timing
from torch_spmm._compare.peers import Entrant

from .. import registry as keys
from ..memory import csr_bytes, peak
from ..operands import csr_and_dense
from ..records import Figures
from ..registry import OURS, Point, Workload, register

ALLOWANCE = 64 << 20  # bytes of scratch that any product may take, however small


def check_square(c: Tensor, a: Tensor) -> None:
    """Raises unless c is canonical, and acts on random vectors as a does twice, in float64."""
    torch.sparse_csr_tensor(
        c.crow_indices(), c.col_indices(), c.values(), c.shape, check_invariants=True
    )
    x = torch.randn(a.shape[1], 4, dtype=torch.float64, device=a.device)
    wide = a.double()
    error = (c.double() @ x - wide @ (wide @ x)).abs()
    scale = wide.abs() @ (wide.abs() @ x.abs())
    rounding = torch.finfo(a.dtype)
    if not (error <= 8 * rounding.eps * (scale + rounding.tiny * a.shape[1])).all():
        raise ArithmeticError(f"spgemm is wrong by up to {(error / scale).nan_to_num().max():.2g}")


def peer_call(a: Tensor) -> Callable[[], Tensor]:
    if a.is_cuda:
        return partial(torch.sparse.mm, a, a)
    values = a.values() if a.element_size() > 2 else a.values().float()
    arrays = (values.numpy(), a.col_indices().numpy(), a.crow_indices().numpy())
    matrix = scipy.sparse.csr_array(arrays, shape=a.shape)
    return lambda: matrix @ matrix


def _extras(a: Tensor, timer: _timing.Timer) -> Figures:
    square = partial(torch.ops.spmm.spgemm, a, a)
    c = square()
    calls = {
        "values_microseconds": partial(torch.ops.spmm.spgemm_values, a, a, c),
        "masked_microseconds": partial(square, mask=a),
    }
    figures: Figures = {name: round(median(timer([call])), 1) for name, call in calls.items()}
    if a.is_cuda:
        most, limit = peak(square), 1.25 * csr_bytes(c) + 2 * csr_bytes(a) + ALLOWANCE
        figures["peak_over_result"] = round(most / csr_bytes(c), 3)
        figures["peak_over_limit"] = round(most / limit, 3)
    return figures


@register("spgemm", keys.MATRIX, keys.SIZE, keys.SPARSITY, keys.DTYPE, keys.EXTRAS,
          keys.count("rounds", 9, labelled=False))  # fmt: skip
def spgemm(point: Point, device: str) -> Workload | None:
    a, _ = csr_and_dense(point, device)
    if a.shape[0] != a.shape[1]:
        return None
    call = partial(torch.ops.spmm.spgemm, a, a)
    ours = Entrant(OURS, lambda: [call], lambda c: check_square(c, a), "spgemm")
    # The peers' results are unsorted or not tensors, and are taken on trust.
    peer = Entrant("torch" if a.is_cuda else "scipy", lambda: [peer_call(a)], lambda _: None)
    c, products = call(), int(a.crow_indices().diff()[a.col_indices()].sum())
    counts: Figures = {"products": products, "entries": c._nnz()}
    timer = partial(_timing.call_samples, cuda=a.is_cuda, rounds=point.rounds)
    return Workload(
        2 * products,
        csr_bytes(a) + csr_bytes(c),
        ours,
        [peer],
        timers={OURS: timer, peer.name: timer},
        figures=lambda: counts | (_extras(a, timer) if point.extras else {}),
    )
