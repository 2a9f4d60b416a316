"""The points that a YAML file asks for. docs/benchmarks.md describes the file."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from .. import matrices
from ..cases import Case

OPS = ("csr_mm", "prepared", "spgemm", "linear", "tile_mm", "spike_mm", "gemm")
TAKE_A_MATRIX = OPS[:3]
DTYPES = ("float64", "float32", "tf32", "float16", "bfloat16")


@dataclass(frozen=True)
class Point:
    """The sparse operand is `matrix`; or else square, of `size` and with that share of zeros."""

    op: str
    dtype: str = "float32"
    width: int = 64
    size: int = 0
    sparsity: float = 0
    matrix: str = ""
    kernels: tuple[str, ...] = ()  # to force, beside the automatic choice

    @property
    def label(self) -> str:
        operand = Case("", self.matrix, 0).matrix or f"{self.size} at {self.sparsity * 100:g}% zero"
        return f"{operand}{'' if self.op == 'spgemm' else f', N = {self.width}'}, {self.dtype}"


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


_RULES: dict[str, tuple[Callable[[object], bool], str]] = {
    "op": (lambda value: value in OPS, f"one of {', '.join(OPS)}"),
    "dtype": (lambda value: value in DTYPES, f"one of {', '.join(DTYPES)}"),
    "width": (_is_count, "a positive whole number"),
    "size": (_is_count, "a positive whole number"),
    "sparsity": (lambda value: isinstance(value, int | float) and 0 <= value < 1, "in [0, 1)"),
    "matrix": (lambda value: isinstance(value, str), "a name or a path"),
    "kernels": (lambda value: isinstance(value, str), "a kernel's name"),
}


def _sources(name: str, folder: Path | None) -> list[str]:
    """`real` stands for each matrix of the folder, and for none if there is no folder."""
    prefix, _, rest = name.rpartition(":")
    if rest != "real":
        return [name]
    files = matrices.files_in(folder) if folder else []
    return [f"{prefix and prefix + ':'}{path}" for path in files]


def _points(sweep: object, folder: Path | None) -> Iterator[Point]:
    if not isinstance(sweep, dict) or "op" not in sweep or ("size" in sweep) == ("matrix" in sweep):
        raise ValueError("expected a mapping with an op, and either a size or a matrix")
    axes = {key: value if isinstance(value, list) else [value] for key, value in sweep.items()}
    for key, values in axes.items():
        if key not in _RULES:
            raise ValueError(f"expected keys among {', '.join(_RULES)}, but got {key!r}")
        holds, expected = _RULES[key]
        for value in values:
            if not holds(value):
                raise ValueError(f"expected {key} to be {expected}, but got {value!r}")
    if "matrix" in axes:
        if "sparsity" in axes or not set(axes["op"]) <= set(TAKE_A_MATRIX):
            raise ValueError(f"a matrix takes no sparsity, and one of {', '.join(TAKE_A_MATRIX)}")
        axes["matrix"] = [each for name in axes["matrix"] for each in _sources(name, folder)]
    kernels = tuple(axes.pop("kernels", ()))
    order = [key for key in ("matrix", "size", "sparsity", "op", "dtype", "width") if key in axes]
    for chosen in itertools.product(*(axes[key] for key in order)):
        yield Point(**dict(zip(order, chosen, strict=True)), kernels=kernels)


def read(path: Path, folder: Path | None) -> list[Point]:
    try:
        sweeps = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path}: {error}") from None
    if not isinstance(sweeps, list):
        raise ValueError(f"{path}: expected a list of sweeps")
    points: list[Point] = []
    for number, sweep in enumerate(sweeps, 1):
        try:
            points += _points(sweep, folder)
        except ValueError as error:
            raise ValueError(f"{path}, sweep {number}: {error}") from None
    return points
