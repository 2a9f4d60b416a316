"""What the benchmark measures."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from torch_spmm._cli.reading import stem

from . import matrices

SUITES = ("real", "wide", "large", "vector")


@dataclass(frozen=True)
class Case:
    suite: str
    source: str  # a generator's name or a file's path
    width: int
    column_major: bool = False

    @property
    def matrix(self) -> str:
        shuffled = self.source.startswith("permuted:")
        name = stem(Path(self.source.removeprefix("permuted:")))
        return f"permuted:{name}" if shuffled else name


def suite(name: str, folder: Path | None) -> Iterator[Case]:
    if name == "real":
        if folder is None:
            raise ValueError("the real suite needs a folder of matrices")
        for path in matrices.files_in(folder):
            yield from (Case(name, str(path), width) for width in (32, 256))
    elif name == "wide":
        yield Case(name, "uniform4096x40", 4096)
        yield Case(name, "uniform4096x40", 4096, column_major=True)
        yield Case(name, "drawn4096x40", 4096)
    else:
        widths = (8, 32, 128) if name == "large" else (1,)
        for source in ("rmat20", "stencil100"):
            yield from (Case(name, source, width) for width in widths)
