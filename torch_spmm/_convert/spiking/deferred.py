"""Tensors that stand for feature maps while a converted model's forward runs.

The model's own code passes them from layer to layer, and `RULES` lets a layer join the pass that is
still to come. Any other use turns such a tensor into an ordinary one, with the strides that it
claimed; and so does the end of the forward. That happens in place, so every reference to it holds.
"""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_map_only

from ...nn._layer import OwnHook
from ..scope import Scope
from .maps import Maps

# A rule takes the arguments of a function, and gives its result, or None to leave it to PyTorch.
RULES: dict[object, Callable[..., Tensor | None]] = {}

_PROPERTIES = ("shape", "ndim", "dtype", "device", "layout", "is_cuda", "is_cpu", "requires_grad")
_QUESTIONS = ("size", "dim", "numel", "stride", "is_contiguous", "is_floating_point", "__len__")
_ABOUT_FORM = {getattr(Tensor, name).__get__ for name in _PROPERTIES}
_ABOUT_FORM |= {getattr(Tensor, name) for name in _QUESTIONS}


class Living:
    """The deferred tensors of one forward. All lie on one device, and run on one stream."""

    device: torch.device | None = None
    stream: torch.cuda.Stream | None = None
    is_ending = False

    def __init__(self) -> None:
        self.tensors = weakref.WeakValueDictionary[int, Deferred]()

    def serves(self, device: torch.device) -> bool:
        if self.device is None:
            self.device = device
            self.stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        return device == self.device and self.is_on_stream()

    def is_on_stream(self) -> bool:
        if self.stream is None:
            return True
        return (
            torch._C._cuda_getCurrentRawStream(self.stream.device_index) == self.stream.cuda_stream
        )

    def end(self) -> None:
        """The latest come first, as the pass for a pool or a sum also gives the neurons' state."""
        self.is_ending = True
        for each in reversed([*self.tensors.values()]):
            ordinary(each)


SCOPE = Scope("maps", Living, Living.end)


class Memory:
    """What a deferred tensor and its views share: maps, until they are written out."""

    def __init__(self, maps: Maps, living: Living, is_last: bool) -> None:
        self.contents: Maps | Tensor = maps
        self.living = living
        self.is_last = is_last  # whether the tensors claim to have their channels last

    def written(self) -> Tensor:
        maps, stream = self.contents, self.living.stream
        if isinstance(maps, Tensor):
            return maps
        if stream is not None and not self.living.is_on_stream():
            with torch.cuda.stream(stream):
                written = self.written()
            torch.cuda.current_stream(stream.device).wait_stream(stream)
        elif self.is_last:
            written = maps.held(maps.dtype).to(maps.dtype, copy=not self.living.is_ending)
        else:
            written = torch.ops.spmm._transposed.default(maps.held(torch.uint8), maps.dtype)
        self.contents = written
        return written


class Deferred(Tensor):
    """Its elements, in the order of their indices, are the maps' by image, channel and pixel."""

    _memory: Memory
    _form: tuple[torch.Size, Sequence[int]]  # its shape and strides, which are faster to read here

    @staticmethod
    def of(memory: Memory, like: Tensor) -> "Deferred":
        """With the shape and the strides of `like`."""
        x = _wrapper(like, memory.contents.dtype, memory.living.device)
        torch._C._set_throw_on_mutable_data_ptr(x)  # compiled code must not read its null pointer
        x._memory = memory
        memory.living.tensors[id(x)] = x
        return x

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:  # noqa: ANN401
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or func in _ABOUT_FORM:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if func in RULES and (result := RULES[func](*args, **kwargs)) is not None:
            return result
        args, kwargs = tree_map_only(Deferred, ordinary, (args, kwargs))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:  # noqa: ANN401
        """For calls from compiled code, which holds on to the tensors themselves."""
        args, kwargs = tree_map_only(Deferred, lambda x: x._written, (args, kwargs or {}))
        return func(*args, **kwargs)

    @cached_property
    def _written(self) -> Tensor:
        return self._memory.written().as_strided(*self._form)

    # These two let a part of the model that is compiled take it as an input.

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["_written"], None

    @staticmethod
    def __tensor_unflatten__(parts: dict[str, Tensor], *form: object) -> Tensor:
        x = _wrapper(parts["_written"], parts["_written"].dtype, parts["_written"].device)
        x._written = parts["_written"]
        return x


def _wrapper(like: Tensor, dtype: torch.dtype, device: torch.device | None) -> Deferred:
    form = like.shape, like.stride()
    x: Deferred = Tensor._make_wrapper_subclass(Deferred, *form, dtype=dtype, device=device)  # type: ignore[assignment]
    x._form = form
    return x


def ordinary(x: Tensor) -> Tensor:
    """Turns it into an ordinary tensor. If a weak reference forbids that, it gives a view."""
    if not isinstance(x, Deferred):
        return x
    view, living = x._written.as_strided(*x._form), x._memory.living
    if living.is_ending and not view.requires_grad:
        view = view.detach()  # libraries detach their state in place, which a view refuses
    vars(view).update(
        {k: v for k, v in vars(x).items() if k not in ("_memory", "_form", "_written")}
    )
    living.tensors.pop(id(x), None)
    with suppress(RuntimeError), torch._C.DisableTorchFunctionSubclass():
        torch.utils.swap_tensors(x, view)
        return x
    return view


def maps_of(x: object) -> Maps | None:
    """What it stands for, if that may still be added to."""
    if not isinstance(x, Deferred) or not x._memory.living.is_on_stream():
        return None
    return x._memory.contents if isinstance(x._memory.contents, Maps) else None


def deferred(maps: Maps, living: Living, shape: Sequence[int], last: int | None = None) -> Deferred:
    """`last` is the dimension of the channels, if the tensor is to have them last in memory."""
    if last is None:
        like = torch.empty(shape, device="meta")
    else:
        order = *shape[:last], *shape[last + 1 :], shape[last]
        like = torch.empty(order, device="meta").movedim(-1, last)
    return Deferred.of(Memory(maps, living, last is not None), like)


class Settle(OwnHook):
    """A pre-hook for layers whose code is not known, which then get ordinary tensors."""

    @classmethod
    def attach(cls, layer: Module) -> None:
        is_hooked = any(isinstance(hook, cls) for hook in layer._forward_pre_hooks.values())
        if not is_hooked and not isinstance(layer, torch.jit.ScriptModule):
            layer.register_forward_pre_hook(cls())

    def __call__(self, module: Module, arguments: tuple[object, ...]) -> None:
        if not torch.compiler.is_compiling():
            for each in arguments:
                if isinstance(each, Deferred):
                    ordinary(each)
