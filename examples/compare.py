"""Checks a converted model against its original, and prints what each of them takes."""

from collections.abc import Callable, Mapping
from itertools import accumulate

import torch
from torch import Tensor
from torch.utils.benchmark import Timer


def peak_memory(call: Callable[[], Tensor], device: torch.device) -> int:
    """The most bytes that PyTorch holds for a call, beyond its inputs and with its result."""
    if device.type == "cuda":
        before = torch.cuda.memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    # The CPU's allocator keeps no count, but tells the profiler of each allocation and release.
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    assert profile.kineto_results is not None
    events = sorted(profile.kineto_results.events(), key=lambda each: each.start_ns())
    return max(
        accumulate((each.nbytes() for each in events if each.name() == "[memory]"), initial=0)
    )


def print_times(
    calls: Mapping[str, Callable[[], Tensor]], memory_on: torch.device | None = None
) -> None:
    """With `memory_on`, each line also has the call's peak memory on that device."""
    for label, call in calls.items():
        timer = Timer("call()", globals={"call": call}, num_threads=torch.get_num_threads())
        line = f"{label:<20}{timer.blocked_autorange().median * 1e3:>9.3f} ms"
        if memory_on is not None:
            line += f"{peak_memory(call, memory_on) / 2**20:>11.1f} MiB"
        print(line)


def compare(
    name: str,
    original: Callable[[], Tensor],
    ours: Callable[[], Tensor],
    *,
    memory_on: torch.device | None = None,
) -> None:
    with torch.inference_mode():
        expected, result = original(), ours()
        torch.testing.assert_close(result, expected, rtol=1e-3, atol=1e-4)
        print(f"The outputs match to {float((result - expected).abs().max()):.1e}.")
        print_times({name: original, "torch_spmm": ours}, memory_on)
