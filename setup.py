"""Builds the extension: with CUDA where there is a toolkit, otherwise for the CPU alone.

TORCH_CUDA_ARCH_LIST  the GPUs to build for; by default Turing to Hopper, and PTX for newer ones
MAX_JOBS              compiler processes at a time
SPMM_CUDA=0           build for the CPU even though there is a toolkit
SPMM_DEBUG=1          keep symbols and line information
"""

import os
import sys
from pathlib import Path

import torch
from setuptools import Extension, setup
from torch.utils import cpp_extension

ROOT = Path(__file__).resolve().parent
# PyTorch's "9.0a+PTX" would embed compute_90a, which no later card can run.
DEFAULT_TARGETS = [
    *(f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in ("75", "80", "89", "90a")),
    "-gencode=arch=compute_90,code=compute_90",
]


def why_no_cuda() -> str | None:
    if os.environ.get("SPMM_CUDA") == "0":
        return "SPMM_CUDA is 0"
    if torch.version.cuda is None:
        return "this PyTorch has no CUDA support"
    home = cpp_extension.CUDA_HOME
    if home is None or not (Path(home) / "bin" / "nvcc").exists():
        return "no CUDA toolkit was found (put nvcc on PATH, or set CUDA_HOME)"
    return None


def files(*patterns: str) -> list[str]:
    return sorted(str(path.relative_to(ROOT)) for each in patterns for path in ROOT.glob(each))


def extension() -> Extension:
    debug = os.environ.get("SPMM_DEBUG") == "1"
    cxx = ["-std=c++20", "-O3", "-fopenmp", "-fvisibility=hidden", "-Wno-psabi"]
    cxx.append("-g" if debug else "-g0")
    common = {
        "name": "torch_spmm._C",
        "include_dirs": [str(ROOT / "csrc")],
        "depends": files("csrc/**/*.h", "csrc/**/*.cuh"),
        "extra_link_args": ["-fopenmp"] + ([] if debug else ["-s"]),
        "py_limited_api": True,
    }

    if reason := why_no_cuda():
        print(f"torch_spmm: building for the CPU only, because {reason}.", file=sys.stderr)
        sources = [name for name in files("csrc/**/*.cpp") if not name.endswith("_cuda.cpp")]
        cpu_only: Extension = cpp_extension.CppExtension(
            sources=sources, extra_compile_args={"cxx": cxx}, **common
        )
        return cpu_only

    nvcc = ["-std=c++20", "-O3", "-Xcompiler=-fvisibility=hidden", "-Xfatbin=-compress-all"]
    nvcc += ["-g", "-lineinfo"] if debug else []
    nvcc += [] if os.environ.get("TORCH_CUDA_ARCH_LIST") else DEFAULT_TARGETS
    with_cuda: Extension = cpp_extension.CUDAExtension(
        sources=files("csrc/**/*.cpp", "csrc/**/*.cu"),
        libraries=["cusparse"],
        extra_compile_args={"cxx": [*cxx, "-DSPMM_WITH_CUDA"], "nvcc": nvcc},
        **common,
    )
    return with_cuda


setup(
    ext_modules=[extension()],
    cmdclass={"build_ext": cpp_extension.BuildExtension},
    # Ninja knows better than setuptools what is out of date: it also compares the flags.
    options={"build_ext": {"force": True}, "bdist_wheel": {"py_limited_api": "cp310"}},
)
