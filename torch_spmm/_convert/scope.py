"""What the layers of one forward share, on one thread. Nothing of it outlives that forward."""

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Generic, NamedTuple, TypeVar

import torch
from torch.nn import Module

from .._stored import converted as stored
from ..nn._layer import OwnHook

_Shared = TypeVar("_Shared")
_Result = TypeVar("_Result")


class _Forward(NamedTuple):
    module: Module
    frame: FrameType  # one that lasts as long as the forward


class Scope(threading.local, Generic[_Shared]):
    """`make` gives what is shared as the outermost forward begins, and `close` gets it at the end.

    Pickles hold the scope's `name`.
    """

    _forward: _Forward | None = None
    _shared: _Shared

    def __init__(
        self, name: str, make: Callable[[], _Shared], close: Callable[[_Shared], None]
    ) -> None:
        self.name, self._make, self._close = name, make, close

    def current(self) -> _Shared | None:
        """It looks at the stack, because PyTorch calls no hook after a KeyboardInterrupt."""
        if self._forward is None:
            return None
        frame = sys._getframe().f_back
        while frame is not None:
            if frame is self._forward.frame:
                return self._shared
            frame = frame.f_back
        self.end(self._forward.module)
        return None

    def begin(self, module: Module, frame: FrameType) -> None:
        if self.current() is None:
            self._forward, self._shared = _Forward(module, frame), self._make()

    def end(self, module: Module) -> None:
        if self._forward is not None and self._forward.module is module:
            self._forward = None
            self._close(vars(self).pop("_shared"))

    def run(self, module: Module, forward: Callable[[], _Result]) -> _Result:
        """Calls a function as a forward of the module."""
        if torch.compiler.is_compiling():
            return forward()
        self.begin(module, sys._getframe())
        try:
            return forward()
        finally:
            self.end(module)

    def attach(self, module: Module) -> None:
        """Makes every call of the module such a forward."""
        hooks = module._forward_pre_hooks.values()
        if not any(isinstance(hook, Begin) and hook.scope is self for hook in hooks):
            module.register_forward_pre_hook(Begin(self))
            module.register_forward_hook(End(self), always_call=True)


class _Hook(OwnHook, Generic[_Shared]):
    def __init__(self, scope: Scope[_Shared]) -> None:
        self.scope = scope

    def __reduce__(self) -> tuple[object, ...]:
        return stored.scope_hook, (self.scope.name, type(self).__name__)


class Begin(_Hook[_Shared]):
    def __call__(self, module: Module, arguments: object) -> None:
        if not torch.compiler.is_compiling():
            self.scope.begin(module, sys._getframe(1))


class End(_Hook[_Shared]):
    def __call__(self, module: Module, arguments: object, result: object) -> None:
        if not torch.compiler.is_compiling():
            self.scope.end(module)
