"""The convolutions of a spiking model, each of which starts a pass over deferred maps."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.cuda import is_current_stream_capturing as is_capturing
from torch.nn import Module

from ..._tensors import DTYPES
from ..walker import Decision, Survey
from .deferred import SCOPE, Deferred, Living, deferred, ordinary
from .fusions import are_plain, images_of, packed_copy
from .kinds import operators_are_watched
from .maps import Affine, Maps, wide

# Deferring a layer takes 0.3 to 0.7 ms in Python. A forward defers at most one convolution for each
# so many outputs of those that it has run, and none with less than a small part of that itself.
OUTPUTS_FOR_EACH = {"cpu": 1 << 20, "cuda": 14_000_000}
_SMALLEST_SHARE = 16
# Outside a CUDA graph's capture that time recurs at every call, and a GPU runs ahead of the host.
# Only a layer of so many shares is sure to hide it: on an H200, one of 5 lost 15% in a Spikformer.
_EAGER_SHARES = 8

GAIN = "faster on large inputs, as what follows it becomes one pass"


def uses_tf32(kind: str) -> bool:
    """Whether PyTorch lets a float32 "conv" or "matmul" do so on a GPU."""
    return torch._C._get_fp32_precision_getter("cuda", kind) == "tf32"


def _is_eager() -> bool:
    """Whether no compiler, tracer, transform or counter watches the operators."""
    return not (
        torch._C._dynamo.eval_frame.get_eval_frame_callback()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or operators_are_watched()
    )


def _is_channels_last(x: Tensor) -> bool:
    if isinstance(x, Deferred):
        return x._memory.is_last
    return not x.is_contiguous() and x.is_contiguous(memory_format=torch.channels_last)


@cache
def _has_tf32(device: torch.device) -> bool:
    return torch.cuda.get_device_capability(device)[0] >= 8


def prefers_channels_last(device: torch.device, dtype: torch.dtype) -> bool:
    """Off the tensor cores, cuDNN is slower in that order."""
    if device.type == "cpu":
        return True
    is_tf32 = dtype is torch.float32 and uses_tf32("conv") and _has_tf32(device)
    return torch._C._get_cudnn_enabled() and (is_tf32 or dtype.itemsize == 2)


class Convolution(Module):
    """Goes before a convolution. It leaves the product to PyTorch, in channels-last order."""

    in_channels: int
    out_channels: int
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: str | tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    padding_mode: Any

    @classmethod
    def decide(cls, layer: Module, survey: Survey) -> Decision:
        if not Convolution._is_plain(layer):  # type: ignore[arg-type]
            return Decision("it has groups, or padding other than zeros")
        return Decision(GAIN, partial(cls.adopt, layer))

    @classmethod
    def adopt(cls, layer: Any) -> Module:  # noqa: ANN401
        layer.__class__ = cls
        return layer  # type: ignore[no-any-return]

    def _is_plain(self) -> bool:
        return self.groups == 1 and self.padding_mode == "zeros" and len(self.kernel_size) < 3

    def is_pointwise(self) -> bool:
        is_padded = not isinstance(self.padding, str) and any(self.padding)
        return set(self.kernel_size) == {1} and self.groups == 1 and not is_padded

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        is_traced = torch.compiler.is_compiling() or torch._C._is_tracing()
        if is_traced or (found := self._deferral(input, weight, bias)) is None:
            return self._undeferred(input, weight, bias)
        (living, dtype), (images, channels, *pixels) = found, input.shape
        living.convolutions += 1
        is_last = _is_channels_last(input) or _is_channels_last(weight)
        if (source := images_of(input)) is None:
            plain = ordinary(input)
            rows = plain.movedim(1, -1)
            is_packed = rows.is_contiguous()  # it is read at once, so it needs no copy
            source = (
                Affine(rows.flatten(1, -2)) if is_packed else packed_copy(plain, images, channels)
            )
        result, scale = self._of_maps(source, [1, *pixels][-2:], weight, dtype)
        shift = None if bias is None else bias.to(wide(dtype), copy=True)
        *_, rows_after, columns_after, outputs = result.shape
        maps = Affine(result.contiguous().view(images, -1, outputs), scale, shift)
        shape = images, outputs, *(rows_after, columns_after)[-len(pixels) :]
        return deferred(maps, living, shape, 1 if is_last else None)

    def _undeferred(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return super()._conv_forward(input, weight, bias)  # type: ignore[misc, no-any-return]

    def _deferral(
        self, x: Tensor, weight: Tensor, bias: Tensor | None
    ) -> tuple[Living, torch.dtype] | None:
        """If the result is to be deferred, its forward's tensors and the dtype of the product."""
        if type(x) not in (Tensor, Deferred) or x.dim() != weight.dim():
            return None
        shape, kind = x.shape, "cuda" if weight.is_cuda else "cpu"
        outputs = (
            shape.numel() * self.out_channels // (self.in_channels * math.prod(self.stride) or 1)
        )
        needed = OUTPUTS_FOR_EACH[kind]
        if _SMALLEST_SHARE * outputs < needed or (living := SCOPE.current()) is None:
            return None
        living.outputs += outputs
        if kind == "cuda" and outputs < _EAGER_SHARES * needed and not is_capturing():
            return None
        if living.outputs < (living.convolutions + 1) * needed:
            return None
        device, dtypes = (
            x.device,
            {x.dtype, weight.dtype, weight.dtype if bias is None else bias.dtype},
        )
        if torch.is_autocast_enabled(kind) and dtypes <= {*DTYPES} - {torch.float64}:
            dtypes = {torch.get_autocast_dtype(kind)}
        dtype = dtypes.pop()
        fits = (
            not dtypes and dtype in DTYPES and shape[1] == weight.shape[1] and device.type == kind
        )
        if not (fits and self._is_plain() and _is_eager() and prefers_channels_last(device, dtype)):
            return None
        is_plain = are_plain(device, x if type(x) is Tensor else None, weight, bias)
        return (living, dtype) if is_plain and living.serves(device) else None

    def _of_maps(
        self, source: Maps, pixels: list[int], weight: Tensor, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor | None]:
        """The product as `[images, rows, columns, channels]`, and a scale that it still needs."""
        if self.is_pointwise() and _may_halve(weight, dtype):
            spikes = source.held(torch.float16)
            if spikes.dtype == torch.float16:
                halves, scales = torch.ops.spmm._halved_rows.default(weight.flatten(1))
                x = self._visited(spikes, pixels)
                result = torch.mm(x.flatten(0, 2), halves.t(), out_dtype=torch.float32)
                return result.unflatten(0, x.shape[:3]), scales
        (images, size, channels), columns = source.shape, pixels[1]
        strides = size * channels, 1, columns * channels, channels
        x = source.cast(dtype).as_strided((images, channels, *pixels), strides)
        padding = self.padding if isinstance(self.padding, str) else (0, *self.padding)[-2:]
        geometry: Any = (1, *self.stride)[-2:], padding, (1, *self.dilation)[-2:]
        filters = weight if weight.dim() == 4 else weight.unsqueeze(2)
        with _without_trials(x):
            return torch.conv2d(x, filters, None, *geometry).permute(0, 2, 3, 1), None

    def _visited(self, packed: Tensor, pixels: list[int]) -> Tensor:
        """The pixels that a 1x1 filter stops at."""
        down, across = (1, *self.stride)[-2:]
        return torch.unflatten(packed, 1, pixels)[:, ::down, ::across]


@contextmanager
def _without_trials(x: Tensor) -> Iterator[None]:
    """cuDNN cannot time its algorithms in a capture, which may be the first to see this order."""
    pauses = x.is_cuda and torch._C._get_cudnn_benchmark() and is_capturing()
    if pauses:
        torch._C._set_cudnn_benchmark(False)
    try:
        yield
    finally:
        if pauses:
            torch._C._set_cudnn_benchmark(True)


def _may_halve(weight: Tensor, dtype: torch.dtype) -> bool:
    """Whether spikes times float16 weights, summed in float32, are as exact as cuDNN must be."""
    return (
        weight.is_cuda
        and dtype == weight.dtype == torch.float32
        and uses_tf32("conv")
        and not torch.backends.cuda.matmul.allow_fp16_accumulation
    )


class Conv1d(Convolution, torch.nn.Conv1d): ...


class Conv2d(Convolution, torch.nn.Conv2d): ...


SUBCLASSES: list[type[Module]] = [Conv1d, Conv2d]
