"""Runs clang-tidy on the host C++, a file to a core."""

import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torch.utils import cpp_extension


def main() -> int:
    has_cuda = cpp_extension.CUDA_HOME is not None
    headers = [*cpp_extension.include_paths("cuda" if has_cuda else "cpu")]
    flags = ["-std=c++20", "-Wall", "-Wextra", "-Icsrc", *(f"-isystem{each}" for each in headers)]
    flags += ["-DSPMM_WITH_CUDA"] * has_cuda
    sources = runpy.run_path("torch_spmm/_build.py")["host_units"](Path("csrc"), has_cuda)

    def check(source: str) -> int:
        command = ["clang-tidy", "--quiet", source, "--", *flags]
        run = subprocess.run(command, capture_output=True, text=True)
        print(f"clang-tidy {source}: " + (run.stdout + run.stderr if run.returncode else "clean"))
        return run.returncode

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return int(any(list(pool.map(check, sources))))


if __name__ == "__main__":
    sys.exit(main())
