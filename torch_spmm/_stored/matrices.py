"""How a sparse matrix is stored: `format`, `shape`, and the tensors of its layouts.

The names of those tell the layouts. Format 1 had only the CSR arrays. Whatever was stored is packed
anew for the device that it is loaded on.
"""

import copyreg
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .._prepared import plan
from .._prepared.layouts import LAYOUTS
from .._prepared.source import Options, Source
from .._prepared.storage import Storage
from .._prepared.weight import PackedWeight, Pose
from .._tensors import DTYPES, describe, setting_up
from .state_dicts import FORMAT, State, fetch, numbers, require, require_format

HEADER = ("format", "shape")
_PARTS = {part for parts in plan.PARTS.values() for part in parts} - plan.ADVICE
KEYS = (*HEADER, *sorted(_PARTS))  # all that a matrix may have


def stored(storage: Storage) -> dict[str, Tensor]:
    """The storage's own tensors, so that a write into them is seen."""
    header = numbers(FORMAT, storage.values), numbers(storage.form.shape, storage.values)
    return dict(zip(HEADER, header, strict=True)) | plan.without_advice(storage.own())


def is_stored(state: Mapping[str, object], prefix: str) -> bool:
    return any(prefix + key in state for key in KEYS)


def without_matrix(state: State, prefix: str) -> State:
    own = {prefix + key for key in KEYS}
    return {key: value for key, value in state.items() if key not in own}


def _layouts(state: Mapping[str, object], prefix: str) -> tuple[str, ...]:
    """The holding whose names differ least from those that are there."""
    present = {part for part in _PARTS if prefix + part in state}
    return min(plan.HOLDINGS, key=lambda each: len(present ^ set(plan.parts_of(each))))


def checked(
    state: Mapping[str, object], prefix: str, shape: tuple[int, int], *, is_weight: bool = False
) -> Storage:
    """What is stored under `prefix`, if it is a valid matrix of that shape. It is not a copy."""
    require_format(prefix + "format", fetch(state, prefix + "format").tolist())
    sizes = fetch(state, prefix + "shape").tolist()
    require(sizes == list(shape), prefix + "shape", f"the layer's, {list(shape)}", sizes)
    layouts = _layouts(state, prefix)
    layouts = layouts if is_weight or layouts[0] == "csr" else ("csr",)
    values = fetch(state, prefix + "values").detach()
    require(values.dtype in DTYPES, prefix + "values", "floating-point numbers", describe(values))
    tensors = {
        part: fetch(state, prefix + part).detach().to(values.device).contiguous()
        for part in plan.parts_of(layouts)
    }
    if layouts[0] == "csr":
        _check_sizes(tensors, prefix, shape[0])
    storage = Storage(
        plan.describe(layouts, tensors, shape, Options(False, False), values.numel()), tensors
    )
    try:
        storage.rows(0, 0)  # the operator checks the sizes
        is_sound = all(LAYOUTS[name].is_sound(tensors, shape) for name in layouts)
    except RuntimeError as error:
        raise RuntimeError(f"torch_spmm: the checkpoint's '{prefix}*': {error}") from None
    require(is_sound, prefix + "*", f"a matrix in the layout {layouts[-1]}", "damaged indices")
    return storage


def checked_weight(state: State, prefix: str, shape: tuple[int, int]) -> Storage:
    """The matrix of a `SparseLinear`, whose values are its `weight`. In format 1 they were not."""
    key, inner = prefix + "weight", prefix + "matrix."
    if key in state:
        require(inner + "values" not in state, key, "its only weight", f"'{inner}values' too")
        values = state[key]
        is_wrapped = getattr(values, "shape", None) == (1, *shape)  # see `_save_to_state_dict`
        state = state | {inner + "values": values[0] if is_wrapped else values}
    return checked(state, inner, shape, is_weight=True)


def _check_sizes(arrays: Mapping[str, Tensor], prefix: str, rows: int) -> None:
    crow, col, values = arrays["crow"], arrays["col"], arrays["values"]
    require(crow.shape == (rows + 1,), prefix + "crow", f"{rows + 1} row pointers", describe(crow))
    require(col.dim() == 1, prefix + "col", "a list of columns", describe(col))
    expected = f"{len(col)} floating-point numbers"
    require(values.shape == col.shape, prefix + "values", expected, describe(values))


def refresh(storage: Storage) -> None:
    """Checks the storage, whose tensors users can write, and packs it again without any zeros
    that a layer's weight has gained.
    """
    if storage.values.is_meta:
        return
    shape, options, layouts, *_ = storage.form
    state = stored(storage)
    own = {key: state[key] for key in (*HEADER, *plan.PARTS[layouts[0]])}
    sound = checked(own, "", shape, is_weight=True)
    nonzeros = Source(sound.rows, shape, storage.values, options)
    storage.refill(nonzeros if options.is_weight else sound.source(storage.values, options))


def adopted(matrix: Storage, options: Options) -> Storage:
    """A checked matrix with those options: in its own tensors, which another process may share,
    if their layout is the one for their device.
    """
    source = matrix.source(matrix.values, options)
    if matrix.values.is_inference():
        return Storage.of(source)
    with setting_up():
        layouts, tensors = plan.choose(source), matrix.tensors
        if layouts == (*matrix.form.layouts, "row_plan"):
            tensors = tensors | LAYOUTS["row_plan"].pack(source)
        elif layouts != matrix.form.layouts:
            return Storage(*plan.pack(source, layouts))
    return Storage(plan.describe(layouts, tensors, source.shape, options, source.nnz), tensors)


# Pickles name these two.
def unpickled(state: Mapping[str, Tensor], options: Mapping[str, Any]) -> Storage:
    (rows, columns), values = fetch(state, "shape").tolist(), state["values"]
    if not values.is_meta:
        return adopted(checked(state, "", (rows, columns), is_weight=True), Options(**options))
    layouts = _layouts(state, "")
    tensors = {part: state[part] for part in plan.parts_of(layouts)}
    form = plan.describe(layouts, tensors, (rows, columns), Options(**options), values.numel())
    return Storage(form, tensors)


def unpickled_weight(storage: Storage, requires_grad: bool, pose: Pose = "matrix") -> PackedWeight:
    return PackedWeight.parameter(storage, requires_grad, pose)


def _pickled_weight(weight: PackedWeight) -> Any:  # noqa: ANN401
    if weight._is_whole or (weight._pose and isinstance(weight, torch.nn.Parameter)):
        return unpickled_weight, (weight._storage, weight.requires_grad, weight._pose)
    return weight.detach().clone().__reduce_ex__(2)


copyreg.pickle(Storage, lambda each: (unpickled, (stored(each), each.form.options._asdict())))
copyreg.pickle(PackedWeight, _pickled_weight)
torch.serialization.add_safe_globals([unpickled, unpickled_weight])
