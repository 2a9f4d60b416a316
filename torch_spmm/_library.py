"""Loads the compiled library."""

import importlib
from typing import NoReturn

import torch

try:
    importlib.import_module("._C", __package__)
except ImportError as error:
    raise ImportError(
        f"torch_spmm's compiled library is missing, or was not built for the running PyTorch "
        f"{torch.__version__}. Build it with `make build`, or install it with "
        f"`pip install --no-build-isolation .` in its checkout. The loader said: {error}"
    ) from error


def _refuse_cuda(*args: object, **kwargs: object) -> NoReturn:
    raise RuntimeError(
        "torch_spmm got CUDA tensors, but was built for the CPU only. "
        "Put nvcc on PATH, or set CUDA_HOME, and build it again."
    )


if not torch.ops.spmm._has_cuda():
    _library = torch.library.Library("spmm", "IMPL", "CUDA")
    for _op in torch._C._dispatch_get_registrations_for_dispatch_key("CPU"):
        if _op.startswith("spmm::"):
            _library.impl(_op, _refuse_cuda)
