"""Finds few tests that between them launch every kernel of the library.

As a pytest plugin, it notes in the folder $SPMM_LAUNCHES what each test launches. As a program, it
reads that folder and adds a list of tests for each sanitizer. It fails if a kernel never runs.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest
import torch

import torch_spmm

# A tool gets no test that launches these. initcheck misses the bulk stores of cuBLAS's kernels for
# Hopper, and racecheck aborts in them. It also does not follow a barrier into one thread's arrival
# for its team, and so reports the other threads' reads of the wide kernel's ring.
_CUBLAS = "nvjet|sm90_|cutlass3x"
_UNFOLLOWED = {"initcheck": _CUBLAS, "racecheck": f"{_CUBLAS}|wide_kernel"}


class Test(NamedTuple):
    name: str
    cost: float  # about the seconds that it takes under a sanitizer
    is_corrupt: bool
    kernels: list[str]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    cuda, graph = torch.cuda.memory, torch.cuda.CUDAGraph
    with (
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile,
        patch.object(
            graph, "capture_begin", autospec=True, side_effect=graph.capture_begin
        ) as begin,
        patch.object(cuda, "memory_stats", wraps=cuda.memory_stats) as statistics,
    ):
        start = time.monotonic()
        yield
        seconds = time.monotonic() - start
    if begin.called or statistics.called:  # these need the caching allocator
        return
    events = profile.profiler.kineto_results.events()
    launches = [each for each in events if each.device_type().name == "CUDA"]
    test = Test(
        item.nodeid,
        0.2 + seconds + sum(0.005 + 1e-6 * each.duration_ns() for each in launches),
        item.get_closest_marker("corrupt") is not None,
        sorted({each.name() for each in launches}),
    )
    with Path(os.environ["SPMM_LAUNCHES"], f"{os.getpid()}.jsonl").open("a") as notes:
        print(json.dumps(test), file=notes)


def built_kernels() -> set[str]:
    """By the names under which the library registers them with the CUDA runtime."""
    (library,) = Path(torch_spmm.__file__).parent.glob("_C*.so")
    constants = ["readelf", "--wide", "--string-dump=.rodata", str(library)]
    text = subprocess.run(constants, check=True, capture_output=True).stdout
    names = re.findall(rb"(_ZN4spmm\w+_kernel\w+)\n", text)
    return {torch._C._demangle(each.decode()) for each in names}


def cover(tests: list[Test], kernels: set[str]) -> list[Test]:
    """Takes the test with the most new kernels for its cost, while any has some."""
    chosen, left = [], set(kernels)
    while tests := [each for each in tests if not left.isdisjoint(each.kernels)]:
        chosen.append(max(tests, key=lambda each: len(left.intersection(each.kernels)) / each.cost))
        left -= set(chosen[-1].kernels)
    return chosen


def main(folder: Path) -> None:
    lines = (line for each in folder.glob("*.jsonl") for line in each.read_text().splitlines())
    tests, kernels = sorted(Test(*json.loads(line)) for line in lines), built_kernels()
    sound = [each for each in tests if not each.is_corrupt]
    whole = cover(sound, kernels)
    lists = {"memcheck": whole + [each for each in tests if each.is_corrupt], "synccheck": whole}
    for tool, pattern in _UNFOLLOWED.items():
        followed = [each for each in sound if not re.search(pattern, " ".join(each.kernels))]
        lists[tool] = cover(followed, kernels)
    for tool, chosen in lists.items():
        chosen.sort(key=lambda each: -each.cost)
        (folder / tool).write_text("".join(f"{each.name}\n" for each in chosen))
        reached = kernels & {name for each in chosen for name in each.kernels}
        print(f"{tool}: {len(chosen)} tests launch {len(reached)} of {len(kernels)} kernels")
    if (left := kernels.difference(*(each.kernels for each in whole))) or not kernels:
        sys.exit("\n".join(["No test launches:", *sorted(left)]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
