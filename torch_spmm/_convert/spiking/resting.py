"""Puts the layers that were left to rest, and finds state in them that no reset reaches."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

from .convention import IN_PLACE
from .kinds import is_stock

_LIBRARIES = ("snntorch.", "spikingjelly.", "torch_spmm.")
_RESETS = ("reset_mem", "reset", "reset_states")  # of snnTorch, SpikingJelly and Sinabs
# Module's own, and what the libraries' neurons clear or write anew before they read it.
_NOT_STATE = {*vars(Module()), "_memories", "reset", "v_seq"}
_PASSED = "_kept_no_state"  # marks a module that a call has been seen not to change


def _is_from_library(thing: object) -> bool:
    return thing.__module__.startswith(_LIBRARIES)


def _attributes(module: Module) -> dict[str, object]:
    own = [*module.__dict__.items(), *module._buffers.items()]
    return {name: value for name, value in own if name not in _NOT_STATE}


def _contents(value: object, seen: set[int]) -> Iterator[object]:
    """Copies of all that can change in it, in a fixed order."""
    if isinstance(value, Tensor):
        yield value.detach().clone()
    elif isinstance(value, np.ndarray):
        yield value.tobytes()
    elif value is None or isinstance(value, int | float | complex | str | bytes | np.generic):
        yield repr(value)
    elif id(value) not in seen and not callable(value):
        seen.add(id(value))
        named = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for each in value if isinstance(value, list | tuple | set | deque) else named.values():
            yield from _contents(each, seen)


def _are_same(before: object, after: object) -> bool:
    if not isinstance(before, Tensor) or not isinstance(after, Tensor):
        return type(before) is type(after) and before == after
    if (before.shape, before.dtype, before.device) != (after.shape, after.dtype, after.device):
        return False
    return bool(((before == after) | (before.isnan() & after.isnan())).all())


def _is_recording() -> bool:
    """Comparing contents waits for the device, which neither the compiler nor a capture can."""
    if torch.compiler.is_compiling():
        return True
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def put_to_rest(layers: Iterable[Module]) -> dict[Module, set[str]]:
    """Gives each module that may still hold state, and those of its attributes that were reset."""
    unsure: dict[Module, set[str]] = {}
    trusted: list[Module] = []
    for module in (each for layer in layers for each in layer.modules()):
        methods = [getattr(module, name, None) for name in _RESETS]
        reset = next((each for each in methods if callable(each)), None)
        if reset is not None and not _is_from_library(getattr(reset, "__func__", reset)):
            trusted += module.modules()  # its author's reset covers its parts too
        is_known = _is_from_library(type(module)) or is_stock(module) or module in trusted
        is_sure = is_known or (getattr(module, _PASSED, False) and _is_recording())
        before = {} if is_sure else _attributes(module)
        if reset is not None:
            reset()
        if not is_sure:
            now = _attributes(module)
            unsure[module] = {name for name in now if now[name] is not before.get(name)}
    return unsure


class Watch:
    """Notes the attributes that `put_to_rest` did not reach, to see whether a call changes them."""

    def __init__(self, unsure: Mapping[Module, set[str]]) -> None:
        self._unsure = unsure
        self._before = self._snapshot()

    def _snapshot(self) -> dict[tuple[Module, str], list[object]]:
        return {
            (module, name): list(_contents(value, set()))
            for module, reached in self._unsure.items()
            for name, value in _attributes(module).items()
            if name not in reached
        }

    def check(self) -> None:
        for (module, name), after in self._snapshot().items():
            before = self._before.get((module, name), [])
            if len(before) != len(after) or not all(map(_are_same, before, after)):
                raise RuntimeError(
                    f"torch_spmm: a {type(module).__name__} keeps state in '{name}', so the "
                    f"sequence cannot start from rest. Give it a reset() method that clears its "
                    f"state, or use {IN_PLACE}"
                )
        for module in self._unsure:
            setattr(module, _PASSED, True)
