"""The other ways to multiply a CSR matrix by a dense one, and a fair race against them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from .. import _timing
from . import cusparse

Call = Callable[[], Tensor]
MakeCall = Callable[[Tensor, Tensor], Call]
Operands = Sequence[tuple[Tensor, Tensor]]

PEERS = ("torch", "cusparse", "dense")
LABELS = {"torch": "torch.sparse.mm", "cusparse": "cuSPARSE", "dense": "dense"}


@dataclass(frozen=True)
class Entrant:
    """One way to compute a product. `check` raises ArithmeticError on a wrong result."""

    name: str
    make_calls: Callable[[], Sequence[Call]]
    check: Callable[[Tensor], None]
    variant: str = ""

    def run(self, timer: _timing.Timer) -> _timing.Spread:
        calls = self.make_calls()
        self.check(calls[0]())
        return _timing.Spread.of(timer(calls))

    def attempt(self, timer: _timing.Timer) -> _timing.Spread | str:
        """The entrant's time, or the first line of the error that kept it from having one."""
        try:
            return self.run(timer)
        except (RuntimeError, ArithmeticError) as error:
            return str(error).partition("\n")[0] or type(error).__name__


def on_each(make: MakeCall, operands: Operands) -> Callable[[], list[Call]]:
    return lambda: [make(*pair) for pair in operands]


def product_bytes(a: Tensor, b: Tensor) -> int:
    """The bytes of both operands and the result, each counted once, with int32 indices."""
    elements = a._nnz() + b.numel() + a.shape[0] * b.shape[1]
    return 4 * (a.shape[0] + 1 + a._nnz()) + b.element_size() * elements


def rotated(a: Tensor, b: Tensor) -> Operands:
    """Copies of the operands, as many as a timer should rotate through."""
    return [(a.clone(), b.clone()) for _ in range(_timing.copies_needed(product_bytes(a, b)))]


def _dense_product(a: Tensor, b: Tensor) -> Call:
    rows = torch.repeat_interleave(a.crow_indices().diff())
    dense = b.new_zeros(a.shape).index_put_((rows, a.col_indices()), a.values(), accumulate=True)
    return partial(torch.mm, dense, b)


def peers_of(
    operands: Operands, check: Callable[[Tensor], None], most_dense: int
) -> Iterator[Entrant]:
    """Every peer that can run. The dense one needs `a` to have at most `most_dense` elements."""
    a, b = operands[0]
    yield Entrant("torch", on_each(lambda a, b: partial(torch.sparse.mm, a, b), operands), check)
    is_narrow = a.col_indices().dtype == torch.int32
    for algorithm, by_columns in cusparse.variants(b) if b.is_cuda and is_narrow else ():
        make = partial(cusparse.Product, algorithm=algorithm, column_major_result=by_columns)
        variant = algorithm + (", column-major result" if by_columns else "")
        yield Entrant("cusparse", on_each(make, operands), check, variant)
    if a.shape.numel() <= most_dense:
        copies = _timing.copies_needed(a.shape.numel() * b.element_size())
        yield Entrant("dense", on_each(_dense_product, operands[:copies]), check)


def best_of(
    outcomes: Sequence[tuple[Entrant, _timing.Spread | str]],
) -> dict[str, tuple[str, _timing.Spread | str]]:
    """For each name, its fastest variant and that time; or, if none ran, the first's failure."""

    def slowness(outcome: tuple[Entrant, _timing.Spread | str]) -> float:
        return torch.inf if isinstance(outcome[1], str) else outcome[1].median

    best = {}
    for name in dict.fromkeys(entrant.name for entrant, _ in outcomes):
        entrant, time = min((each for each in outcomes if each[0].name == name), key=slowness)
        best[name] = entrant.variant, time
    return best
