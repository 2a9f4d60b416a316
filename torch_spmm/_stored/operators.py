"""The private operators that exported programs hold calls of.

`_prepared_product`, `_tile_linear`, `_spike_mm`, `_lif` and `_gemm_into` are current, and may only
gain arguments with defaults. This defines those that earlier releases exported.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

_library = torch.library.Library("spmm", "FRAGMENT")


def _prepared_mm(
    crow: Tensor, col: Tensor, values: Tensor, packed: object, plan: Sequence[int], *rest: object
) -> Tensor:
    """Format 1 passed ten slots of packed layouts beside the arrays, which alone are used here."""
    _, columns, _, longest_row, *_ = plan
    present = torch.ops.spmm._prepared_plan(values, ["csr"], {"csr.longest_row": longest_row})
    matrix = [crow, col, values], present, len(crow) - 1, columns
    result: Tensor = torch.ops.spmm._prepared_product.default(*matrix, *rest)
    return result


_library.define(
    "_prepared_mm(Tensor crow, Tensor col, Tensor values, Tensor[] packed, int[] plan, Tensor b, "
    "Tensor? input, float beta, float alpha, str reduce, str activation, bool linear, str? path) "
    "-> Tensor"
)
_library.impl("_prepared_mm", _prepared_mm, "CompositeImplicitAutograd")
