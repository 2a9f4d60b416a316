"""Chooses the one layout that stores a matrix, by the cost models in csrc/kernels/prepared."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .._csr_arrays import columns_rise
from .layouts import LAYOUTS
from .source import Options, Source

# For each layout, in the operator's order, the names of its tensors.
PARTS: dict[str, list[str]] = dict(torch.ops.spmm._layout_parts())
# A storage, alone or with a plan beside it. Of two that cost the same, the earlier is taken.
HOLDINGS = [
    (name,) if "values" in parts else ("csr", name)
    for name, parts in PARTS.items()
    if name != "row_plan"
]
# The plan of rows only advises the CSR kernels. A prepared matrix gets it if it has room.
ADVICE, _MOST_WITH_ADVICE = frozenset(PARTS["row_plan"]), 1.45

# Half the memory is worth 18% of the time; or 5%, where the batch is known.
_MEMORY_POWER, _HINTED_MEMORY_POWER = 0.28, 0.07
# This share of the dense size is added to each, as little is left to save on a matrix that small.
_NEGLIGIBLE_SHARE = 1 / 32

Numbers = Mapping[str, Mapping[str, int]]  # by layout


class Form(NamedTuple):
    """All that is known of a stored matrix but its tensors. csrc/ops/prepared/plan.h has `plan`."""

    shape: tuple[int, int]
    options: Options
    layouts: tuple[str, ...]
    parts: tuple[str, ...]
    nnz: int
    plan: tuple[int, ...]


def parts_of(layouts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(part for name in layouts for part in PARTS[name])


def form_of(
    shape: tuple[int, int], options: Options, nnz: int, numbers: Numbers, *, is_ordered: bool = True
) -> Form:
    named = {f"{name}.{key}": n for name, own in numbers.items() for key, n in own.items()}
    may_expand, layouts = options.may_pad and options.allow_dense, tuple(numbers)
    may_repair = options.allow_dense and not options.is_weight and is_ordered
    plan = torch.ops.spmm._prepared_plan(may_expand, may_repair, nnz, layouts, named)
    return Form(shape, options, layouts, parts_of(layouts), nnz, tuple(plan))


def cost(
    form: Form,
    dtype: torch.dtype,
    card: tuple[object, int],
    width: int | None,
    *,
    of_call: bool = True,
) -> tuple[float, int]:
    """The expected microseconds, at that width or on the whole; and the bytes.

    On the CPU they are a layer's whole call on PyTorch's present threads, where the dense layout
    stands for `nn.Linear`; or without `of_call`, the kernels' on one core.
    """
    threads = torch.get_num_threads() if of_call else None
    matrix = form.plan, *form.shape, dtype, form.options.is_weight
    result: tuple[float, int] = torch.ops.spmm._prepared_cost(*matrix, width, *card, threads)
    return result


def choose(source: Source) -> tuple[str, ...]:
    """Waits for the device. No storage may be larger than the dense matrix, unless all are; nor,
    with up to a tenth kept, much larger than the CSR arrays.
    """
    if source.device.type == "meta" or source.rows * source.columns == 0:
        return ("csr",)
    surveys = {
        name: LAYOUTS[name].survey(source) if source.nnz > 0 or name in ("csr", "dense") else None
        for name in LAYOUTS
    }
    costs, width = {}, source.options.width
    for layouts in HOLDINGS:
        numbers = {name: found for name in layouts if (found := surveys[name]) is not None}
        if len(numbers) == len(layouts):
            form = form_of(source.shape, source.options, source.nnz, numbers)
            costs[layouts] = cost(form, source.dtype, source.card, width, of_call=False)
    costs = {name: each for name, each in costs.items() if math.isfinite(each[0])}
    elements = source.rows * source.columns
    dense_bytes = elements * source.dtype.itemsize
    most = 1.02 * dense_bytes if source.options.is_weight else math.inf
    if 10 * source.nnz <= 1.01 * elements:
        most = min(most, 1.1 * costs["csr",][1])
    most = max(most, min(size for _, size in costs.values()))
    power = _MEMORY_POWER if width is None else _HINTED_MEMORY_POWER
    scores = {
        name: time * (size + _NEGLIGIBLE_SHARE * dense_bytes) ** power
        for name, (time, size) in costs.items()
        if size <= most
    }
    best = min(scores, key=scores.__getitem__)
    if best != ("csr",) or source.options.is_weight or (advice := surveys["row_plan"]) is None:
        return best
    size = costs[best][1]
    return (
        (*best, "row_plan") if size + 4 * sum(advice.values()) <= _MOST_WITH_ADVICE * size else best
    )


def without_advice(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {part: each for part, each in tensors.items() if part not in ADVICE}


def describe(
    layouts: tuple[str, ...],
    tensors: Mapping[str, Tensor],
    shape: tuple[int, int],
    options: Options,
    nnz: int,
) -> Form:
    numbers = {name: LAYOUTS[name].numbers(tensors) for name in layouts}
    # The CSR kernels expand nothing under a hundredth full, and repair rows that are out of order.
    may_matter = options.allow_dense and not options.is_weight and 100 * nnz >= math.prod(shape) > 0
    is_known = may_matter and not tensors["values"].is_meta
    is_ordered = is_known and columns_rise(tensors["crow"], tensors["col"])
    return form_of(shape, options, nnz, numbers, is_ordered=is_ordered)


def pack(source: Source, layouts: tuple[str, ...] | None = None) -> tuple[Form, dict[str, Tensor]]:
    layouts = layouts or choose(source)
    tensors = {k: v for name in layouts for k, v in LAYOUTS[name].pack(source).items()}
    return describe(layouts, tensors, source.shape, source.options, source.nnz), tensors
