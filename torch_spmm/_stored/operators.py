"""The private operators that exported programs hold calls of.

`_prepared_product`, `_prepared_general`, `_prepared_general_into`, `_transposed_values`,
`_tile_linear`, `_spike_product`, `_spike_sparse_product`, `_neurons`, `_gemm_into`, `_csr_product`,
`_edges_as_csr`, `_entry_rows`, `_entry_weights` and `_scaled_by_degree` are current, and may only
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
    present = torch.ops.spmm._prepared_plan(
        False, False, len(col), ["csr"], {"csr.longest_row": longest_row}
    )
    matrix = [crow, col, values], present, len(crow) - 1, columns
    result: Tensor = torch.ops.spmm._prepared_product.default(*matrix, *rest)
    return result


def _spike_mm(
    spikes: Tensor, weight: Tensor, bias: Tensor | None, terms: object, layout: int, *rest: object
) -> Tensor:
    """Format 1 passed a copy of the weights as bfloat16 terms."""
    result: Tensor = torch.ops.spmm._spike_product.default(spikes, weight, bias, *rest)
    return result


def _lif(
    x: Tensor,
    weight: Sequence[Tensor],
    beta: Tensor,
    threshold: Tensor,
    state: Sequence[Tensor],
    bias: Tensor | None,
    *rule: object,
) -> list[Tensor]:
    """Format 1 had an argument for each parameter of its neurons."""
    *numbers, reset, timing, inclusive, counts = rule
    tensors = {"beta": beta, "threshold": threshold} | ({} if bias is None else {"bias": bias})
    names = " ".join([*tensors, "alpha", "offset", "v_reset"])
    dynamics = names, [*tensors.values()], numbers, reset, timing, inclusive
    results: list[Tensor] = torch.ops.spmm._neurons.default(
        x, state, *dynamics, [], weight, 1, "counts" if counts else "spikes", 0
    )
    return results


_library.define(
    "_lif(Tensor x, Tensor[] weight, Tensor beta, Tensor threshold, Tensor[] state, Tensor? bias, "
    "float alpha, float offset, float v_reset, str reset, str timing, bool inclusive, bool counts) "
    "-> Tensor[]"
)
_library.impl("_lif", _lif, "CompositeImplicitAutograd")
_library.define(
    "_spike_mm(Tensor spikes, Tensor weight, Tensor? bias, Tensor? terms, int layout, "
    "str activation, str? path) -> Tensor"
)
_library.impl("_spike_mm", _spike_mm, "CompositeImplicitAutograd")
_library.define(
    "_prepared_mm(Tensor crow, Tensor col, Tensor values, Tensor[] packed, int[] plan, Tensor b, "
    "Tensor? input, float beta, float alpha, str reduce, str activation, bool linear, str? path) "
    "-> Tensor"
)
_library.impl("_prepared_mm", _prepared_mm, "CompositeImplicitAutograd")
