"""`torch.sparse.mm` under `enable()`, beside the same call without it."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import torch_spmm
from torch_spmm import _timing
from torch_spmm._compare.peers import Entrant, on_each, product_bytes, rotated
from torch_spmm._compare.reference import Reference

from .. import registry as keys
from ..operands import csr_and_dense
from ..registry import OURS, Point, Workload, register

LAYOUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "csr": lambda a: a,
    "coo": lambda a: a.to_sparse_coo().coalesce(),
    "csc": lambda a: a.to_sparse_coo().coalesce().to_sparse_csc(),
}
_KEYS = (keys.MATRIX, keys.SIZE, keys.SPARSITY, keys.WIDTH, keys.DTYPE)


class Enabled(Entrant):
    """It is checked and timed under `enable()`, and the switching is not timed."""

    def run(self, timer: _timing.Timer) -> _timing.Spread:
        with torch_spmm.enable():
            return super().run(timer)


@register("enabled_mm", *_KEYS, keys.choice("format", "csr", list(LAYOUTS)))
def enabled_mm(point: Point, device: str) -> Workload:
    a, b = csr_and_dense(point, device)
    reference, sparse = Reference(a, b), LAYOUTS[point.format](a)
    calls = on_each(lambda a, b: partial(torch.sparse.mm, a, b), rotated(sparse, b))

    def check(result: Tensor) -> None:
        """A product that is left to PyTorch has its bits, and may be summed in half precision."""
        try:
            reference.check(result)
        except ArithmeticError:
            with torch_spmm.disable():
                if not torch.equal(result, torch.sparse.mm(sparse, b)):
                    raise

    eager = _timing.timer_for(device, eager=True)
    return Workload(
        2 * a._nnz() * point.width,
        product_bytes(a, b),
        Enabled(OURS, calls, check),
        [Entrant("torch", calls, reference.check_roughly)],
        timers={OURS: eager, "torch": eager},
    )
