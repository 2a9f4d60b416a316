"""How the library is compiled: with CUDA where there is a toolkit, otherwise for the CPU alone.

setup.py and the rebuild run this file by its path, so it imports nothing from the package.

TORCH_CUDA_ARCH_LIST  the GPUs to build for; by default those present, or else Turing to Blackwell
MAX_JOBS              compiler processes at a time
SPMM_CUDA=0           build for the CPU even though there is a toolkit
SPMM_DEBUG=1          keep symbols and line information
SPMM_SANITIZE=1       build the host code for AddressSanitizer and UBSan
"""

import json
import mmap
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from setuptools import Extension

LIBRARY = "_C.abi3.so"
# The variables that a rebuild inherits from the first build, unless they are set anew.
INHERITED = ("TORCH_CUDA_ARCH_LIST", "SPMM_CUDA")
_LEAST_CUDA = (12, 6)
_LEAST_GPU = (7, 0)
_USUAL_GPUS = [(7, 5), (8, 0), (8, 9), (9, 0), (10, 0), (12, 0)]


def running_torch() -> dict[str, str]:
    """What must be equal for a library to suit a PyTorch."""
    return {
        "torch": str(torch.__version__),
        "commit": str(torch.version.git_version),
        "cuda": str(torch.version.cuda),
    }


def read_stamp(library: Path) -> dict[str, str]:
    """The PyTorch and the variables that a library was built with; empty if it does not say."""
    with library.open("rb") as file:
        if not file.read(1):
            return {}
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            start = data.find(b"torch_spmm stamp x")
            found = re.match(rb"[^x]*x((?:[0-9a-f]{2})+)\0", data[start : start + 4096])
    return dict(json.loads(bytes.fromhex(found[1].decode()))) if found else {}


def _stamp() -> str:
    """What the library is built for, as one token that needs no quoting on a command line."""
    stamp = running_torch() | {name: os.environ.get(name, "") for name in INHERITED}
    return "x" + json.dumps(stamp).encode().hex()


def _nvcc() -> Path:
    from torch.utils import cpp_extension

    return Path(cpp_extension.CUDA_HOME or "/nowhere") / "bin" / "nvcc"


def default_architectures() -> str:
    """A value for TORCH_CUDA_ARCH_LIST. Its PTX serves later cards, and any that nvcc lacks."""
    present = {torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())}
    wanted = sorted(each for each in present if each >= _LEAST_GPU) or _USUAL_GPUS
    known = subprocess.check_output([_nvcc(), "--list-gpu-code"], text=True).split()
    portable = min(wanted[-1], (9, 0))
    built = {portable, *(each for each in wanted if "sm_{}{}".format(*each) in known)}
    return " ".join("{}.{}".format(*each) + "+PTX" * (each == portable) for each in sorted(built))


def gpu_flags() -> list[str]:
    """For TORCH_CUDA_ARCH_LIST. Hopper's kernels need sm_90a, whose PTX no later card can run."""
    from torch.utils import cpp_extension

    flags = cpp_extension._get_cuda_arch_flags()
    machine_code = (re.sub(r"_90,code=sm_90$", "_90a,code=sm_90a", each) for each in flags)
    return sorted(
        {re.sub(r"_90a,code=compute_90a$", "_90,code=compute_90", e) for e in machine_code}
    )


def why_no_cuda(switch: str | None) -> str | None:
    """Why CUDA cannot be built for, if it cannot. `switch` is the value of SPMM_CUDA."""
    if switch == "0":
        return "SPMM_CUDA is 0"
    if torch.version.cuda is None:
        return "this PyTorch has no CUDA support"
    if not (nvcc := _nvcc()).exists():
        return "no CUDA toolkit was found (put nvcc on PATH, or set CUDA_HOME)"
    banner = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    release = re.search(r"release ((\d+)\.(\d+))", banner)
    if release and release[2] != torch.version.cuda.split(".")[0]:
        return f"{nvcc} is of CUDA {release[1]}, and this PyTorch needs {torch.version.cuda}"
    if release and (int(release[2]), int(release[3])) < _LEAST_CUDA:
        least = "{}.{}".format(*_LEAST_CUDA)
        return f"{nvcc} is of CUDA {release[1]}, and torch_spmm needs {least} or later"
    with tempfile.NamedTemporaryFile("w", suffix=".cu", buffering=1) as probe:
        probe.write("#include <cublas_v2.h>\n#include <cusparse.h>\n")
        said = subprocess.run([nvcc, "-M", probe.name], capture_output=True, text=True).stderr
    if missing := re.search(r"(\w+\.h): No such file", said):
        return f"the CUDA toolkit of {nvcc} has no {missing[1]}"
    return None


def host_units(sources: Path, with_cuda: bool) -> list[str]:
    """The C++ files to compile. Each family in ops/ becomes one, which is written to build/units.

    Reading PyTorch's headers takes most of the compiler's time, and so happens once for a family.
    """
    files = sorted(each for each in sources.rglob("*.cpp") if with_cuda or each.name != "cuda.cpp")
    units = [str(each) for each in files if each.parent.parent != sources / "ops"]
    for family in sorted({each.parent for each in files if str(each) not in units}):
        members = (each.relative_to(sources) for each in files if each.parent == family)
        text = "".join(f'#include "{each}"  // NOLINT(*-suspicious-include)\n' for each in members)
        unit = Path("build", "units", f"{family.name}.cpp")
        if not unit.exists() or unit.read_text() != text:  # or it would be compiled again
            unit.parent.mkdir(parents=True, exist_ok=True)
            unit.write_text(text)
        units.insert(0, str(unit))
    return units


def extension(sources: Path) -> "Extension":
    from torch.utils import cpp_extension

    def files(*suffixes: str) -> list[str]:
        return sorted(str(path) for path in sources.rglob("*") if path.suffix in suffixes)

    reason = why_no_cuda(os.environ.get("SPMM_CUDA"))
    if not reason and not os.environ.get("TORCH_CUDA_ARCH_LIST"):
        os.environ["TORCH_CUDA_ARCH_LIST"] = default_architectures()  # the stamp keeps it too
    debug = os.environ.get("SPMM_DEBUG") == "1"
    shared = ["-fopenmp"]
    cxx = ["-std=c++20", "-O3", "-fvisibility=hidden", "-Wno-psabi", f"-DSPMM_STAMP={_stamp()}"]
    cxx.append("-g" if debug else "-g0")
    if sanitize := os.environ.get("SPMM_SANITIZE") == "1":
        shared += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
        cxx += ["-O1", "-g1", "-fno-sanitize=vptr", "-D_GLIBCXX_ASSERTIONS"]
    common = {
        "name": "torch_spmm._C",
        "include_dirs": [str(sources.resolve())],
        "depends": files(".h", ".cuh", ".cpp"),
        "extra_link_args": shared + ([] if debug or sanitize else ["-s"]),
        "py_limited_api": True,
    }

    if reason:
        print(f"torch_spmm: building for the CPU only, because {reason}.", file=sys.stderr)
        return cpp_extension.CppExtension(
            sources=host_units(sources, with_cuda=False),
            extra_compile_args={"cxx": shared + cxx},
            **common,
        )

    nvcc = ["-std=c++20", "-O3", "-Xcompiler=-fvisibility=hidden", "-Xfatbin=-compress-all"]
    nvcc += ["-g", "-lineinfo"] if debug else []
    nvcc += gpu_flags()
    return cpp_extension.CUDAExtension(
        sources=[*host_units(sources, with_cuda=True), *files(".cu")],
        libraries=["cublas", "cusparse"],
        extra_compile_args={"cxx": [*shared, *cxx, "-DSPMM_WITH_CUDA"], "nvcc": nvcc},
        **common,
    )


def build_here(sources: Path) -> None:
    """Leaves the library in torch_spmm/ under the current folder."""
    from setuptools import setup
    from torch.utils import cpp_extension

    setup(
        name="torch_spmm",
        packages=[],
        ext_modules=[extension(sources)],
        cmdclass={"build_ext": cpp_extension.BuildExtension},
        script_args=["build_ext", "--build-lib", ".", "--build-temp", "objects"],
    )
