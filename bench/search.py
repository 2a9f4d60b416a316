"""Random cases over the operators and layers, to find where PyTorch is faster.

Every case runs with default settings, beside what a user would otherwise call. Sizes are uniform
in their logarithm, so extreme shapes are as likely as square ones.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from random import Random

from . import sweeps
from .registry import OPS, Point

Keys = dict[str, object]

# The most elements of an operand. A case does at most 64 times as many multiplications.
MOST_ELEMENTS = {"cpu": 1 << 20, "cuda": 1 << 24}


class Draws(Random):
    def size(self, most: float, least: int = 1) -> int:
        """Half of them are rounded down to a power of two, as aligned sizes take other paths."""
        power = self.uniform(math.log2(least), math.log2(max(most, least)))
        return max(least, round(2 ** (int(power) if self.flag() else power)))

    def flag(self) -> bool:
        return self.random() < 0.5

    def dtype(self) -> str:
        return self.choice(["float32", "float32", "float64", "float16", "bfloat16"])

    def skewed(self, rows: int, columns: int, most: float) -> str:
        entries = self.size(min(most, rows * columns / 2), least=min(64, rows * columns))
        return f"skewed{rows}x{columns}x{entries}by{self.choice([1, 1, 3, 20])}"


def _sparse_times_dense(draw: Draws, most: int, widest: int = 1024) -> Keys:
    width = draw.size(widest)
    rows, columns = (draw.size(4 * most / width) for _ in range(2))
    return {
        "matrix": draw.skewed(rows, columns, min(most, 16 * most / width)),
        "width": width,
        "dtype": draw.dtype(),
        "column_major": draw.flag(),
        "format": draw.choice(["csr", "coo", "csc"]),
        "peers": "torch",
    }


def _attention(draw: Draws, most: int) -> Keys:
    heads, features = draw.size(16), draw.size(64)
    keys = _sparse_times_dense(draw, most // (heads * features), widest=1)
    score = draw.choice(["dot", "additive", "gatv2"])
    return keys | {"width": heads * features, "heads": heads, "score": score}


def _pruned_layer(draw: Draws, most: int) -> Keys:
    sides = [side := draw.size(most / 16), draw.size(4 * most / side)]
    draw.shuffle(sides)
    matrix = draw.skewed(sides[0], sides[1], most)
    width = draw.size(min(most / max(sides), 64 * most / math.prod(sides), 4096))
    return {"matrix": matrix, "width": width, "dtype": draw.dtype(), "bias": draw.flag()}


def _sparse_times_sparse(draw: Draws, most: int) -> Keys:
    """The skew piles entries up in columns, each of which costs the square of their number."""
    rows, columns = draw.size(most), draw.size(most)
    matrix = draw.skewed(rows, columns, max(4 * math.sqrt(most), min(most, 16 * most / rows)))
    return {"matrix": matrix, "transposed": True, "dtype": draw.choice(["float32", "float64"])}


def _blocks(draw: Draws, most: int) -> Keys:
    block = draw.choice([2, 4, 16, 32, 64])
    size = block * draw.size(2 * math.sqrt(most) / block)
    keys = {"size": size, "block": block, "width": draw.size(256), "dtype": draw.dtype()}
    return keys | {"sparsity": draw.choice([0.5, 0.9]), "peers": "torch"}


def _dense_stored(draw: Draws, most: int, sparsities: Sequence[float]) -> Keys:
    first = draw.size(most / 4)
    second = draw.size(4 * most / first)
    third = draw.size(min(4 * most / max(first, second), 256 * most / (first * second)))
    size, width, columns = draw.sample([first, second, third], 3)
    return {
        "size": size,
        "width": width,
        "columns": columns,
        "sparsity": draw.choice(sparsities),
        "dtype": draw.dtype(),
        "layout": draw.choice(["nn", "nt", "tn", "tt"]),
        "bias": draw.flag(),
        "uncalibrated": True,
    }


def _neurons(draw: Draws, most: int) -> Keys:
    size = draw.size(2 * math.sqrt(most))
    width = draw.size(min(most / size, 16 * most / size**2, 1024))
    steps = draw.size(min(most / (size * width), 200))
    return {"size": size, "width": width, "steps": steps, "synapse": draw.flag(), "peers": "loop"}


_tiles = partial(_dense_stored, sparsities=(0, 0.5, 0.9, 0.99))
_spikes = partial(_dense_stored, sparsities=(0, 0.7, 0.95, 0.995))
FAMILIES: dict[str, Callable[[Draws, int], Keys]] = {
    **dict.fromkeys(
        ["csr_mm", "prepared", "coo_mm", "csc_mm", "times_prepared", "enabled_mm", "sddmm"],
        _sparse_times_dense,
    ),
    "attention": _attention,
    "linear": _pruned_layer,
    "spgemm": _sparse_times_sparse,
    "bsr_mm": _blocks,
    **dict.fromkeys(["tile_mm", "gemm", "tile_linear"], _tiles),
    **dict.fromkeys(["spike_mm", "spike_linear"], _spikes),
    **dict.fromkeys(["lif", "recurrent_lif"], _neurons),
}


def points(seed: int, cases: int, ops: Sequence[str], device: str) -> Iterator[Point]:
    """The ops take turns. The nth case of one does not depend on which others are drawn."""
    draws = {op: Draws(f"{seed} {op}") for op in ops}
    for op in islice(cycle(ops), cases):
        keys = FAMILIES[op](draws[op], MOST_ELEMENTS[device])
        axes = {name: [value] for name, value in keys.items() if name in OPS[op].keys}
        yield from sweeps.points({"op": [op], **axes}, None)
