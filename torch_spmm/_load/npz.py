"""SciPy's .npz. Its loader trusts the arrays' sizes, and its conversions their contents."""

import io
import math
import tokenize
from zipfile import ZipFile

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from .assemble import Array, check_room, compress, to_tensor
from .fault import Fault

_INDICES = ("indices", "indptr", "row", "col", "coords", "offsets", "shape")
_MOST_DEFLATED = 1032


def _array_shapes(file: io.BufferedReader) -> dict[str, tuple[int, ...]]:
    """From the arrays' headers, which are checked against what the archive holds."""
    shapes, total, size = {}, 0, file.seek(0, io.SEEK_END)
    with ZipFile(file) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as stored:
                is_first_version = np.lib.format.read_magic(stored) == (1, 0)
                readers = np.lib.format.read_array_header_2_0, np.lib.format.read_array_header_1_0
                shapes[name], _, dtype = readers[is_first_version](stored)
                held = min(member.file_size - stored.tell(), size * _MOST_DEFLATED)
            if dtype.hasobject:
                raise Fault(f"its array {name!r} is pickled, and loading never unpickles")
            if name == "data" and dtype.kind == "c":
                raise Fault("its values are complex, and only real matrices are supported")
            if dtype.kind not in (
                "biuf" if name == "data" else "iu" if name in _INDICES else dtype.kind
            ):
                raise Fault(f"its array {name!r} cannot be of {dtype}")
            if (promised := math.prod(shapes[name]) * dtype.itemsize) != held:
                raise Fault(f"its array {name!r} promises {promised} bytes, but has {held}")
            total += promised
    if total > torch.ops.spmm._host_memory():
        raise Fault(f"its arrays need {total / 2**30:.3g} GiB, more memory than there is")
    check_room((0, 0), math.prod(shapes.get("data", ())))  # before the arrays are unpacked
    file.seek(0)
    return shapes


def _check_compressed(matrix: scipy.sparse.csr_array, stored: int) -> None:
    """SciPy drops any entries after the last pointer."""
    width = matrix.shape[0 if matrix.format == "csc" else 1]
    width //= matrix.blocksize[1] if matrix.format == "bsr" else 1
    if len(matrix.indices) != stored:
        raise Fault(f"it has {stored} indices, but its last pointer is {matrix.indptr[-1]}")
    crow, col = (torch.from_numpy(each) for each in (matrix.indptr, matrix.indices))
    try:
        torch.ops.spmm._csr_validate(crow, col, width, "")
    except RuntimeError as error:
        raise Fault(f"its indices are invalid: {str(error).rpartition(': ')[2]}") from None


def _as_float64(values: Array) -> Array:
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        cast = values.astype(np.float64, copy=False)
    is_wider = values.itemsize > cast.itemsize
    if is_wider and ((np.isinf(cast) != np.isinf(values)) | ((cast == 0) != (values == 0))).any():
        raise Fault("one of its values is too large or too small for any dtype")
    return cast


def read(file: io.BufferedReader, dtype: torch.dtype) -> Tensor:
    try:
        shapes = _array_shapes(file)
        matrix = scipy.sparse.load_npz(file)
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, OSError, RuntimeError,
            SyntaxError, ZeroDivisionError, tokenize.TokenError) as error:  # fmt: skip
        raise Fault(f"it is not as scipy.sparse.save_npz writes: {error}") from None
    if matrix.ndim != 2:
        raise Fault(f"expected a matrix, but its shape is {matrix.shape}")
    check_room(matrix.shape, matrix.data.size)
    if hasattr(matrix, "indptr"):
        _check_compressed(matrix, shapes["indices"][0])
    if matrix.format == "dia":
        matrix.offsets = matrix.offsets.clip(-matrix.shape[0], matrix.shape[1])
    if matrix.data.dtype not in (np.float32, np.float64, np.bool_):
        matrix.data = _as_float64(matrix.data)
    if matrix.format != "coo":  # whose conversion would add up the repeats in their own type
        matrix = scipy.sparse.csr_array(matrix)
    if matrix.format == "coo" or not matrix.has_canonical_format:
        listed = matrix.tocoo(copy=False)
        # True, stored twice, is still true.
        values = listed.data if listed.dtype == bool else _as_float64(listed.data)
        matrix = compress(listed.shape, listed.row, listed.col, values)
    return to_tensor(matrix, dtype)
