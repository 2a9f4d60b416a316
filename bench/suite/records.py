"""One measurement, and files of them."""

import csv
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import torch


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


def by_case(records: Sequence[Record]) -> dict[tuple[str, str], list[Record]]:
    """Of those that ran."""
    cases: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        if not record.error:
            cases.setdefault((record.op, record.case), []).append(record)
    return cases


def fastest(records: Sequence[Record], role: str) -> Record | None:
    return min((r for r in records if r.role == role), key=lambda r: r.median, default=None)


def write(folder: Path, device: str, records: Sequence[Record]) -> None:
    rows = [asdict(record) for record in records]
    about = json.dumps({"device": device, "torch": torch.__version__, "cuda": torch.version.cuda})
    lines = ",\n".join(map(json.dumps, rows))
    (folder / "results.json").write_text(f'{about[:-1]}, "results": [\n{lines}\n]}}\n')
    with (folder / "results.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, [each.name for each in fields(Record)])
        table.writeheader()
        table.writerows(rows)


def read(path: Path) -> tuple[str, list[Record]]:
    """The device's name, and the records."""
    try:
        document = json.loads(path.read_bytes())
        records = [Record(**row) for row in document["results"]]
        if not all(0 <= each.low <= each.high for each in records):
            raise ValueError("a spread runs backwards")
        return document["device"], records
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path}: expected a results.json of the suite: {error}") from None
