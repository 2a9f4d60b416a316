"""Sparse layers under a device map over several devices.

Accelerate streams an offloaded layer's dense tensors to the GPU for each call. A sparse layer that
is mapped to the CPU or the disk instead stays in the CPU's memory, and runs there.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

Place = str | int | torch.device


def _is_offloaded(place: Place) -> bool:
    return place == "disk" or torch.device(place).type == "cpu"


def holder(place: Place) -> torch.device:
    return torch.device("cpu" if _is_offloaded(place) else place)


def release(layer: Module) -> None:
    """From any hook of Accelerate's, which is bound to that very module."""
    for name in ("_hf_hook", "_old_forward", "forward"):
        vars(layer).pop(name, None)


def _fetch_input(layer: Any, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:  # noqa: ANN401
    return tuple(each.to(layer.weight.device) for each in args)


def _send_result(device: torch.device, layer: Module, args: object, result: Tensor) -> Tensor:
    return result.to(device)


def connect(layer: Module, place: Place, model: Module) -> None:
    """Makes the layer take its input from, and leave its result on, the devices around it."""
    # Accelerate runs all that is offloaded on the device of the model's own hook.
    main = getattr(getattr(model, "_hf_hook", None), "execution_device", None)
    if main is None or _is_offloaded(main):
        return
    layer.register_forward_pre_hook(_fetch_input)
    if _is_offloaded(place):
        layer.register_forward_hook(partial(_send_result, torch.device(main)))
