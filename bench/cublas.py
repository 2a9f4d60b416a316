"""cuBLAS and cuBLASLt, called directly.

They count by columns, so the row-major a @ b is their b' a', on the same memory.
"""

import ctypes
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache, partial

import torch
from torch import Tensor

from torch_spmm._compare import native

WORKSPACE_BYTES = 32 << 20
MOST_ALGORITHMS = 8

# From cublas_api.h and cublasLt.h.
_COMPUTE_FLOAT32, _COMPUTE_TF32 = 68, 77
_TRANSPOSE_A, _TRANSPOSE_B, _MAX_WORKSPACE = 3, 4, 1

_lt = partial(native.call, "cublasLt")


class _Heuristic(ctypes.Structure):
    _fields_ = (("algorithm", c_uint64 * 8), ("workspace", c_size_t), ("rest", c_int * 6))


@cache
def _workspace() -> Tensor:
    return torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")


def _stored(matrix: Tensor) -> tuple[int, int, int, int]:
    """Whether cuBLAS must transpose it, and the rows, columns and stride that it sees."""
    transposed = not matrix.is_contiguous()
    columns, rows = matrix.t().shape if transposed else matrix.shape
    return int(transposed), rows, columns, rows


class Sgemm:
    """Plain float32 arithmetic."""

    def __init__(self, a: Tensor, b: Tensor) -> None:
        self._operands, self._out = (a, b), a.new_empty(a.shape[0], b.shape[1])
        _workspace()

    def __call__(self) -> Tensor:
        (a, b), out = self._operands, self._out
        blas = native.handle("cublas", "Create_v2")
        native.call("cublas", "SetStream_v2", blas, native.current_stream())
        space = native.address(_workspace()), c_size_t(WORKSPACE_BYTES)
        native.call("cublas", "SetWorkspace_v2", blas, *space)
        sizes = out.shape[1], out.shape[0], a.shape[1]
        left, right = ((native.address(each), _stored(each)[3]) for each in (b, a))
        result = byref(c_float(0)), native.address(out), out.shape[1]
        ways = _stored(b)[0], _stored(a)[0]
        native.call(
            "cublas", "Sgemm_v2", blas, *ways, *sizes, byref(c_float(1)), *left, *right, *result
        )
        return out


class NoSuchAlgorithm(RuntimeError):
    pass


class Lt:
    """cuBLASLt with the algorithm at place `rank` of its heuristic."""

    def __init__(self, a: Tensor, b: Tensor, *, tf32: bool, rank: int = 0) -> None:
        self._made: list[tuple[str, c_void_p]] = []
        self._operands, self._out = (a, b), a.new_empty(a.shape[0], b.shape[1])
        compute = _COMPUTE_TF32 if tf32 else _COMPUTE_FLOAT32
        self._product = self._create("MatmulDesc", compute, native.DATA_TYPES[torch.float32])
        for attribute, matrix in ((_TRANSPOSE_A, b), (_TRANSPOSE_B, a)):
            way = c_int(_stored(matrix)[0])
            _lt("MatmulDescSetAttribute", self._product, attribute, byref(way), c_size_t(4))
        self._layouts = [
            self._create("MatrixLayout", native.DATA_TYPES[a.dtype], *map(c_int64, _stored(m)[1:]))
            for m in (b, a, self._out, self._out)
        ]
        wishes, space = self._create("MatmulPreference"), c_uint64(_workspace().numel())
        _lt("MatmulPreferenceSetAttribute", wishes, _MAX_WORKSPACE, byref(space), c_size_t(8))
        found, count = (_Heuristic * MOST_ALGORITHMS)(), c_int()
        problem = native.handle("cublasLt"), self._product, *self._layouts
        _lt("MatmulAlgoGetHeuristic", *problem, wishes, MOST_ALGORITHMS, found, byref(count))
        if rank >= count.value:
            raise NoSuchAlgorithm(f"the heuristic has {count.value} algorithms")
        self._algorithm = found[rank].algorithm

    def _create(self, kind: str, *arguments: object) -> c_void_p:
        made = c_void_p()
        _lt(f"{kind}Create", byref(made), *arguments)
        self._made.append((kind, made))
        return made

    def __call__(self) -> Tensor:
        matrices = map(native.address, (*self._operands[::-1], self._out, self._out))
        b, a, c, d = zip(matrices, self._layouts, strict=True)
        operands = byref(c_float(1)), *b, *a, byref(c_float(0)), *c, *d
        space = native.address(_workspace()), c_size_t(WORKSPACE_BYTES)
        how = self._algorithm, *space, native.current_stream()
        _lt("Matmul", native.handle("cublasLt"), self._product, *operands, *how)
        return self._out

    def __del__(self) -> None:
        for kind, made in self._made:
            _lt(f"{kind}Destroy", made)
