"""What the caller says about a file. `load` describes each option; None leaves it to the file."""

import io
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Literal, TypeAlias

from torch import Tensor

Ids: TypeAlias = list[int] | list[str]
Loaded: TypeAlias = tuple[Tensor, Ids]  # there are ids only if the nodes were renumbered

SEPARATORS = ("\t", ";", "|", ",", " ")


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0


@dataclass(frozen=True)
class Options:
    source: str | int | None = None
    target: str | int | None = None
    weight: str | int | Literal[False] | None = None
    header: bool | None = None
    undirected: bool | None = None
    num_nodes: int | None = None
    renumber: bool = False
    separator: str | None = None
    decimal: str | None = None
    comments: bool | None = None
    encoding: str = "utf-8-sig"
    # The caller draws values of its own, so nothing that bears only on the weights is asked.
    only_pattern: bool = False

    def __post_init__(self) -> None:
        def expect(name: str, holds: bool, expected: str) -> None:
            if (value := getattr(self, name)) is not None and not holds:
                cause = f"expected {name} to be {expected}, but got {value!r}"
                raise ValueError(f"torch_spmm.load: {cause}")

        for name in ("source", "target", "weight"):
            column = getattr(self, name)
            is_valid = isinstance(column, str) or _is_count(column)
            is_valid |= name == "weight" and column is False
            expect(name, is_valid, "a column's name, or its position from 0")
        expect("source", self.target is not None, "given together with target")
        expect("target", self.source is not None, "given together with source")
        for name in ("header", "undirected", "renumber", "comments"):
            expect(name, isinstance(getattr(self, name), bool), "True or False")
        expect("num_nodes", _is_count(self.num_nodes), "a whole number from 0")
        expect("separator", self.separator in SEPARATORS, f"one of {SEPARATORS}")
        expect("decimal", self.decimal in (".", ","), "'.' or ','")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, TypeError):
            expect("encoding", False, "the name of a text encoding")

    @property
    def has_weights(self) -> bool:
        return self.weight is not False and not self.only_pattern

    @property
    def for_edge_lists(self) -> list[str]:
        """The names of the options that were given, and that no other format has a use for."""
        given = [each.name for each in fields(self) if getattr(self, each.name) is not each.default]
        return [name for name in given if name not in ("encoding", "only_pattern")]
