"""Sparsity patterns for the benchmark, from files and from generators."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from torch_spmm._cli.reading import stem
from torch_spmm._load.detect import read
from torch_spmm._load.options import Options

SUFFIXES = (".npz", ".mtx", ".mtx.gz", ".smtx", ".tar.gz")


@dataclass(frozen=True)
class Pattern:
    """Where a matrix has entries. The benchmark draws the values itself."""

    crow: Tensor
    col: Tensor
    columns: int

    @property
    def rows(self) -> int:
        return len(self.crow) - 1

    @property
    def nnz(self) -> int:
        return len(self.col)

    def with_values(self, values: Tensor) -> Tensor:
        """A CSR tensor with int32 index arrays of its own."""
        crow, col = (each.to(torch.int32, copy=True) for each in (self.crow, self.col))
        return torch.sparse_csr_tensor(
            crow, col, values, (self.rows, self.columns), check_invariants=False
        )


def files_in(folder: Path) -> list[Path]:
    found = sorted(path for path in folder.glob("*") if path.name.lower().endswith(SUFFIXES))
    if not found:
        raise ValueError(f"{folder}: expected a folder with {', '.join(SUFFIXES)} files in it")
    return found


def name_of(source: str) -> str:
    """What results call a generated matrix, or a file: g.v1 for data/g.v1.mtx.gz."""
    shuffled = "permuted:" * source.startswith("permuted:")
    return shuffled + stem(Path(source.removeprefix(shuffled)))


def from_file(path: Path, device: str) -> Pattern:
    try:
        a = read(str(path), torch.float64, Options(only_pattern=True))[0].to(device)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    return Pattern(a.crow_indices(), a.col_indices(), a.shape[1])


def _from_sorted_keys(keys: Tensor, rows: int, columns: int) -> Pattern:
    """From the numbers row * columns + column."""
    starts = torch.arange(rows + 1, device=keys.device) * columns
    return Pattern(torch.searchsorted(keys, starts), keys % columns, columns)


def _relabelled(row: Tensor, col: Tensor, size: int, random: torch.Generator) -> Pattern:
    labels = torch.randperm(size, generator=random, device=random.device)
    return _from_sorted_keys((labels[row] * size + labels[col]).unique(), size, size)


def uniform(size: int, per_row: int, as_drawn: bool, random: torch.Generator) -> Pattern:
    """Equal rows of uniformly random columns: distinct and sorted, or just as they were drawn."""
    device = random.device
    if as_drawn:
        col = torch.randint(size, (size, per_row), generator=random, device=device)
    else:
        scores = torch.rand(size, size, generator=random, device=device)
        col = scores.topk(per_row).indices.sort().values
    return Pattern(torch.arange(size + 1, device=device) * per_row, col.flatten(), size)


def rmat(scale: int, random: torch.Generator) -> Pattern:
    """2^scale rows and 16 R-MAT draws per row, with labels shuffled and repeats merged."""
    size, device = 1 << scale, random.device
    bounds = torch.tensor([0.57, 0.19, 0.19], device=device).cumsum(0)
    row = col = torch.zeros(16 * size, dtype=torch.long, device=device)
    for _ in range(scale):
        quadrant = torch.bucketize(torch.rand(16 * size, generator=random, device=device), bounds)
        row, col = 2 * row + quadrant // 2, 2 * col + quadrant % 2
    return _relabelled(row, col, size, random)


def stencil(side: int, device: torch.device) -> Pattern:
    """The 27-point stencil on a cube of side^3 points."""
    axis = torch.arange(side, device=device)
    near = axis[:, None] + torch.arange(-1, 2, device=device)
    near = near.masked_fill((near < 0) | (near >= side), -(side**3))  # drives any sum below zero
    x, y, z = near.view(-1, 1, 1, 3, 1, 1), near.view(-1, 1, 1, 3, 1), near.view(-1, 1, 1, 3)
    col = ((x * side + y) * side + z).view(side**3, 27)
    keys = torch.arange(side**3, device=device)[:, None] * side**3 + col
    return _from_sorted_keys(keys[col >= 0], side**3, side**3)


def scattered(rows: int, columns: int, per_row: int, random: torch.Generator) -> Pattern:
    """So many draws for each row, anywhere in the matrix, with repeats merged."""
    keys = torch.randint(rows * columns, (rows * per_row,), generator=random, device=random.device)
    return _from_sorted_keys(keys.unique(), rows, columns)


def skewed(rows: int, columns: int, draws: int, power: int, random: torch.Generator) -> Pattern:
    """So many draws in all, with repeats merged. A draw's row is u^power of the way down, for a
    uniform u, and its column u^sqrt(power) of the way across; then both are shuffled.
    """
    down, across = torch.rand(2, draws, generator=random, device=random.device, dtype=torch.float64)
    keys = (down**power * rows).long() * columns + (across ** math.sqrt(power) * columns).long()
    return permuted(_from_sorted_keys(keys.unique(), rows, columns), random)


def diagonal(size: int, width: int, in_blocks: bool, device: torch.device) -> Pattern:
    """A full band, or full square blocks, along the diagonal."""
    row = torch.arange(size, device=device)[:, None]
    col = (row // width * width if in_blocks else row - width // 2) + torch.arange(
        width, device=device
    )
    return _from_sorted_keys((row * size + col)[(col >= 0) & (col < size)], size, size)


def communities(size: int, per_row: int, members: int, random: torch.Generator) -> Pattern:
    """A graph whose nodes draw 70% of their entries from a community of so many members.

    A node's weight is u^-0.5, for a uniform u in (0.001, 1). It draws, and is drawn, in proportion
    to that. Labels are shuffled and repeats merged.
    """
    device = random.device

    def chance(count: int) -> Tensor:
        return torch.rand(count, generator=random, device=device, dtype=torch.float64)

    before = torch.nn.functional.pad((0.001 + 0.999 * chance(size)).rsqrt().cumsum(0), (1, 0))

    def drawn(low: Tensor, high: Tensor) -> Tensor:
        places = torch.lerp(low, high, chance(size * per_row))
        return torch.searchsorted(before, places, right=True).sub_(1).clamp_(max=size - 1)

    row = drawn(before[0], before[-1])
    first, is_inside = row // members * members, chance(len(row)) < 0.7
    ends = (first + members).clamp_(max=size)
    col = drawn(before[first * is_inside], before[ends.where(is_inside, size)])
    return _relabelled(row, col, size, random)


def spatial(size: int, per_row: int, random: torch.Generator) -> Pattern:
    """Points of a square grid, each joined to so many at random within a disc that holds twice as
    many. Labels are shuffled.
    """
    side, device = math.isqrt(size - 1) + 1, random.device
    axis = torch.arange(-per_row, per_row + 1, device=device)
    steps = torch.cartesian_prod(axis, axis)
    steps = steps[steps.square().sum(1).argsort(stable=True)[: 2 * per_row]]
    taken = torch.rand(size, len(steps), generator=random, device=device).topk(per_row).indices
    row = torch.arange(size, device=device)[:, None].expand_as(taken)
    across = row % side + steps[taken, 0]
    col = (row // side + steps[taken, 1]) * side + across
    is_inside = (across >= 0) & (across < side) & (col >= 0) & (col < size)
    return _relabelled(row[is_inside], col[is_inside], size, random)


def permuted(pattern: Pattern, random: torch.Generator) -> Pattern:
    rows, columns = (
        torch.randperm(n, generator=random, device=random.device)
        for n in (pattern.rows, pattern.columns)
    )
    keys = rows.repeat_interleave(pattern.crow.diff()) * pattern.columns + columns[pattern.col]
    return _from_sorted_keys(keys.sort().values, pattern.rows, pattern.columns)


def get(source: str, device: str) -> Pattern:
    """A generated pattern by its name, or else the pattern of the file at that path.

    The names are like rmat20, stencil100, uniform4096x40, drawn4096x40, banded9000x7,
    blocks9000x32, scattered100x9000x50, skewed100x9000x5000by3, communities9000x40in500 and
    spatial9000x30. "permuted:" before any of them shuffles both sides.
    """
    random = torch.Generator(device).manual_seed(0)
    if match := re.fullmatch(r"rmat(\d+)", source):
        return rmat(int(match[1]), random)
    if match := re.fullmatch(r"stencil(\d+)", source):
        return stencil(int(match[1]), random.device)
    if match := re.fullmatch(r"(uniform|drawn)(\d+)x(\d+)", source):
        return uniform(int(match[2]), int(match[3]), match[1] == "drawn", random)
    if match := re.fullmatch(r"(banded|blocks)(\d+)x([1-9]\d*)", source):
        return diagonal(int(match[2]), int(match[3]), match[1] == "blocks", random.device)
    if match := re.fullmatch(r"scattered(\d+)x(\d+)x(\d+)", source):
        return scattered(int(match[1]), int(match[2]), int(match[3]), random)
    if match := re.fullmatch(r"skewed(\d+)x(\d+)x(\d+)by(\d+)", source):
        return skewed(int(match[1]), int(match[2]), int(match[3]), int(match[4]), random)
    if match := re.fullmatch(r"communities(\d+)x(\d+)in([1-9]\d*)", source):
        return communities(int(match[1]), int(match[2]), int(match[3]), random)
    if match := re.fullmatch(r"spatial([1-9]\d*)x(\d+)", source):
        return spatial(int(match[1]), int(match[2]), random)
    if source.startswith("permuted:"):
        return permuted(get(source.removeprefix("permuted:"), device), random)
    return from_file(Path(source), device)
