"""One measurement, and files of them."""

import csv
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

import torch

Figures = dict[str, float | str]


@dataclass(frozen=True)
class Record:
    op: str
    case: str
    dtype: str
    width: int
    size: int
    sparsity: float
    algorithm: str
    role: str  # ours (the automatic choice), forced (one of our kernels), or peer
    variant: str
    median: float = 0  # microseconds; 0 if it failed
    low: float = 0
    high: float = 0
    gflops: float = 0
    gigabytes_per_second: float = 0
    floor_share: float = 0
    error: str = ""
    group: str = ""  # cases of one group get geometric means of their own
    extra: Figures = field(default_factory=dict)  # our other figures, or a peer's variants

    @property
    def options(self) -> str:
        """The end of the case's label, which names the keys that have no field here."""
        return self.case.rpartition(f", {self.dtype}")[2]


def by_case(records: Sequence[Record]) -> dict[tuple[str, str], list[Record]]:
    """Of those that ran."""
    cases: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        if not record.error:
            cases.setdefault((record.op, record.case), []).append(record)
    return cases


def fastest(records: Sequence[Record], role: str) -> Record | None:
    return min((r for r in records if r.role == role), key=lambda r: r.median, default=None)


def _as_text(cell: object) -> object:
    """A spreadsheet computes text that starts as a formula does, unless an apostrophe leads it."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def write_csv(path: Path, names: Sequence[str], rows: Sequence[Mapping[str, object]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        # Quotes keep a cell whole in a spreadsheet that also cuts lines at semicolons or tabs.
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(map(_as_text, names))
        table.writerows([_as_text(row[name]) for name in names] for row in rows)


def write(folder: Path, device: str, records: Sequence[Record]) -> None:
    rows = [vars(record) for record in records]
    about = json.dumps({"device": device, "torch": torch.__version__, "cuda": torch.version.cuda})
    lines = ",\n".join(map(json.dumps, rows))
    (folder / "results.json").write_text(f'{about[:-1]}, "results": [\n{lines}\n]}}\n')
    flat = [row | {"extra": json.dumps(row["extra"])} for row in rows]
    write_csv(folder / "results.csv", [each.name for each in fields(Record)], flat)


def read(path: Path) -> tuple[str, list[Record]]:
    """The device's name, and the records."""
    try:
        document = json.loads(path.read_bytes())
        records = [Record(**row) for row in document["results"]]
        if not all(0 <= each.low <= each.high for each in records):
            raise ValueError("a spread runs backwards")
        return document["device"], records
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path}: expected a benchmark's results.json: {error}") from None
