"""Sparse A times itself or its transpose, beside torch.sparse.mm on a GPU and SciPy on the CPU."""

import operator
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


def check_product(c: Tensor, a: Tensor, b: Tensor) -> None:
    """Raises unless c is canonical, and acts on random vectors as b and then a do, in float64."""
    torch.sparse_csr_tensor(
        c.crow_indices(), c.col_indices(), c.values(), c.shape, check_invariants=True
    )
    x = torch.randn(b.shape[1], 4, dtype=torch.float64, device=a.device)
    left, right = a.double(), b.double()
    error = (c.double() @ x - left @ (right @ x)).abs()
    scale = left.abs() @ (right.abs() @ x.abs())
    rounding = torch.finfo(a.dtype)
    # In float64 a long sum's roundings add up, here as in the product.
    summing = 2**-52 * float(a.crow_indices().diff().max()) ** 0.5
    if not (error <= (8 * rounding.eps + summing) * (scale + rounding.tiny * a.shape[1])).all():
        raise ArithmeticError(f"spgemm is wrong by up to {(error / scale).nan_to_num().max():.2g}")


def _for_scipy(a: Tensor) -> scipy.sparse.csr_array:
    values = a.values() if a.element_size() > 2 else a.values().float()
    arrays = (values.numpy(), a.col_indices().numpy(), a.crow_indices().numpy())
    return scipy.sparse.csr_array(arrays, shape=a.shape)


def peer_call(a: Tensor, b: Tensor) -> Callable[[], Tensor]:
    if a.is_cuda:
        return partial(torch.sparse.mm, a, b)
    return partial(operator.matmul, _for_scipy(a), _for_scipy(b))


def _extras(a: Tensor, b: Tensor, timer: _timing.Timer) -> Figures:
    """The mask is `a` if `b` is, and else the result."""
    product = partial(torch.ops.spmm.spgemm, a, b)
    c = product()
    calls = {
        "values_microseconds": partial(torch.ops.spmm.spgemm_values, a, b, c),
        "masked_microseconds": partial(product, mask=a if b is a else c),
    }
    figures: Figures = {name: round(median(timer([call])), 1) for name, call in calls.items()}
    if a.is_cuda:
        most, limit = peak(product), 1.25 * csr_bytes(c) + 2 * csr_bytes(a) + ALLOWANCE
        figures["peak_over_result"] = round(most / csr_bytes(c), 3)
        figures["peak_over_limit"] = round(most / limit, 3)
    return figures


@register("spgemm", keys.MATRIX, keys.SIZE, keys.SPARSITY, keys.DTYPE, keys.EXTRAS,
          keys.flag("transposed"), keys.count("rounds", 9, labelled=False))  # fmt: skip
def spgemm(point: Point, device: str) -> Workload | None:
    a, _ = csr_and_dense(point, device)
    b = a.t().to_sparse_csr() if point.transposed else a
    if a.shape[1] != b.shape[0]:
        return None
    call = partial(torch.ops.spmm.spgemm, a, b)
    ours = Entrant(OURS, lambda: [call], lambda c: check_product(c, a, b), "spgemm")
    # The peers' results are unsorted or not tensors, and are taken on trust.
    peer = Entrant("torch" if a.is_cuda else "scipy", lambda: [peer_call(a, b)], lambda _: None)
    c, products = call(), int(b.crow_indices().diff()[a.col_indices()].sum())
    counts: Figures = {"products": products, "entries": c._nnz()}
    timer = partial(_timing.call_samples, cuda=a.is_cuda, rounds=point.rounds)
    return Workload(
        2 * products,
        csr_bytes(a) + csr_bytes(c),
        ours,
        [peer],
        timers={OURS: timer, peer.name: timer},
        figures=lambda: counts | (_extras(a, b, timer) if point.extras else {}),
    )
