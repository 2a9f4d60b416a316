"""Turns sweeps, such as the YAML files here, into points. docs/benchmarks.md describes them."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from .. import matrices, workloads  # noqa: F401
from ..registry import OPS, Point

Axes = Mapping[str, Sequence[Any]]

# Slowest first, and the width last of all: consecutive points then share what is costly to make.
_OUTER = ("matrix", "size", "sparsity", "op", "dtype")
_REPLACES = {"matrix": ("size", "sparsity"), "size": ("matrix",)}


def find(name: str) -> Path:
    """A shipped sweep by its name, or else the file at that path."""
    shipped = {path.stem: path for path in Path(__file__).parent.glob("*.yaml")}
    return shipped.get(name, Path(name))


def _sources(name: str, folder: Path | None) -> list[str]:
    """`real` is each matrix of the folder and `real/NAME` is one; without a folder, none."""
    prefix = "permuted:" * name.startswith("permuted:")
    first, _, wanted = name.removeprefix(prefix).partition("/")
    if first != "real":
        return [name]
    if folder is None:
        return []
    found = [p for p in matrices.files_in(folder) if wanted in ("", matrices.name_of(str(p)))]
    return [f"{prefix}{path}" for path in found or [folder / wanted]]


def _keys(axes: Axes) -> list[str]:
    """Those that any of the sweep's ops takes."""
    for op in axes["op"]:
        if op not in list(OPS):
            raise ValueError(f"expected op to be one of {', '.join(OPS)}, but got {op!r}")
    return list(dict.fromkeys(name for op in axes["op"] for name in OPS[op].keys))


def _check(op: str, axes: Axes) -> None:
    keys = OPS[op].keys
    given = [name for name in keys if name in axes]
    if "size" in keys and ("size" in given) == ("matrix" in given):
        wanted = "either a size or a matrix" if "matrix" in keys else "a size"
        raise ValueError(f"expected {wanted} for {op}")
    if "matrix" in given and "sparsity" in given:
        raise ValueError("a matrix takes no sparsity")
    for name, key in keys.items():
        if key.default is None and name not in axes:
            raise ValueError(f"expected {op} to be given a {name}, {key.expected}")
        for value in axes.get(name, ()):
            if not key.holds(value):
                raise ValueError(f"expected {name} to be {key.expected}, but got {value!r}")


def points(axes: Axes, folder: Path | None) -> Iterator[Point]:
    """Every combination. Each op takes the keys that it knows."""
    known = _keys(axes)
    for name in axes:
        if name != "op" and name not in known:
            raise ValueError(f"expected keys among {', '.join(known)}, but got {name!r}")
    axes = dict(axes)
    for op in axes["op"]:
        _check(op, axes)
    for name in {"kernels", "peers"} & set(axes):
        axes[name] = [tuple(axes[name])]
    if "matrix" in axes:
        axes["matrix"] = [each for name in axes["matrix"] for each in _sources(name, folder)]
    inner = sorted(set(axes) - set(_OUTER), key=lambda name: (name == "width", name))
    order = [name for name in (*_OUTER, *inner) if name in axes]
    for values in itertools.product(*(axes[name] for name in order)):
        chosen = dict(zip(order, values, strict=True))
        keys = OPS[chosen["op"]].keys
        yield Point(chosen["op"], {name: chosen.get(name, keys[name].default) for name in keys})


def _changed(sweep: object, changes: Axes) -> Axes:
    """The axes of a sweep's selected ops, with the changes to the keys that they take."""
    if not isinstance(sweep, dict) or "op" not in sweep:
        raise ValueError("expected a mapping with an op")
    axes = {key: value if isinstance(value, list) else [value] for key, value in sweep.items()}
    known = _keys(axes)
    axes["op"] = [op for op in axes["op"] if op in changes.get("op", OPS)]
    wanted = _keys(axes)
    taken = {name: changes[name] for name in wanted if name in changes}
    dropped = {each for name in taken for each in _REPLACES.get(name, ())}
    dropped |= set(known) - set(wanted)  # the keys of the ops that were not selected
    return {name: values for name, values in axes.items() if name not in dropped} | taken


def read(path: Path, folder: Path | None, changes: Axes | None = None) -> list[Point]:
    """A change of `op` selects among the ops of the file, and any other replaces its key."""
    try:
        sweeps = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path}: {error}") from None
    if not isinstance(sweeps, list):
        raise ValueError(f"{path}: expected a list of sweeps")
    found: list[Point] = []
    for number, sweep in enumerate(sweeps, 1):
        try:
            axes = _changed(sweep, changes or {})
            found += points(axes, folder) if axes["op"] else []
        except ValueError as error:
            raise ValueError(f"{path}, sweep {number}: {error}") from None
    return found
