"""Packs a matrix into those layouts that the cost models find worth holding.

csrc/kernels/prepared/choice.h has the policy, and csrc/ops/prepared/plan.h writes the plan.
"""

from collections.abc import Iterable, Mapping
from functools import cache

import torch

from .layouts import LAYOUTS, STORAGE
from .source import Packing, Source


@cache
def parts() -> dict[str, list[str]]:
    """For each layout, in the operator's order, the names of the tensors that it reads."""
    return dict(torch.ops.spmm._layout_parts())


def plan_of(source: Source, names: Iterable[str], packed: Mapping[str, Packing]) -> list[int]:
    numbers = {
        f"{name}.{key}": number
        for name, packing in packed.items()
        for key, number in packing.numbers.items()
    }
    plan: list[int] = torch.ops.spmm._prepared_plan(source.arrays.values, list(names), numbers)
    return plan


def pack(source: Source) -> dict[str, Packing]:
    """The storage, and then the copies in other layouts. Waits for the device.

    A layout is first judged at its best. Packing may then show that it does not suit the matrix,
    or pays less, so that another becomes worth it.
    """
    packed = {STORAGE: LAYOUTS[STORAGE].pack(source)}
    has_entries = source.nnz > 0 and not source.arrays.values.is_meta
    candidates = [name for name in parts() if has_entries and LAYOUTS[name].is_allowed(source)]
    wanted = [STORAGE]
    while len(candidates) > 1:
        plan = plan_of(source, candidates, {k: v for k, v in packed.items() if v is not None})
        sizes = source.rows, source.columns, source.options.width
        wanted = torch.ops.spmm._worth_holding(plan, *sizes, *source.card)
        if (name := next((each for each in wanted if each not in packed), None)) is None:
            break
        packed[name] = LAYOUTS[name].pack(source)
        if packed[name] is None:
            candidates.remove(name)
    return {name: packing for name in wanted if (packing := packed[name]) is not None}
