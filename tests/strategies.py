"""Hypothesis strategies for operands. Hypothesis draws the shapes, and a seed for the contents."""

import numpy as np
import torch
from hypothesis import strategies as st
from support import arrays, from_arrays, one_element_in, random_csr
from tile_support import stored

DTYPES = st.sampled_from([torch.float32, torch.float16, torch.bfloat16, torch.float64])
HALVES = st.sampled_from([torch.float16, torch.bfloat16])
WAYS = st.sampled_from(["n", "t", "unaligned", "spaced"])
_INDICES = st.sampled_from([torch.int32, torch.int64])
# Tiles, chunks and warps are powers of two, or three times one; the others are from the rules.
_BOUNDARIES = sorted({*(f << p for p in range(15) for f in (1, 3)), 40, 100, 602, 2560})


def sizes(most, least=0):
    near = (each + step for each in _BOUNDARIES for step in (0, -1, 1))
    edges = [each for each in dict.fromkeys(near) if least <= each <= most]
    return st.sampled_from(edges[::-1]) | st.integers(least, most)


def seed(draw):
    torch.manual_seed(draw(st.integers(0, 1 << 30)))


@st.composite
def row_lengths(draw, rows, most_entries):
    """Even, skewed, mostly empty or in clusters, with perhaps one row that dwarfs the rest."""
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    typical = draw(sizes(min(most_entries // max(rows, 1), 1100)))
    factors = {
        "even": lambda: np.ones(rows),
        "skewed": lambda: random.pareto(1.2, rows).clip(max=30) / 3,
        "mostly empty": lambda: 8 * (random.random(rows) < 0.1),
        "clusters": lambda: np.repeat(random.choice([0, 0.1, 3], rows // 37 + 1), 37)[:rows],
    }[draw(st.sampled_from(["skewed", "even", "mostly empty", "clusters"]))]()
    lengths = (typical * factors).astype(np.int64)
    if rows and draw(st.booleans()):
        lengths[draw(st.integers(0, rows - 1))] = draw(sizes(most_entries // 2))
    return lengths


@st.composite
def sparse(draw, rows, columns, device, dtype, most_entries=40_000):
    """With unsorted and repeated columns, in arrays of any index type, offset and stride."""
    lengths = draw(row_lengths(rows, most_entries if columns else 0))
    a = random_csr(lengths, max(columns, 1), device, dtype)
    crow, col, values = arrays(a)
    views = st.sampled_from([lambda x: x, one_element_in, lambda x: x.repeat_interleave(2)[::2]])
    parts = crow.to(draw(_INDICES)), col.to(draw(_INDICES)), values
    return from_arrays(*(draw(views)(each) for each in parts), (rows, columns))


@st.composite
def dense(draw, rows, columns, device, dtype):
    return stored(torch.randn(rows, columns).to(device, dtype), draw(WAYS))
