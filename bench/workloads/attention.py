"""Scores and attention on a pattern. The yardstick for both is one `csr_mm` of the same width."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from torch_spmm._compare.peers import Entrant, Operands, on_each, product_bytes, rotated
from torch_spmm._compare.reference import Reference

from .. import registry as keys
from ..operands import csr_and_dense
from ..registry import OURS, Point, Workload, register

ops = torch.ops.spmm
_KEYS = (keys.MATRIX, keys.SIZE, keys.SPARSITY, keys.WIDTH, keys.DTYPE, keys.EAGER)


def _near(exact: Tensor, size: Tensor) -> Callable[[Tensor], None]:
    """A check within some roundings of `size`, the magnitude of each element's terms."""

    def check(result: Tensor) -> None:
        info = torch.finfo(result.dtype)
        bound = (info.eps + 64 * min(info.eps, 2**-23)) * (size + info.tiny)
        if wrong := int((~((result - exact).abs_() <= bound)).sum()):
            raise ArithmeticError(f"{wrong} of {result.numel()} elements differ from float64's")

    return check


def _product(operands: Operands) -> Entrant:
    calls = on_each(lambda a, b: partial(ops.csr_mm, a, b), operands)
    return Entrant("csr_mm", calls, Reference(*operands[0]).check)


def _random(like: Tensor, *shape: int) -> Tensor:
    return torch.randn(shape, device=like.device).to(like.dtype)


def _coordinates(a: Tensor) -> tuple[Tensor, Tensor]:
    return torch.repeat_interleave(a.crow_indices().diff().long()), a.col_indices().long()


@register("sddmm", *_KEYS, keys.peers("torch", "csr_mm"))
def sddmm(point: Point, device: str) -> Workload:
    operands = rotated(*csr_and_dense(point, device))
    a, key = operands[0]
    query, (row, col) = _random(key, a.shape[0], point.width), _coordinates(a)
    terms = query.double()[row].mul_(key.double()[col])
    near = _near(terms.sum(1), terms.abs_().sum(1))

    def entrant(name: str, scores: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Entrant:
        calls = on_each(lambda a, key: partial(scores, a, query.clone(), key), operands)
        return Entrant(name, calls, lambda result: near(result.values()))

    peer = entrant("torch", lambda a, x, y: torch.sparse.sampled_addmm(a, x, y.t(), beta=0))
    flops = 2 * a._nnz() * point.width
    return Workload(
        flops, product_bytes(a, key), entrant(OURS, ops.sddmm), [peer, _product(operands)]
    )


def _terms(
    row: Tensor, col: Tensor, value: Tensor, score: str, scoring: dict[str, Tensor]
) -> Tensor:
    """Each entry's part of the attention, by PyTorch's operators in the dtype of `value`."""
    query, key = (scoring[name].to(value.dtype) for name in ("query", "key"))
    left, right = query.index_select(0, row), key.index_select(0, col)
    if score == "dot":
        scores = left.mul_(right).sum(-1) * value.shape[-1] ** -0.5
    else:
        scores = leaky_relu(left.add_(right), 0.2, inplace=True)
        scores = scores if score == "additive" else scores.mul_(scoring["weight"]).sum(-1)
    weights = scores.exp()  # these scores are too small to overflow
    totals = _per_row(weights, row, len(query)).index_select(0, row)
    return value.index_select(0, col).mul_((weights / totals)[..., None])


def _per_row(x: Tensor, row: Tensor, rows: int) -> Tensor:
    return x.new_zeros(rows, *x.shape[1:]).index_add_(0, row, x)


@register(
    "attention",
    *_KEYS,
    keys.count("heads", 8),
    keys.choice("score", "dot", ("dot", "additive", "gatv2")),
    keys.peers("csr_mm", on_request=["torch"]),
)
def attention(point: Point, device: str) -> Workload:
    """`width` counts the features of all heads. The keys and the values are different tensors."""
    operands = rotated(*csr_and_dense(point, device))
    a, b = operands[0]
    heads = point.heads, point.width // point.heads
    each = heads[:1] if point.score == "additive" else heads
    scoring = {"query": _random(b, a.shape[0], *each), "key": _random(b, a.shape[1], *each)}
    if point.score == "gatv2":
        scoring["weight"] = _random(b, *heads) * heads[1] ** -0.5

    def call(a: Tensor, b: Tensor) -> Callable[[], Tensor]:
        copies = {name: tensor.clone() for name, tensor in scoring.items()}
        return partial(ops.csr_attention, a, value=b.view(-1, *heads), score=point.score, **copies)

    (row, col), value, rows = _coordinates(a), b.view(-1, *heads), a.shape[0]
    terms = _terms(row, col, value.double(), point.score, scoring)
    check = _near(_per_row(terms, row, rows), _per_row(terms.abs_(), row, rows))

    def by_entries() -> Tensor:
        return _per_row(_terms(row, col, value, point.score, scoring), row, rows)

    return Workload(
        (2 if point.score == "additive" else 4) * a._nnz() * point.width,
        product_bytes(a, b) - a.values().nbytes + sum(x.nbytes for x in scoring.values()),
        Entrant(OURS, on_each(call, operands), check),
        # The second is the code that gave the exact result.
        [_product(operands), Entrant("torch", lambda: [by_entries], lambda _: None)],
    )
