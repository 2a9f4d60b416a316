"""Loads the compiled library, or one rebuilt for the running PyTorch."""

from pathlib import Path
from typing import NoReturn

import torch

from . import _build

_PACKAGE = Path(__file__).resolve().parent


def _suitable_library() -> Path:
    installed = _PACKAGE / _build.LIBRARY
    if not installed.exists():
        raise ImportError(
            f"torch_spmm's compiled library is not in {_PACKAGE}. In a checkout, run `make build`; "
            f"if you have installed the package, start Python outside the checkout."
        )
    stamp = _build.read_stamp(installed)
    if _build.running_torch().items() <= stamp.items():
        return installed
    from ._rebuild import rebuilt_library

    shipped = _PACKAGE / "_csrc"
    return rebuilt_library(shipped if shipped.exists() else _PACKAGE.parent / "csrc", stamp)


def _refuse_cuda(*args: object, **kwargs: object) -> NoReturn:
    raise RuntimeError(
        "torch_spmm got CUDA tensors, but was built for the CPU only. Put the nvcc of PyTorch's "
        f"CUDA ({torch.version.cuda}) on PATH, or set CUDA_HOME, and install it again "
        "with pip's --force-reinstall --no-cache-dir --no-deps."
    )


PATH = _suitable_library()
try:
    torch.ops.load_library(str(PATH))
except OSError as error:
    raise ImportError(
        f"torch_spmm could not load {PATH} under PyTorch {torch.__version__}, although built "
        f"for it. It may be damaged or from another system: delete it, and install torch_spmm "
        f"again from source. The loader said: {error.__cause__ or error}"
    ) from None

if not torch.ops.spmm._has_cuda():
    _refusals = torch.library.Library("spmm", "IMPL", "CUDA")
    for _op in torch._C._dispatch_get_registrations_for_dispatch_key("CPU"):
        if _op.startswith("spmm::"):
            _refusals.impl(_op, _refuse_cuda)
