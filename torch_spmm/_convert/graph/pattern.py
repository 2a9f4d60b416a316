"""A graph's edges as CSR arrays, and the values that layers give their entries.

Removing the given self loops would need a wait for the device. So where PyG replaces them by its
own, attention masks them, and a product parks them in one more row, which it drops from its result.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

_ops = torch.ops.spmm


def _as(values: Tensor, dtype: torch.dtype) -> Tensor:
    return values if values.dtype is dtype else values.to(dtype)


class Pattern:
    """Row i holds the edges into node i, and each of the first `loops` rows ends with a new loop.

    `order` has each entry's edge number, and the new loops count on from the given edges. What
    follows from the indices alone is kept, for the other layers that share the pattern.
    """

    crow: Tensor
    col: Tensor
    row: Tensor
    order: Tensor

    def __init__(self, edges: Tensor, rows: int, columns: int, loops: int, *options: bool) -> None:
        """The arguments are those of `_edges_as_csr`."""
        arrays = _ops._edges_as_csr.default(edges, rows, columns, loops, *options)
        self.crow, self.col, self.row, self.order = arrays
        self.loops = loops
        self._kept: dict[tuple[str, torch.dtype], Tensor] = {}

    def _weights(
        self,
        dtype: torch.dtype,
        by_number: Tensor | None = None,
        *,
        edge: float = 1.0,
        new_loop: float = 1.0,
        given_loop: float | None = None,
    ) -> Tensor:
        """In float64 if `dtype` is, and else in float32."""
        result: Tensor = _ops._entry_weights.default(
            self.row, self.col, self.order, by_number, self.loops, edge, new_loop, given_loop,
            dtype is torch.float64,
        )  # fmt: skip
        return result

    def _scaled(self, weights: Tensor, dtype: torch.dtype) -> Tensor:
        return _as(_ops._scaled_by_degree.default(self.crow, self.row, self.col, weights), dtype)

    def values(self, weights: Tensor | None, dtype: torch.dtype) -> Tensor:
        """Of a pattern with no new loops: the edges' weights, or ones."""
        if weights is not None:
            return _as(self._weights(dtype, weights), dtype)
        if (ones := self._kept.get(("ones", dtype))) is None:
            ones = self._kept["ones", dtype] = torch.ones_like(self.col, dtype=dtype)
        return ones

    def normalized(self, dtype: torch.dtype) -> Tensor:
        """D^-1/2 A D^-1/2 of edges without weights."""
        if (values := self._kept.get(("normalized", dtype))) is None:
            values = self._kept["normalized", dtype] = self._scaled(self._weights(dtype), dtype)
        return values

    def _last_loops(self) -> Tensor:
        """The edge number of each node's last parked loop, or -1."""
        if (last := self._kept.get(("last loops", torch.int64))) is None:
            numbers = self.order.long().masked_fill(self.row != self.loops, -1)
            last = numbers.new_full((self.loops,), -1)
            last.scatter_reduce_(0, self.col.long(), numbers, "amax")
            self._kept["last loops", torch.int64] = last
        return last

    def normalized_weights(self, weights: Tensor, fill: float, *, adds_to_loops: bool) -> Tensor:
        """D^-1/2 A D^-1/2, where a new loop weighs `fill`.

        Unless it adds to a node's given loops, it takes the weight of the last parked one.
        """
        dtype = weights.dtype
        if self.loops and adds_to_loops:
            weights = pad(weights, (0, self.loops), value=fill)
        elif self.loops:
            loop_weights = pad(weights, (0, 1), value=fill)[self._last_loops()]
            weights = torch.cat((weights, loop_weights))
        return self._scaled(self._weights(dtype, weights), dtype)

    def _repeats(self) -> Tensor:
        """Whether an earlier entry joins the same two different nodes."""
        keys, places = (self.row.long() << 32 | self.col).sort(stable=True)
        is_repeat = torch.zeros_like(keys, dtype=torch.bool)
        is_repeat.scatter_(0, places[1:], keys[1:] == keys[:-1])
        return is_repeat & (self.row != self.col)

    def mask(self, dtype: torch.dtype, *, merges_repeats: bool = False) -> Tensor:
        """A bias for attention, which is -inf for each given loop and 0 for the other entries."""
        key = "merging mask" if merges_repeats else "mask", dtype
        if (mask := self._kept.get(key)) is None:
            mask = _as(self._weights(dtype, edge=0.0, new_loop=0.0, given_loop=-math.inf), dtype)
            if merges_repeats:
                mask.masked_fill_(self._repeats(), -math.inf)
            self._kept[key] = mask
        return mask

    def over_neighbours(self, by_edge: Tensor, reduce: str) -> Tensor:
        """For each new loop, the sum or mean of `by_edge`, [E, H], over its node's other edges."""
        is_loop = (self.row == self.col).unsqueeze(1)
        counted = pad(pad(by_edge, (0, 0, 0, self.loops)), (0, 1), value=1.0)
        entries = counted.index_select(0, self.order).masked_fill(is_loop, 0)
        entries = entries if entries.dtype is torch.float64 else entries.float()
        places = torch.arange(entries.shape[0], device=entries.device)
        ones = self.values(None, entries.dtype)
        totals = _ops.csr_mm_arrays.default(self.crow, places, ones, entries)[: self.loops]
        sums, counts = totals[:, :-1], totals[:, -1:]
        return _as(sums / counts.clamp(min=1) if reduce == "mean" else sums, by_edge.dtype)
