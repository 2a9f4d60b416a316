"""Builds the library, and ships its sources beside it. torch_spmm/_build.py has the options."""

import runpy
import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py
from torch.utils import cpp_extension


class BuildPyWithSources(build_py):  # type: ignore[misc]
    def run(self) -> None:
        super().run()
        shipped = Path(self.build_lib, "torch_spmm", "_csrc")
        shutil.rmtree(shipped, ignore_errors=True)  # a rebuild would compile any stale file
        shutil.copytree("csrc", shipped)


setup(
    ext_modules=[runpy.run_path("torch_spmm/_build.py")["extension"](Path("csrc"))],
    cmdclass={"build_ext": cpp_extension.BuildExtension, "build_py": BuildPyWithSources},
    # Ninja knows better than setuptools what is out of date: it also compares the flags.
    options={"build_ext": {"force": True}, "bdist_wheel": {"py_limited_api": "cp310"}},
)
