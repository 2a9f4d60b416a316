"""Calls into the CUDA libraries that PyTorch has loaded, so that it runs the same versions."""

import ctypes
import re
from functools import cache
from pathlib import Path

import torch

# From library_types.h.
DATA_TYPES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 14}


@cache
def _library(name: str) -> ctypes.CDLL:
    loaded = re.search(rf"(?m)/.*/lib{name}[.-][^/\n]*$", Path("/proc/self/maps").read_text())
    return ctypes.CDLL(loaded[0] if loaded else f"lib{name}.so")


def call(library: str, function: str, *arguments: object) -> None:
    status = getattr(_library(library), library + function)(*arguments)
    if status != 0:
        raise RuntimeError(f"{library}{function} returned status {status}")


@cache
def handle(library: str, function: str = "Create") -> ctypes.c_void_p:
    made = ctypes.c_void_p()
    call(library, function, ctypes.byref(made))
    return made


def current_stream() -> ctypes.c_void_p:
    return ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)


def address(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())
