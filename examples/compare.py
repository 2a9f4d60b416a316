"""Checks a converted model against its original, and prints both times."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.utils.benchmark import Timer


def print_times(calls: Mapping[str, Callable[[], Tensor]]) -> None:
    for label, call in calls.items():
        timer = Timer("call()", globals={"call": call}, num_threads=torch.get_num_threads())
        print(f"{label:<20}{timer.blocked_autorange().median * 1e3:>9.3f} ms")


def compare(name: str, original: Callable[[], Tensor], ours: Callable[[], Tensor]) -> None:
    with torch.inference_mode():
        expected, result = original(), ours()
        torch.testing.assert_close(result, expected, rtol=1e-3, atol=1e-4)
        print(f"The outputs match to {float((result - expected).abs().max()):.1e}.")
        print_times({name: original, "torch_spmm": ours})
