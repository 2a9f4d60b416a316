"""cuSPARSE at its best, called directly: int32 indices, preprocessed, its buffers reused."""

from collections.abc import Iterator
from ctypes import byref, c_double, c_float, c_int64, c_size_t, c_void_p
from functools import partial

import torch
from torch import Tensor

from . import native
from .native import DATA_TYPES

# From cusparse.h.
_ALGORITHMS = {
    "SpMM_ALG1": 4,
    "SpMM_ALG2": 6,
    "SpMM_ALG3": 12,
    "SpMV_ALG1": 2,
    "SpMV_ALG2": 3,
}
_INT32, _BASE_ZERO, _NO_TRANSPOSE, _COLUMN_MAJOR, _ROW_MAJOR = 2, 0, 0, 1, 2


_call = partial(native.call, "cusparse")


def _use_current_stream() -> None:
    _call("SetStream", native.handle("cusparse"), native.current_stream())


def variants(b: Tensor) -> Iterator[tuple[str, bool]]:
    """Each algorithm, and whether its result is column-major, which is tried only if b is too."""
    for algorithm in _ALGORITHMS:
        if algorithm.startswith("SpMM") or b.shape[1] == 1:
            yield algorithm, False
        if algorithm.startswith("SpMM") and (b.shape[1] == 1 or not b.is_contiguous()):
            yield algorithm, True


class Product:
    """One product, set up once. Calling it multiplies on the current stream."""

    def __init__(self, a: Tensor, b: Tensor, algorithm: str, column_major_result: bool) -> None:
        self._descriptors: list[tuple[str, c_void_p]] = []
        self._operands = a, b
        self._function = algorithm[:4]
        shape = a.shape[0], b.shape[1]
        self._out = b.new_zeros(shape[::-1]).t() if column_major_result else b.new_zeros(shape)

        arrays = (c_void_p(each.data_ptr()) for each in (a.crow_indices(), a.col_indices()))
        sizes = map(c_int64, (*a.shape, a._nnz()))
        values = c_void_p(a.values().data_ptr())
        sparse = self._create(
            "Csr",
            "SpMat",
            *sizes,
            *arrays,
            values,
            _INT32,
            _INT32,
            _BASE_ZERO,
            DATA_TYPES[b.dtype],
        )
        is_double = b.dtype == torch.float64
        scalar = c_double if is_double else c_float
        column_major_b = column_major_result if shape[1] == 1 else not b.is_contiguous()
        self._arguments = (
            native.handle("cusparse"),
            *[_NO_TRANSPOSE] * (2 if self._function == "SpMM" else 1),
            byref(scalar(1)),
            sparse,
            self._dense(b, column_major_b),
            byref(scalar(0)),
            self._dense(self._out, column_major_result),
            DATA_TYPES[torch.float64 if is_double else torch.float32],
            _ALGORITHMS[algorithm],
        )
        size = c_size_t()
        _use_current_stream()
        _call(f"{self._function}_bufferSize", *self._arguments, byref(size))
        self._buffer = torch.empty(max(size.value, 1), dtype=torch.uint8, device=b.device)
        _call(f"{self._function}_preprocess", *self._arguments, c_void_p(self._buffer.data_ptr()))

    def _create(self, kind: str, family: str, *arguments: object) -> c_void_p:
        descriptor = c_void_p()
        _call(f"Create{kind}", byref(descriptor), *arguments)
        self._descriptors.append((family, descriptor))
        return descriptor

    def _dense(self, matrix: Tensor, column_major: bool) -> c_void_p:
        rows, columns = map(c_int64, matrix.shape)
        data = c_void_p(matrix.data_ptr()), DATA_TYPES[matrix.dtype]
        if self._function == "SpMV":
            return self._create("DnVec", "DnVec", rows, *data)
        stride, order = (rows, _COLUMN_MAJOR) if column_major else (columns, _ROW_MAJOR)
        return self._create("DnMat", "DnMat", rows, columns, stride, *data, order)

    def __call__(self) -> Tensor:
        _use_current_stream()
        _call(self._function, *self._arguments, c_void_p(self._buffer.data_ptr()))
        return self._out

    def __del__(self) -> None:
        for family, descriptor in self._descriptors:
            _call(f"Destroy{family}", descriptor)
