"""Builds the library again, into a cache, for a PyTorch that the installed one does not suit."""

import fcntl
import grp
import hashlib
import json
import os
import platform
import pwd
import shlex
import shutil
import stat
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from . import _build

_SCRIPT = (
    "import pathlib, runpy, sys; "
    "runpy.run_path(sys.argv[1])['build_here'](pathlib.Path(sys.argv[2]))"
)


def _cache() -> Path:
    if chosen := os.environ.get("SPMM_CACHE"):
        return Path(chosen).resolve()
    return Path(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "torch_spmm"
    ).resolve()


def _digest(sources: Path, settings: dict[str, str]) -> str:
    digest = hashlib.sha256(
        json.dumps(
            [_build.running_torch(), settings, platform.machine(), platform.libc_ver()]
        ).encode()
    )
    for path in [Path(_build.__file__), *sorted(sources.rglob("*"))]:
        if path.is_file():
            digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def _compile(sources: Path, library: Path, settings: dict[str, str]) -> None:
    """Builds `library`, which appears whole or not at all, and then writes the log beside it."""
    plain = os.environ | settings | {"SPMM_DEBUG": "", "SPMM_SANITIZE": ""}
    environment = {name: value for name, value in plain.items() if value}
    environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(each) for each in sys.path if each)
    # Ninja lies among this Python's scripts, which are on the PATH only in an active environment.
    environment["PATH"] = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    with tempfile.TemporaryDirectory(dir=library.parent) as work:
        command = [sys.executable, "-c", _SCRIPT, _build.__file__, str(sources)]
        run = subprocess.run(
            command, cwd=work, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
        if run.returncode == 0:
            Path(work, "torch_spmm", _build.LIBRARY).chmod(0o700)
            Path(work, "torch_spmm", _build.LIBRARY).replace(library)
    library.with_suffix(".log").write_bytes(run.stdout + run.stderr)


def _describe(stamp: dict[str, str], other: dict[str, str]) -> str:
    if not stamp:
        return "an unknown PyTorch"
    detail = f" (commit {stamp['commit'][:8]}, CUDA {stamp['cuda']})"
    return f"PyTorch {stamp['torch']}" + (detail if stamp["torch"] == other.get("torch") else "")


class _Refusal(Exception):
    """The library cannot be rebuilt. The two arguments are the cause and the remedy."""


def _is_own_group(number: int) -> bool:
    """Many systems give each user a group of the same name, and let it write to every new file."""
    try:
        group, user = grp.getgrgid(number), pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return False
    return group.gr_name == user and set(group.gr_mem) <= {user}


def _check_private(path: Path) -> None:
    """Refuses a library that another user could have put there, or could replace."""
    for each in (each for each in (path, *path.parents) if each.exists()):
        about = each.stat()
        by_group = about.st_mode & stat.S_IWGRP and not _is_own_group(about.st_gid)
        # In a sticky folder such as /tmp, nobody can move another's files.
        is_sticky = about.st_mode & stat.S_ISVTX and each not in (path, path.parent)
        is_open = (about.st_mode & stat.S_IWOTH or by_group) and not is_sticky
        if is_open or about.st_uid not in (0, os.geteuid()):
            raise _Refusal(
                f"its cache is not safe, as other users can write to {each}",
                "Set SPMM_CACHE to a folder that only you can write to,",
            )


def _build_once(sources: Path, library: Path, settings: dict[str, str], notice: str) -> None:
    log = library.with_suffix(".log")

    def last_attempt() -> int:
        return log.stat().st_mtime_ns if log.exists() else 0

    attempt = last_attempt()
    with library.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("torch_spmm is waiting for another process to rebuild it.", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        # A build that ended meanwhile is not tried again, whether it worked or not.
        if not library.exists() and last_attempt() == attempt:
            print(notice, file=sys.stderr, flush=True)
            _compile(sources, library, settings)
    if not library.exists():
        raise _Refusal(
            f"rebuilding it failed; {log} says why",
            "Upgrade torch_spmm or the compiler, or set SPMM_CUDA=0 if nvcc failed,",
        )


def _cached_library(sources: Path, settings: dict[str, str], mismatch: str) -> Path:
    folder = _cache() / f"torch-{_build.running_torch()['torch']}-{_digest(sources, settings)}"
    for each in reversed([folder, *folder.parents]):
        if not each.exists():
            each.mkdir(0o700, exist_ok=True)
    for name in ("cuda.so", "cpu.so"):
        _check_private(folder / name)
    if (folder / "cuda.so").exists():
        return folder / "cuda.so"
    no_cuda = _build.why_no_cuda(settings["SPMM_CUDA"])
    library = folder / ("cpu.so" if no_cuda else "cuda.so")
    if library.exists():
        return library
    compiler = shlex.split(os.environ.get("CXX") or "c++")[0]
    if shutil.which(compiler) is None:
        cause = f"there is no C++ compiler ({compiler}) to rebuild it with"
        raise _Refusal(cause, "Install g++ (and for a GPU the CUDA toolkit)")
    only = f" It will be for the CPU only, because {no_cuda}." if no_cuda else ""
    notice = f"{mismatch}. Rebuilding it once into {folder}, which takes minutes.{only}"
    _build_once(sources, library, settings, notice)
    return library


def rebuilt_library(sources: Path, stamp: dict[str, str]) -> Path:
    """The path of a library for the running PyTorch, or ImportError if none can be built.

    The first process that asks builds it, while any others wait.
    """
    running = _build.running_torch()
    mismatch = (
        f"torch_spmm was built for {_describe(stamp, running)}, "
        f"but {_describe(running, stamp)} is running"
    )
    settings = {name: os.environ.get(name, stamp.get(name, "")) for name in _build.INHERITED}
    try:
        return _cached_library(sources, settings, mismatch)
    except _Refusal as refusal:
        cause, remedy = refusal.args
    except OSError as error:
        cause, remedy = f"it could not be rebuilt: {error}", "Set SPMM_CACHE to a writable folder"
    back = f", or go back to PyTorch {stamp['torch']}" if stamp else ""
    raise ImportError(f"{mismatch}, and {cause}. {remedy} and import it again{back}.")
