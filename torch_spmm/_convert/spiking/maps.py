"""Feature maps in channels-last order, which are computed only once it is known what follows.

Their values never change. They share no memory with a tensor that the model's own code can reach,
and they take no part in autograd.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from .dynamics import Dynamics

_LARGEST_COUNT = {torch.uint8: 255, torch.float16: 2048}
_count_variables = cache(torch.ops.spmm._neuron_variables.default)


def wide(dtype: torch.dtype) -> torch.dtype:
    """That of membranes, scales and shifts."""
    return dtype if dtype is torch.float64 else torch.float32


class Maps:
    shape: tuple[int, int, int]  # images, pixels, channels
    dtype: torch.dtype
    top: int | None = None  # if they are all whole numbers from 0 to this

    def held(self, wish: torch.dtype) -> Tensor:
        """As they are stored, which is as `wish` if that is exact and they are computed now."""
        raise NotImplementedError

    def packed(self) -> Tensor:
        return self.cast(self.dtype)

    def cast(self, dtype: torch.dtype) -> Tensor:
        held = self.held(dtype)
        return held if held.dtype is dtype else held.to(dtype)

    def affine(self) -> "Affine":
        return Affine(self.packed(), top=self.top)


class Affine(Maps):
    """`data * scale + shift`, with one of each for a channel."""

    def __init__(
        self,
        data: Tensor,
        scale: Tensor | None = None,
        shift: Tensor | None = None,
        top: int | None = None,
    ) -> None:
        images, pixels, channels = data.shape
        self.shape, self.dtype, self.top = (images, pixels, channels), data.dtype, top
        self.data, self.scale, self.shift = data, scale, shift

    def held(self, wish: torch.dtype) -> Tensor:
        if self.scale is not None or self.shift is not None:
            self.data, self.scale, self.shift = self._scaled_plus(self.shift), None, None
        return self.data

    def affine(self) -> "Affine":
        return self

    def plus(self, other: Tensor) -> "Affine":
        return Affine(self._scaled_plus(other), None, self.shift)

    def _scaled_plus(self, term: Tensor | None) -> Tensor:
        out = torch.empty_like(self.data)
        if term is None:
            return torch.mul(self.data, 1 if self.scale is None else self.scale, out=out)
        if self.scale is None:
            return torch.add(self.data, term, out=out)
        return torch.addcmul(term, self.data, self.scale, out=out)


class Pool(NamedTuple):
    inputs: tuple[int, int]  # rows and columns, as are the next
    outputs: tuple[int, int]
    window: tuple[int, ...]  # the sizes, the strides and the paddings
    divisor: int  # of a window's sum; 0 takes its maximum


class _Firing(NamedTuple):
    x: Tensor
    steps: int
    state: list[Tensor]
    dynamics: Dynamics


class _Outcome:
    """The state after a firing, from the first of its results that is computed."""

    source: "Spikes | None" = None
    state: list[Tensor]


class Spikes(Maps):
    """What neurons fire, and then perhaps a pool or a sum."""

    _data: Tensor | None = None
    _pool: Pool | None = None
    _residual: Tensor | None = None

    def __init__(self, firing: _Firing, outcome: _Outcome) -> None:
        images, pixels, channels = firing.x.shape
        self.shape, self.dtype = (images, pixels, channels), firing.x.dtype
        self.top = None if "gain" in firing.dynamics.parameters else 1
        self._firing, self._outcome = firing, outcome

    def takes_pool(self) -> bool:
        return self.takes_sum() and self._pool is None

    def takes_sum(self) -> bool:
        return self._data is None and self._residual is None

    def pooled(self, pool: Pool) -> "Spikes":
        result = Spikes(self._firing, self._outcome)
        result._pool = pool
        result.shape = self.shape[0], pool.outputs[0] * pool.outputs[1], self.shape[2]
        if self.top is not None and pool.divisor != 0:
            result.top = pool.window[0] * pool.window[1] if pool.divisor == 1 else None
        return result

    def plus(self, other: Maps) -> "Spikes":
        result = Spikes(self._firing, self._outcome)
        result.shape, result._pool, result._residual = (
            self.shape,
            self._pool,
            other.held(torch.uint8),
        )
        result.top = None if self.top is None or other.top is None else self.top + other.top
        return result

    def held(self, wish: torch.dtype) -> Tensor:
        if self._data is not None:
            return self._data
        (x, steps, state, dynamics), (images, pixels, channels) = self._firing, self.shape
        pool = self._pool or Pool((1, pixels), (1, pixels), (), 0)
        before, after = ((images // steps, *each, channels) for each in pool[:2])
        is_exact = self.top is not None and self.top <= _LARGEST_COUNT.get(wish, 0)
        out, *reached = torch.ops.spmm._fire_maps.default(
            x.view(steps, *before),
            [each.view(before) for each in state],
            *dynamics.arguments(),
            pool.window,
            pool.divisor,
            None if self._residual is None else self._residual.view(steps, *after),
            wish if is_exact else self.dtype,
        )
        if self._outcome.source is not None:
            self._outcome.source, self._outcome.state = None, reached
        data: Tensor = out.view(self.shape)
        self._data, self._residual = data, None
        del self._firing
        return data


class _Variable(Maps):
    """A part of the state after a firing."""

    def __init__(self, firing: _Firing, outcome: _Outcome, index: int) -> None:
        images, pixels, channels = firing.x.shape
        self.shape = images // firing.steps, pixels, channels
        self.dtype = wide(firing.x.dtype)
        self._outcome, self._index = outcome, index

    def held(self, wish: torch.dtype) -> Tensor:
        if self._outcome.source is not None:
            self._outcome.source.held(torch.uint8)
        return self._outcome.state[self._index].view(self.shape)


def fired(currents: Maps, steps: int, state: list[Maps], dynamics: Dynamics) -> list[Maps]:
    """The spikes and the state of neurons. Each parameter must be one value for all."""
    x = currents.affine()
    own = {k: v.clone() for k, v in dynamics.parameters.items() if isinstance(v, Tensor)}
    own |= {k: v for k, v in (("scale", x.scale), ("bias", x.shift)) if v is not None}
    dynamics = dynamics._replace(parameters=dynamics.parameters | own)
    firing, outcome = (
        _Firing(x.data, steps, [each.packed() for each in state], dynamics),
        _Outcome(),
    )
    spikes = outcome.source = Spikes(firing, outcome)
    count = _count_variables(" ".join(dynamics.parameters), dynamics.timing)
    return [spikes, *(_Variable(firing, outcome, index) for index in range(count))]
