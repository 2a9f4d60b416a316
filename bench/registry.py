"""What a workload declares: its op, the keys that a sweep may give it, and who races."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch_spmm._compare.peers import Entrant
from torch_spmm._timing import Timer

from .matrices import name_of
from .precision import PRECISIONS
from .records import Figures

OURS = "torch_spmm"


@dataclass(frozen=True)
class Key:
    name: str
    default: object  # None if a sweep must give it; a tuple if its values are taken together
    holds: Callable[[object], bool]
    expected: str
    labelled: bool = True  # whether a value other than the default makes it another case


def count(name: str, default: int, *, labelled: bool = True) -> Key:
    return Key(name, default, lambda x: type(x) is int and x > 0, "a positive integer", labelled)


def flag(name: str, *, labelled: bool = True) -> Key:
    return Key(name, False, lambda x: isinstance(x, bool), "true or false", labelled)


def choice(name: str, default: object, among: Sequence[object], *, labelled: bool = True) -> Key:
    return Key(name, default, lambda x: x in among, f"among {', '.join(map(str, among))}", labelled)


def peers(*usual: str, on_request: Sequence[str] = ()) -> Key:
    return choice("peers", usual, (*usual, *on_request), labelled=False)


def _is_text(value: object) -> bool:
    return isinstance(value, str)


MATRIX = Key("matrix", "", _is_text, "a name or a path")
SIZE = count("size", 0)
SPARSITY = Key("sparsity", 0, lambda x: isinstance(x, int | float) and 0 <= x <= 1, "in [0, 1]")
WIDTH = count("width", 64)
COLUMNS = count("columns", 0)  # of the result; by default as many as `size`
DTYPE = choice("dtype", "float32", list(PRECISIONS))
KERNELS = Key("kernels", (), _is_text, "a kernel's name", labelled=False)
EAGER = flag("eager")
EXTRAS = flag("extras", labelled=False)
GROUP = Key("group", "", _is_text, "a name", labelled=False)


@dataclass(frozen=True)
class Point:
    """An op with a value for each of its keys, which are read as attributes."""

    op: str
    values: Mapping[str, Any]

    def __getattr__(self, key: str) -> Any:  # noqa: ANN401
        if key not in self.values:
            raise AttributeError(f"{self.op} has no key {key!r}")
        return self.values[key]

    @property
    def precision(self) -> str:
        return str(self.values.get("dtype", "float32"))

    @property
    def label(self) -> str:
        """It identifies a case across runs, so a key at its default adds nothing to it."""
        parts = []
        if self.values.get("matrix"):
            parts.append(name_of(self.matrix))
        elif "size" in self.values:
            zeros = f" at {self.sparsity * 100:g}% zero" if "sparsity" in self.values else ""
            parts.append(f"{self.size}{zeros}")
        if "width" in self.values:
            parts.append(f"N = {self.width}")
        parts.append(self.precision)
        for name, key in OPS[self.op].keys.items():
            is_shown = name in ("matrix", "size", "sparsity", "width", "dtype")
            if key.labelled and not is_shown and (value := self.values[name]) != key.default:
                parts.append(name if value is True else f"{name} {value}")
        return ", ".join(parts)


@dataclass
class Workload:
    flops: float  # two for each product of two entries that are not zero; 0 if not counted
    bytes: float  # of the operands that are needed and of the result, once each; 0 if not counted
    ours: Entrant  # the automatic choice, whose kernel is its variant
    peers: Sequence[Entrant] = ()  # of those with one name, the fastest counts
    forced: Sequence[Entrant] = ()
    timers: Mapping[str, Timer] = field(default_factory=dict)  # by name, if not the usual one
    figures: Callable[[], Figures] = dict  # called after the race, for our record's `extra`
    close: Callable[[], None] = lambda: None


# It takes a point and a device, and gives None where the op does not apply to the matrix.
Build = Callable[[Point, str], Workload | None]


@dataclass(frozen=True)
class Op:
    keys: Mapping[str, Key]
    build: Build


OPS: dict[str, Op] = {}


def register(name: str, *keys: Key) -> Callable[[Build], Build]:
    def add(build: Build) -> Build:
        OPS[name] = Op({key.name: key for key in (*keys, GROUP)}, build)
        return build

    return add
