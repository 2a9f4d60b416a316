"""Matrix Market files. SciPy converts the entries, after they have been checked."""

import inspect
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import scipy.io
import scipy.sparse
import torch
from torch import Tensor

from .assemble import Array, check_room, compress, narrowed, to_tensor
from .fault import Fault, shown
from .table import Table
from .text import Text

BANNER = re.compile(
    rb"[\s%\"]*matrix[ _]?market(?=[\s,;]+(matrix|vector|coordinate|array)\b)", re.I
)
_VALUES = {
    "real": "v",
    "double": "v",
    "float": "v",
    "integer": "i",
    "unsigned-integer": "i",
    "pattern": "",
}
_SYMMETRIES = {
    "general": "general",
    "unsymmetric": "general",
    "symmetric": "symmetric",
    "hermitian": "symmetric",
    "skew-symmetric": "skew-symmetric",
    "skew": "skew-symmetric",
}
# SciPy is retiring its matrix classes, and from 1.15 on can be asked for an array.
_AS_ARRAY = (
    {"spmatrix": False} if "spmatrix" in inspect.signature(scipy.io.mmread).parameters else {}
)


@dataclass(frozen=True)
class _Header:
    is_array: bool
    value_field: str
    symmetry: str
    shape: tuple[int, int] = (0, 0)
    entries: int = 0


def _read_banner(text: Text) -> _Header:
    line, banner = text.line, text.take_line() or b""
    spelled = BANNER.sub(b"", banner).decode(errors="replace").lower()
    spelled = re.sub(r"skew[\s_]*symmetric", "skew-symmetric", spelled)
    words = re.findall(r"[^\s,;\"]+", re.split("[%#]", spelled)[0])
    if "complex" in words:
        raise Fault("its values are complex, and only real matrices are supported", line)

    def choose(among: dict[str, str], default: str | None = None) -> str:
        found = {among[word] for word in words if word in among}
        if len(found) > 1 or (not found and default is None):
            raise Fault(
                f"expected the banner to say one of {', '.join(among)}, but it is {shown(banner)}",
                line,
            )
        return found.pop() if found else str(default)

    layouts = {"coordinate": "coordinate", "array": "array"}
    for word in words:
        if word not in ("matrix", *layouts, *_VALUES, *_SYMMETRIES):
            raise Fault(f"the banner has a word that is not supported: {word[:40]!r}", line)
    header = _Header(choose(layouts) == "array", choose(_VALUES), choose(_SYMMETRIES, "general"))
    if header.is_array and not header.value_field:
        raise Fault("an array cannot be a pattern", line)
    return header


def _read_header(text: Text) -> _Header:
    text.skip_comments(stop_at=BANNER)
    header = _read_banner(text)
    text.skip_comments()
    line, sizes = text.line, text.take_line() or b""
    words = re.split(rb"\s[%#]", sizes)[0].split()
    names = "rows and columns" if header.is_array else "rows, columns and entries"
    if len(words) != 3 - header.is_array or not all(
        re.fullmatch(rb"\+?\d{1,30}", w) for w in words
    ):
        raise Fault(f"expected the numbers of {names}, but got {shown(sizes)}", line)
    rows, columns, *declared = map(int, words)
    if header.symmetry != "general" and rows != columns:
        raise Fault(f"a {header.symmetry} matrix must be square, not {rows} x {columns}", line)
    stored = {"general": rows * columns, "symmetric": rows * (rows + 1) // 2}
    entries = declared[0] if declared else stored.get(header.symmetry, rows * (rows - 1) // 2)
    text.check_holds(
        entries * (2 if header.is_array else 4), f"{entries} entries are declared", line
    )
    check_room((rows, columns), entries * (1 + (header.symmetry != "general")), line)
    return replace(header, shape=(rows, columns), entries=entries)


def _table(header: _Header, dtype: torch.dtype, entries: int) -> Table:
    fields = ("" if header.is_array else "rc") + header.value_field
    return Table(fields, " ", dtype, (1, *header.shape), entries)


class _Stream(io.RawIOBase):
    """Blocks as a file. An exception ends it, and is kept, as SciPy's C++ would garble it."""

    def __init__(self, blocks: Iterator[memoryview]) -> None:
        self._blocks, self._held = blocks, memoryview(b"")
        self.error: BaseException | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        try:
            self._held = self._held or next(self._blocks, memoryview(b""))
        except BaseException as error:
            self.error = error
        count = min(len(buffer), len(self._held))
        buffer[:count], self._held = self._held[:count], self._held[count:]
        return count


def _checked_blocks(text: Text, header: _Header, dtype: torch.dtype) -> Iterator[memoryview]:
    table = _table(header, dtype, header.entries)
    yield from table.blocks(text)
    if table.entries < header.entries:
        cause = f"{header.entries} entries are declared, but the file ends after {table.entries}"
        raise Fault(cause, text.line - 1)


def _convert(text: Text, header: _Header, dtype: torch.dtype) -> scipy.sparse.coo_array | Array:
    """The entries as they are listed, without their mirror images; an array's as one column."""
    blocks = _checked_blocks(text, header, dtype)
    if header.entries == 0:
        list(blocks)
        return np.zeros(0) if header.is_array else scipy.sparse.coo_array(header.shape)
    field = "real" if header.value_field else "pattern"
    start = f"coordinate {field} general\n{header.shape[0]} {header.shape[1]} {header.entries}"
    if header.is_array:
        start = f"array real general\n{header.entries} 1"
    stream = _Stream(chain([memoryview(f"%%MatrixMarket matrix {start}\n".encode())], blocks))
    try:
        return scipy.io.mmread(io.BufferedReader(stream, 1 << 18), **_AS_ARRAY)
    finally:
        if stream.error:
            raise stream.error from None


def _line_of(entry: int, text: Text, dtype: torch.dtype) -> int | None:
    """Found as the line at which a file would have one entry too many."""
    try:
        text.rewind()
        for _ in _table(_read_header(text), dtype, entry).blocks(text):
            pass
    except Fault as fault:
        return fault.line
    except OSError:  # a pipe
        pass
    return None


def _first_contradiction(listed: scipy.sparse.coo_array, symmetry: str) -> tuple[int, str] | None:
    rows, columns = listed.row, listed.col
    if symmetry == "skew-symmetric" and (bad := (rows == columns) & (listed.data != 0)).any():
        return int(bad.argmax()), "a skew-symmetric matrix has zeros on its diagonal"
    lower, upper = rows > columns, rows < columns
    if not (lower.any() and upper.any()):
        return None
    low, high = np.minimum(rows, columns), np.maximum(rows, columns)
    order = np.lexsort((upper, low, high))
    meets = (np.diff(low[order]) == 0) & (np.diff(high[order]) == 0) & np.diff(upper[order])
    if not meets.any():
        return None
    cause = f"a {symmetry} file lists one of (i, j) and (j, i); if it lists both, call it general"
    return int(np.maximum(order[:-1], order[1:])[meets].min()), cause


def _array_entries(values: Array, header: _Header) -> scipy.sparse.coo_array:
    """An array lists its columns in turn, and of a symmetric one only the lower parts."""
    (places,) = values.ravel().nonzero()
    size = header.shape[0]
    if header.symmetry == "general":
        columns, rows = np.divmod(places, max(size, 1))
    else:
        below = int(header.symmetry != "symmetric")
        ends = np.arange(size - below, 0, -1).cumsum()
        columns = np.searchsorted(ends, places, "right")
        rows = size - (ends[columns] - places)
    return scipy.sparse.coo_array((values.ravel()[places], (rows, columns)), header.shape)


def _mirrored(half: scipy.sparse.csr_array, sign: int) -> scipy.sparse.csr_array:
    listed = half.tocoo(copy=False)
    off = listed.row != listed.col
    rows, columns = np.append(listed.row, listed.col[off]), np.append(listed.col, listed.row[off])
    values = np.append(listed.data, sign * listed.data[off])
    del listed, off
    return compress(half.shape, rows, columns, values)


def read(text: Text, dtype: torch.dtype) -> Tensor:
    header = _read_header(text)
    listed = _convert(text, header, dtype)
    if isinstance(listed, np.ndarray):
        listed = _array_entries(listed, header)
    if header.symmetry != "general" and (found := _first_contradiction(listed, header.symmetry)):
        raise Fault(found[1], _line_of(found[0], text, dtype))

    rows, columns, values = listed.row, listed.col, listed.data
    del listed
    matrix = compress(header.shape, rows, columns, values)
    del rows, columns, values
    if header.symmetry != "general":
        matrix = _mirrored(narrowed(matrix, dtype), 1 if header.symmetry == "symmetric" else -1)
    return to_tensor(matrix, dtype)
