"""What a layer's state dict holds, and the checks that come before any of it is loaded.

A sparse matrix has the tensors of MATRIX_KEYS. Any other layer has `format` beside its own tensors.
"""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from .._csr_arrays import CsrArrays
from .._tensors import DTYPES, describe

FORMAT = 1  # of state dicts and pickles alike
MATRIX_HEADER = ("format", "shape")
MATRIX_KEYS = (*MATRIX_HEADER, *CsrArrays._fields)


def numbers(value: int | tuple[int, int], like: Tensor) -> Tensor:
    """Numbers are stored as tensors, on the weights' device unless that is the meta device."""
    return torch.tensor(value, device="cpu" if like.is_meta else like.device)


def of_matrix(arrays: CsrArrays, shape: tuple[int, int]) -> dict[str, Tensor]:
    header = numbers(FORMAT, arrays.values), numbers(shape, arrays.values)
    return dict(zip(MATRIX_KEYS, (*header, *arrays), strict=True))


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


def require_format(key: str, number: object) -> None:
    require(number == FORMAT, key, f"{FORMAT}, which this release reads", number)


def checked_tensors(
    state: Mapping[str, object],
    prefix: str,
    own: Mapping[str, Tensor],
    *,
    alike: bool,
    others: Iterable[str],
) -> dict[str, Tensor]:
    """What is stored for each of a layer's `own` tensors, or nothing if the layer is not there.

    `alike` wants them all of one dtype and on one device. The format number may be absent.
    `others` are the names of whatever else the layer may store.
    """
    names = {key.removeprefix(prefix).split(".")[0] for key in state if key.startswith(prefix)}
    if not names:
        return {}
    if extra := sorted(names - {*own, *others, "format"}):
        raise RuntimeError(
            f"torch_spmm: expected only {sorted(own)} under the checkpoint's '{prefix}', "
            f"but got {extra}"
        )
    if "format" in names:
        require_format(prefix + "format", fetch(state, prefix + "format").tolist())
    stored = {name: fetch(state, prefix + name) for name in own}
    kinds = [f"{each.dtype} on {each.device}" for each in stored.values()]
    for (name, tensor), kind in zip(stored.items(), kinds, strict=True):
        is_right = tensor.shape == own[name].shape and tensor.dtype in DTYPES
        expected = f"floating-point numbers of shape {tuple(own[name].shape)}"
        require(is_right, prefix + name, expected, describe(tensor))
        require(not alike or kind == kinds[0], prefix + name, kinds[0], kind)
    return stored


def checked_arrays(state: Mapping[str, object], prefix: str, shape: tuple[int, int]) -> CsrArrays:
    """The arrays stored under `prefix`, if they are a valid matrix of that shape."""
    require_format(prefix + "format", fetch(state, prefix + "format").tolist())
    stored_shape, crow, col, values = (fetch(state, prefix + key) for key in MATRIX_KEYS[1:])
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
