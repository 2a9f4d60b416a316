"""Tensors that stand for feature maps while a converted model's forward runs.

The model's own code passes them from layer to layer, and `RULES` lets a layer join the pass that is
still to come. Any other use turns such a tensor into an ordinary one, with the strides that it
claimed; and so does the end of the forward. That happens in place, so every reference to it holds.

Each layer runs all of this in every call, so it is written to spend little time in Python.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_leaves, tree_map_only

from ...nn._layer import OwnHook
from ..scope import Scope
from .maps import Maps

# A rule takes the arguments of a function, and gives its result, or None to leave it to PyTorch.
RULES: dict[object, Callable[..., Tensor | None]] = {}

_PROPERTIES = ("ndim", "dtype", "device", "layout", "is_cuda", "is_cpu", "requires_grad")
_QUESTIONS = ("size", "numel", "stride", "is_contiguous", "is_floating_point", "__len__")
_ABOUT_FORM = {getattr(Tensor, name).__get__ for name in _PROPERTIES}
_ABOUT_FORM |= {getattr(Tensor, name) for name in _QUESTIONS}
_RESHAPES = ("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous")
_OWN_ATTRIBUTES = {"_memory", "_form", "_written"}
_NO_MEMORY = (
    "torch_spmm.convert_snn: this result of a convolution or of the layers after it has no memory "
    "yet. Pass its clone() to C++ code, or assign that to a tensor's data"
)

Form = tuple[torch.Size, tuple[int, ...]]  # a shape and its strides


class Living:
    """The deferred tensors of one forward. All have one device, stream and inference mode."""

    device: torch.device | None = None
    stream: torch.cuda.Stream | None = None
    is_inference = False
    is_ending = False
    outputs = 0  # of the convolutions so far
    convolutions = 0  # that were deferred

    def __init__(self) -> None:
        self.tensors: list[weakref.ref[Deferred]] = []

    def serves(self, device: torch.device) -> bool:
        if self.device is None:
            self.device, self.is_inference = device, torch.is_inference_mode_enabled()
            self.stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        return device == self.device and self.is_in_force()

    def is_in_force(self) -> bool:
        if torch.is_inference_mode_enabled() != self.is_inference:
            return False
        own = self.stream
        return (
            own is None or torch._C._cuda_getCurrentRawStream(own.device_index) == own.cuda_stream
        )

    @contextmanager
    def restored(self) -> Iterator[None]:
        own = self.stream
        with (
            torch.inference_mode(self.is_inference),
            torch.cuda.stream(own) if own else nullcontext(),
        ):
            yield
        if own is not None:
            torch.cuda.current_stream(own.device).wait_stream(own)

    def end(self) -> None:
        """The latest come first, as the pass for a pool or a sum also gives the neurons' state."""
        self.is_ending = True
        while self.tensors:
            if isinstance(each := self.tensors.pop()(), Deferred):
                ordinary(each)


SCOPE = Scope("maps", Living, Living.end)


class Memory:
    """What a deferred tensor and its views share: maps, until they are written out."""

    def __init__(self, maps: Maps, living: Living, is_last: bool) -> None:
        self.contents: Maps | Tensor = maps
        self.living = living
        self.is_last = is_last  # whether the tensors claim to have their channels last
        self.tensors: list[weakref.ref[Deferred]] = []

    def written(self) -> Tensor:
        if isinstance(maps := self.contents, Tensor):
            return maps
        if not self.living.is_in_force():
            with self.living.restored():
                return self.written()
        if self.is_last:
            held = maps.packed()
            self.contents = held if self.living.is_ending else held.clone()
        else:
            self.contents = torch.ops.spmm._transposed.default(maps.held(torch.uint8), maps.dtype)
        return self.written()


class Deferred(Tensor):
    """Its elements, in the order of their indices, are the maps' by image, channel and pixel."""

    _memory: Memory
    _form: Form

    @staticmethod
    def of(memory: Memory, form: Form) -> "Deferred":
        living = memory.living
        x: Deferred = Tensor._make_wrapper_subclass(
            Deferred, *form, dtype=memory.contents.dtype, device=living.device
        )
        torch._C._set_storage_data_ptr_access_error_msg(torch._C._storage_address(x), _NO_MEMORY)  # type: ignore[attr-defined]
        x._memory, x._form = memory, form
        living.tensors.append(reference := weakref.ref(x))
        memory.tensors.append(reference)
        return x

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        return self._form[0]

    def dim(self) -> int:
        return len(self._form[0])

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Sequence[type],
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
        # Any in a container that the map does not open are left to `__torch_dispatch__`.
        with (
            torch._C.DisableTorchFunctionSubclass()
            if set(types) <= {cls, Tensor}
            else nullcontext()
        ):
            return func(*args, **kwargs)

    def as_subclass(self, cls: Any) -> Any:  # noqa: ANN401
        return Tensor.as_subclass(ordinary(self), cls)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        func: Callable[..., Any],
        types: Sequence[type],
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
    def __tensor_unflatten__(parts: dict[str, Tensor], *rest: object) -> Tensor:
        held = parts["_written"]
        x: Deferred = Tensor._make_wrapper_subclass(
            Deferred, held.shape, held.stride(), dtype=held.dtype, device=held.device
        )
        x._written, x._form = held, (held.shape, held.stride())
        return x


def ordinary(x: Tensor) -> Tensor:
    """Turns it and its views into ordinary tensors. Of one that C++ code holds, it gives a view."""
    if not isinstance(x, Deferred):
        return x
    memory, base = x._memory, None
    source = memory.written()
    for each in (reference() for reference in memory.tensors):
        with torch._C.DisableTorchFunctionSubclass():
            if not isinstance(each, Deferred) or each._use_count() > 1:  # type: ignore[attr-defined]
                continue
        # The oldest is no view for autograd, as libraries detach their state in place.
        plain = (
            source.as_strided(*each._form).detach()
            if base is None
            else base.as_strided(*each._form)
        )
        torch._C._swap_tensor_impl(each, plain)  # `swap_tensors` refuses any with a weak reference
        each.__class__, base = Tensor, each if base is None else base  # type: ignore[assignment]
        for name in _OWN_ATTRIBUTES:
            vars(each).pop(name, None)
    return x._written if isinstance(x, Deferred) else x


def maps_of(x: object) -> Maps | None:
    """What it stands for, if that may still be added to."""
    if not isinstance(x, Deferred) or not x._memory.living.is_in_force():
        return None
    return x._memory.contents if isinstance(x._memory.contents, Maps) else None


@lru_cache(1024)
def _form(shape: tuple[int, ...], last: int | None) -> Form:
    like = torch.empty(shape, device="meta")
    if last is not None:
        like = like.new_empty(like.movedim(last, -1).shape).movedim(-1, last)
    return like.shape, like.stride()


def deferred(
    maps: Maps, living: Living, shape: tuple[int, ...], last: int | None = None
) -> Deferred:
    """`last` is the dimension of the channels, if the tensor is to have them last in memory."""
    return Deferred.of(Memory(maps, living, last is not None), _form(shape, last))


@lru_cache(1024)
def _form_after(name: str, form: Form, *args: object) -> tuple[Form, bool] | None:
    """What that method makes of a tensor, and whether it is a view. Only numbers may be passed."""
    if not all(type(each) is int for each in tree_leaves(args)):
        return None
    before = torch.empty_strided(*form, device="meta")
    after = getattr(before, name)(*args)
    return (after.shape, after.stride()), torch._C._is_alias_of(after, before)  # type: ignore[attr-defined]


def _reshaping(name: str) -> Callable[..., Tensor]:
    def reshape(x: Deferred, *args: Any, **kwargs: Any) -> Tensor:  # noqa: ANN401
        if torch.compiler.is_compiling():
            return getattr(Tensor, name)(x, *args, **kwargs)  # type: ignore[no-any-return]
        sizes = [tuple(each) if isinstance(each, list | tuple) else each for each in args]
        if (
            kwargs
            or (maps := maps_of(x)) is None
            or not (found := _form_after(name, x._form, *sizes))
        ):
            return getattr(ordinary(x), name)(*args, **kwargs)  # type: ignore[no-any-return]
        form, is_view = found
        if name == "contiguous" and is_view:
            return x
        return Deferred.of(x._memory if is_view else Memory(maps, x._memory.living, False), form)

    return reshape


for _name in _RESHAPES:
    setattr(Deferred, _name, _reshaping(_name))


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
