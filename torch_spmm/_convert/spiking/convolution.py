"""The convolutions of a spiking model, each of which starts a pass over deferred maps."""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module

from ..walker import Decision, Survey
from .deferred import SCOPE, Deferred, Living, deferred, ordinary
from .fusions import are_plain, images_of, packed_copy
from .kinds import operators_are_watched
from .maps import Affine, Maps

# With fewer outputs, deferring costs more time in Python than it saves on the device.
LEAST_OUTPUTS = 1 << 20

GAIN = "faster on large inputs, as what follows it becomes one pass"


def uses_tf32(kind: Any) -> bool:  # noqa: ANN401
    """Of `torch.backends.cudnn.conv` or `torch.backends.cuda.matmul`."""
    return bool(kind.fp32_precision == "tf32")


def _is_eager() -> bool:
    """Whether no compiler, tracer, transform or counter watches the operators."""
    return not (
        torch._C._dynamo.eval_frame.get_eval_frame_callback()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or operators_are_watched()
    )


def _is_channels_last(x: Tensor) -> bool:
    return (
        x.dim() == 4
        and x.is_contiguous(memory_format=torch.channels_last)
        and not x.is_contiguous()
    )


def _computed_in(x: Tensor) -> torch.dtype:
    casts = x.is_floating_point() and x.dtype != torch.float64
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if casts and torch.is_autocast_enabled(kind) else x.dtype


class Convolution(Module):
    """Goes before a convolution. It leaves the product to PyTorch, in channels-last order."""

    in_channels: int
    out_channels: int
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: str | tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    padding_mode: str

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
        living = None if torch.compiler.is_compiling() else self._living(input, weight, bias)
        if living is None:
            return self._undeferred(input, weight, bias)
        (images, channels, *pixels), rank = input.shape, weight.dim() - 2
        is_last = _is_channels_last(input) or _is_channels_last(weight)
        if (source := images_of(input, rank)) is None:
            plain = ordinary(input)
            rows = plain.movedim(1, -1)
            is_packed = rows.is_contiguous()  # it is read at once, so it needs no copy
            source = (
                Affine(rows.flatten(1, -2)) if is_packed else packed_copy(plain, images, channels)
            )
        result, scale = self._of_maps(source, [1, *pixels][-2:], weight, _computed_in(input))
        wide = torch.promote_types(result.dtype, torch.float32)
        shift = None if bias is None else bias.to(wide, copy=True)
        shape = images, len(weight), *result.shape[3 - rank : 3]
        maps = Affine(result.contiguous().flatten(1, 2), scale, shift)
        return deferred(maps, living, shape, 1 if is_last else None)

    def _undeferred(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return super()._conv_forward(input, weight, bias)  # type: ignore[misc, no-any-return]

    def _living(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Living | None:
        """The forward's deferred tensors, if this call is to add one."""
        is_deferred = isinstance(x, Deferred)
        if not is_deferred:
            if (
                type(x) is not Tensor
                or x.device.type not in ("cpu", "cuda")
                or torch.jit.is_tracing()
            ):
                return None
            if x.numel() * self.out_channels < LEAST_OUTPUTS * self.in_channels * math.prod(
                self.stride
            ):
                return None
        if (living := SCOPE.current()) is None or not _is_eager() or not self._is_plain():
            return None
        device, dtype = x.device, _computed_in(x)
        if not are_plain(device, None if is_deferred else x, weight, bias):
            return None
        fits = x.dim() == weight.dim() and x.shape[1] == weight.shape[1] and x.numel() > 0
        are_alike = all(each is None or _computed_in(each) == dtype for each in (weight, bias))
        return living if fits and are_alike and living.serves(device) else None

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
        x = source.held(dtype).to(dtype).unflatten(1, pixels).movedim(3, 1)
        padding = self.padding if isinstance(self.padding, str) else (0, *self.padding)[-2:]
        geometry = (1, *self.stride)[-2:], padding, (1, *self.dilation)[-2:]
        filters = weight if weight.dim() == 4 else weight.unsqueeze(2)
        return F.conv2d(x, filters, None, *geometry).movedim(1, 3), None

    def _visited(self, packed: Tensor, pixels: list[int]) -> Tensor:
        """The pixels that a 1x1 filter stops at."""
        down, across = (1, *self.stride)[-2:]
        return packed.unflatten(1, pixels)[:, ::down, ::across]


def _may_halve(weight: Tensor, dtype: torch.dtype) -> bool:
    """Whether spikes times float16 weights, summed in float32, are as exact as cuDNN must be."""
    return (
        weight.is_cuda
        and dtype == weight.dtype == torch.float32
        and torch.backends.cudnn.enabled
        and uses_tf32(torch.backends.cudnn.conv)
        and not torch.backends.cuda.matmul.allow_fp16_accumulation
        and torch.cuda.get_device_capability(weight.device)[0] >= 8
    )


class Conv1d(Convolution, torch.nn.Conv1d): ...


class Conv2d(Convolution, torch.nn.Conv2d): ...


SUBCLASSES: list[type[Module]] = [Conv1d, Conv2d]
