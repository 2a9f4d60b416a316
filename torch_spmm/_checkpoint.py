"""What a prepared matrix stores, and the checks that come before any of it is loaded."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ._layouts import CsrArrays
from ._packing import DTYPES

FORMAT = 1
KEYS = ("format", "shape", "crow", "col", "values")


def fetch(state: Mapping[str, object], key: str) -> Tensor:
    value = state.get(key)
    if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_meta:
        found = "nothing" if key not in state else type(value).__name__
        raise RuntimeError(
            f"torch_spmm: expected the checkpoint's '{key}' to be a dense tensor with data, "
            f"but got {found}"
        )
    return value


def require(condition: bool, key: str, expected: str, found: object) -> None:
    if not condition:
        raise RuntimeError(
            f"torch_spmm: expected the checkpoint's '{key}' to be {expected}, but got {found}"
        )


def describe(tensor: Tensor) -> str:
    return f"{tensor.dtype} of shape {tuple(tensor.shape)}"


def checked_arrays(state: Mapping[str, object], prefix: str, shape: tuple[int, int]) -> CsrArrays:
    """The arrays stored under `prefix`, if they are a valid matrix of that shape."""
    number: object = fetch(state, prefix + "format").tolist()
    require(number == FORMAT, prefix + "format", f"{FORMAT}, which this release reads", number)
    stored_shape, crow, col, values = (fetch(state, prefix + key) for key in KEYS[1:])
    sizes = stored_shape.tolist()
    require(sizes == list(shape), prefix + "shape", f"the layer's, {list(shape)}", sizes)
    require(
        crow.shape == (shape[0] + 1,),
        prefix + "crow",
        f"{shape[0] + 1} row pointers",
        describe(crow),
    )
    require(col.dim() == 1, prefix + "col", "a list of columns", describe(col))
    is_right = values.shape == col.shape and values.dtype in DTYPES
    require(is_right, prefix + "values", f"{len(col)} floating-point numbers", describe(values))
    crow, col = crow.to(values.device), col.to(values.device)
    torch.ops.spmm._csr_validate(crow, col, shape[1], f"torch_spmm: the checkpoint's '{prefix}*'")
    return CsrArrays(crow, col, values)
