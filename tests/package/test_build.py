"""Which GPUs and toolkits a build is for."""

import ctypes
import shutil
from pathlib import Path

import pytest
import torch

from torch_spmm import _build
from torch_spmm._compare import native


def pretend_toolkit(monkeypatch, folder, release, gpus):
    nvcc = folder / "nvcc"
    nvcc.write_text(f"#!/bin/sh\necho release {release}, {' '.join(f'sm_{n}' for n in gpus)}\n")
    nvcc.chmod(0o700)
    monkeypatch.setattr(_build, "_nvcc", lambda: nvcc)


@pytest.mark.parametrize(
    ("present", "has_blackwell", "expected"),
    [
        ([], True, "7.5 8.0 8.9 9.0+PTX 10.0 12.0"),
        ([], False, "7.5 8.0 8.9 9.0+PTX"),
        ([(8, 9), (6, 1), (7, 5), (8, 9)], True, "7.5 8.9+PTX"),
        ([(12, 0)], True, "9.0+PTX 12.0"),
        ([(12, 0)], False, "9.0+PTX"),
    ],
)
def test_the_default_is_the_gpus_that_are_present(
    monkeypatch, tmp_path, present, has_blackwell, expected
):
    pretend_toolkit(monkeypatch, tmp_path, "12.8", [75, 80, 89, 90, *[100, 120] * has_blackwell])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(present))
    monkeypatch.setattr(torch.cuda, "get_device_capability", present.__getitem__)
    assert _build.default_architectures() == expected


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("9.0", ["90a,code=sm_90a"]),
        ("8.0;9.0;9.0a", ["80,code=sm_80", "90a,code=sm_90a"]),
        ("9.0a+PTX", ["90,code=compute_90", "90a,code=sm_90a"]),
        ("Hopper", ["90,code=compute_90", "90a,code=sm_90a"]),
    ],
)
def test_every_name_for_hopper_keeps_its_kernels(monkeypatch, listed, expected):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
    assert [flag.removeprefix("-gencode=arch=compute_") for flag in _build.gpu_flags()] == expected


def test_an_old_toolkit_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    pretend_toolkit(monkeypatch, tmp_path, "12.4", [])
    assert "is of CUDA 12.4, and torch_spmm needs 12.6 or later" in _build.why_no_cuda(None)
    pretend_toolkit(monkeypatch, tmp_path, "12.6", [])
    assert _build.why_no_cuda(None) is None


def test_a_library_is_found_in_a_folder_with_a_space(tmp_path):
    path = tmp_path / "my env" / "libspmmtest.so.1"
    path.parent.mkdir()
    shutil.copy(Path(torch.__file__).parent / "lib" / "libtorch_global_deps.so", path)
    ctypes.CDLL(path)
    assert native._library("spmmtest")._name == str(path)
