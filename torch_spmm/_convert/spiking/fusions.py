"""What joins the pass over deferred maps: norms, neurons, pools and sums.

Each rule reads its other operands at once, so a later write into them cannot reach its result.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .deferred import RULES, Deferred, Memory, deferred, maps_of
from .dynamics import Dynamics
from .maps import Affine, Maps, Pool, Spikes, fired, wide


def are_plain(device: torch.device | None, *tensors: Tensor | None) -> bool:
    """Whether they are dense tensors on the device, from which no gradient is wanted."""
    has_grad = torch.is_grad_enabled()
    for each in tensors:
        if each is None:
            continue
        is_dense = type(each) in (Tensor, torch.nn.Parameter) and each.layout is torch.strided
        if not is_dense or each.device != device or (has_grad and each.requires_grad):
            return False
    return True


@lru_cache(1024)
def _channel_dim(shape: tuple[int, ...], pixels: int, channels: int) -> int | None:
    dims = (i for i, size in enumerate(shape) if size == channels)
    return next((i for i in dims if math.prod(shape[i + 1 :]) == pixels), None)


def images_of(x: object, rank: int | None = None) -> Maps | None:
    """The maps of a tensor `[images, channels, ...]`, with `rank` more dimensions."""
    if (maps := maps_of(x)) is None or not isinstance(x, Deferred):
        return None
    shape = x._form[0]
    fits = len(shape) > 2 and rank in (None, len(shape) - 2)
    return maps if fits and shape[:2] == maps.shape[::2] else None


def packed_copy(x: Tensor, images: int, channels: int) -> Affine:
    return Affine(torch.ops.spmm._transposed.default(x.reshape(images, channels, -1), x.dtype))


def _beside(x: Deferred, other: object, shape: tuple[int, int, int]) -> Maps | None:
    """Another operand as maps of that shape."""
    if isinstance(other, Deferred):
        maps = maps_of(other)
        return maps if maps is not None and maps.shape == shape else None
    if not isinstance(other, Tensor) or not are_plain(x._memory.living.device, other):
        return None
    return packed_copy(other, shape[0], shape[2]) if other.is_floating_point() else None


def _like(x: Deferred, maps: Maps, pixels: Sequence[int]) -> Deferred:
    """The result of a layer on images, which follows the memory format of its input."""
    memory = x._memory
    return deferred(maps, memory.living, (*x._form[0][:2], *pixels), 1 if memory.is_last else None)


def fire(
    x: Tensor, state: list[Tensor], dynamics: Dynamics, *, hides_state: bool = False
) -> list[Tensor]:
    """The spikes of all steps of `x`, and the state after them.

    With `hides_state` the caller does not hand the state out, so it may have any strides.
    """
    may_join = not torch.compiler.is_compiling()
    if (
        may_join
        and isinstance(x, Deferred)
        and (joined := _fire_maps(x, state, dynamics, hides_state))
    ):
        return joined
    results: list[Tensor] = torch.ops.spmm._neurons.default(
        x, state, *dynamics.arguments(), [], [], 1, "spikes", 0
    )
    return results


def _fire_maps(
    x: Deferred, state: list[Tensor], dynamics: Dynamics, hides_state: bool
) -> list[Tensor] | None:
    maps, shape, living = maps_of(x), x._form[0], x._memory.living
    if maps is None or (channels := _channel_dim(shape[1:], *maps.shape[1:])) is None:
        return None
    tensors = [each for each in dynamics.parameters.values() if isinstance(each, Tensor)]
    are_shared = all(each.numel() == 1 and each.dim() < min(len(shape), 5) for each in tensors)
    if not are_shared or not are_plain(living.device, *tensors):
        return None
    step = maps.shape[0] // shape[0], *maps.shape[1:]
    given = [_beside(x, each, step) for each in state if each.shape == shape[1:]]
    if len(first := [each for each in given if each is not None]) < len(state):
        return None
    spikes, *reached = fired(maps, shape[0], first, dynamics)
    last = channels if hides_state else None
    return [
        deferred(spikes, living, shape),
        *(deferred(e, living, shape[1:], last) for e in reached),
    ]


def _batch_norm(
    input: Deferred,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor | None:
    maps, norm = images_of(input), (running_mean, running_var, weight, bias)
    if maps is None or training or running_mean is None or running_var is None:
        return None
    shapes = {each.shape for each in norm if each is not None}
    fits = shapes == {maps.shape[2:]} and running_mean.dtype in (maps.dtype, wide(maps.dtype))
    if not fits or not are_plain(input._memory.living.device, *norm):
        return None
    x = maps.affine()
    folded = torch.ops.spmm._folded_norm.default(*norm, eps, x.scale, x.shift)
    return _like(input, Affine(x.data, *folded), input._form[0][2:])


def _pair(value: object) -> tuple[int, ...]:
    sizes = tuple(value) if isinstance(value, list | tuple) else (value,)
    sizes = sizes * 2 if len(sizes) == 1 else sizes
    return sizes if len(sizes) == 2 and all(type(each) is int for each in sizes) else ()


def _pool_of(
    x: Deferred, sizes: object, strides: object, paddings: object, divisor: int | None
) -> Pool | None:
    """None for arguments that PyTorch refuses. No `divisor` takes the mean."""
    size, stride, padding = _pair(sizes), _pair(strides or sizes), _pair(paddings)
    if not (size and stride and padding):
        return None
    rows, columns = x._form[0][2:]
    axes = [*zip((rows, columns), size, stride, padding, strict=True)]
    if not all(s > 0 and 0 <= 2 * p <= k and 0 < k <= n + 2 * p for n, k, s, p in axes):
        return None
    height, width = ((n + 2 * p - k) // s + 1 for n, k, s, p in axes)
    divisor = math.prod(size) if divisor is None else divisor
    return Pool((rows, columns), (height, width), (*size, *stride, *padding), divisor)


def _max_window(
    input: Deferred,
    kernel_size: object,
    stride: object = None,
    padding: object = 0,
    dilation: object = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pool | None:
    is_plain = _pair(dilation) == (1, 1) and not ceil_mode
    return _pool_of(input, kernel_size, stride, padding, 0) if is_plain else None


def _mean_window(
    input: Deferred,
    kernel_size: object,
    stride: object = None,
    padding: object = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Pool | None:
    is_even = not ceil_mode and (count_include_pad or _pair(padding) == (0, 0))
    is_plain = is_even and (divisor_override is None or divisor_override > 0)
    return _pool_of(input, kernel_size, stride, padding, divisor_override) if is_plain else None


def _pooled(
    pool: Callable[..., Tensor],
    window: Callable[..., Pool | None] | None,
    input: Deferred,
    *args: object,
    **kwargs: object,
) -> Tensor | None:
    if (maps := images_of(input, 2)) is None:
        return None
    takes_pool = isinstance(maps, Spikes) and maps.takes_pool()
    if (
        isinstance(maps, Spikes)
        and takes_pool
        and window
        and (joined := window(input, *args, **kwargs))
    ):
        return _like(input, maps.pooled(joined), joined.outputs)
    images = maps.packed().unflatten(1, input._form[0][2:]).movedim(3, 1)
    result = pool(images, *args, **kwargs).movedim(1, 3).contiguous()
    return _like(input, Affine(result.flatten(1, 2)), result.shape[1:3])


def _sum(*operands: Any, **options: object) -> Deferred | None:  # noqa: ANN401
    if options or len(operands) != 2 or not all(isinstance(each, Tensor) for each in operands):
        return None
    first, second = operands
    x, other = (first, second) if isinstance(first, Deferred) else (second, first)
    if (maps := maps_of(x)) is None or (other.shape, other.dtype) != (x._form[0], maps.dtype):
        return None
    if not (x is first or first.is_contiguous()) or (term := _beside(x, other, maps.shape)) is None:
        return None
    form = x._form if x is first else (first.shape, first.stride())
    total: Maps
    if isinstance(maps, Spikes) and maps.takes_sum() and term is not maps:
        total = maps.plus(term)
    elif isinstance(term, Spikes) and term.takes_sum() and term is not maps:
        total = term.plus(maps)
    else:
        total = maps.affine().plus(term.packed())
    return Deferred.of(Memory(total, x._memory.living, x is first and x._memory.is_last), form)


def _sum_in_place(*operands: Any, **options: object) -> Tensor | None:  # noqa: ANN401
    x: Tensor = operands[0]
    if not isinstance(x, Deferred) or (total := _sum(*operands, **options)) is None:
        return None
    x._memory.contents = total._memory.contents
    return x


def _as_method(name: str, *args: Any, **kwargs: Any) -> Tensor | None:  # noqa: ANN401
    return getattr(args[0], name)(*args[1:], **kwargs) if args and not kwargs else None


def _dropout(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor | None:
    return input if not training and 0 <= p <= 1 else None


RULES |= {
    F.batch_norm: _batch_norm,
    F.max_pool2d: partial(_pooled, F.max_pool2d, _max_window),
    F.avg_pool2d: partial(_pooled, F.avg_pool2d, _mean_window),
    F.adaptive_avg_pool2d: partial(_pooled, F.adaptive_avg_pool2d, None),
    F.dropout: _dropout,
    F.dropout2d: _dropout,
    torch.flatten: partial(_as_method, "flatten"),
    torch.reshape: partial(_as_method, "reshape"),
    torch.add: _sum,
    Tensor.add: _sum,
    Tensor.add_: _sum_in_place,
}
