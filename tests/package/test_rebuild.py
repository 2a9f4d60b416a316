"""Importing: its cost, and the rebuild for another PyTorch. .ci/install tries the real sources."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torch_spmm
from torch_spmm import _build, _library

pytestmark = pytest.mark.whole_process

ROOT = Path(__file__).parents[2]
SOURCE = """
#include <torch/library.h>
TORCH_LIBRARY(spmm, m) { m.def("_has_cuda() -> bool", [] { return false; }); }
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The loader, with one operator for its sources, and a library from another PyTorch."""
    package = tmp_path / "site" / "torch_spmm"
    (package / "_csrc").mkdir(parents=True)
    for name in ("_build.py", "_library.py", "_rebuild.py"):
        shutil.copy(ROOT / "torch_spmm" / name, package)
    (package / "__init__.py").write_text("from . import _library")
    (package / "_csrc" / "ops.cpp").write_text(SOURCE)
    shutil.copy(ROOT / "csrc" / "ops" / "common" / "stamp.cpp", package / "_csrc")
    write_library(package, {"torch": "2.0.1", "commit": "0", "cuda": "None", "SPMM_CUDA": "0"})
    monkeypatch.setenv("SPMM_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(package.parent)
    return package


def write_library(package, stamp):
    """Loading it would fail, as it is no library."""
    text = f"junk torch_spmm stamp x{json.dumps(stamp).encode().hex()}\0 junk"
    (package / _build.LIBRARY).write_text(text)


def start_import(**variables):
    command = [sys.executable, "-c", "import torch_spmm; print(torch_spmm._library.PATH)"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, env=os.environ | variables, text=True, **pipes)


def test_processes_that_start_together_build_once(installed):
    outputs = [each.communicate() for each in [start_import() for _ in range(3)]]
    (path,) = {printed.strip() for printed, _ in outputs}
    assert _build.read_stamp(Path(path))["torch"] == torch.__version__
    (notice,) = [said for _, said in outputs if "Rebuilding" in said]
    assert f"built for PyTorch 2.0.1, but PyTorch {torch.__version__} is running" in notice
    printed, said = start_import(CXX="no-such-compiler").communicate()
    assert (printed.strip(), "torch_spmm was built" in said) == (path, False)
    for shared in (Path(path), Path(path).parent, installed.parents[1] / "cache"):
        shared.chmod(0o777)
        assert f"other users can write to {shared}." in start_import().communicate()[1]
        shared.chmod(0o700)


@pytest.mark.parametrize(
    ("variables", "remedy"),
    [
        ({"CXX": "no-such-compiler"}, "Install g++"),
        ({"CXX": "false"}, "cpu.log says why"),
        ({"SPMM_CACHE": "/dev/null/cache"}, "Set SPMM_CACHE"),
    ],
)
def test_one_message_has_both_versions_and_the_remedy(installed, variables, remedy):
    message = start_import(**variables).communicate()[1].splitlines()[-1]
    assert message.startswith("ImportError")
    assert all(each in message for each in ("2.0.1", torch.__version__, remedy))


def test_a_damaged_library(installed):
    write_library(installed, _build.running_torch())
    assert "may be damaged" in start_import().communicate()[1].splitlines()[-1]


def test_the_real_library_has_its_stamp():
    assert _build.running_torch().items() <= _build.read_stamp(_library.PATH).items()


def test_importing_starts_nothing_heavy():
    script = (
        "import sys, torch; before = set(sys.modules); import torch_spmm; "
        "print(torch.cuda.is_initialized(), *set(sys.modules) - before)"
    )
    started, *added = subprocess.check_output(
        [sys.executable, "-c", script], text=True, cwd=ROOT
    ).split()
    assert started == "False"
    others = [
        name for name in added if name.split(".")[0] not in ("torch_spmm", *sys.stdlib_module_names)
    ]
    assert others == []


def test_every_public_name_is_there():
    assert all(getattr(torch_spmm, name).__name__.endswith(name) for name in torch_spmm.__all__)
    assert not hasattr(torch_spmm, "spmm")


def test_from_libtorch():
    script, environment = (
        ROOT / "examples" / "libtorch" / "run",
        os.environ | {"PYTHON": sys.executable},
    )
    printed = subprocess.check_output([script], text=True, cwd=ROOT, env=environment)
    assert f"csr_mm on {'cuda' if torch.cuda.is_available() else 'cpu'} gave [300, 16]" in printed
