"""Edge lists: two nodes on a line, and perhaps a weight. SciPy converts them once checked."""

import csv
import io
import re
from dataclasses import dataclass

import numpy as np
import scipy.io
import torch
from torch import Tensor

from .assemble import Array, check_room, compress, to_tensor, working_type
from .fault import Fault, shown
from .table import UNBOUNDED, Table
from .text import CELL_ERROR, Text

# What a header may call each field, with all but letters left out.
_NAMES = {
    "r": r"(source|src|from|row|start|head)(node)?(id|index|idx)?|i|u",
    "c": r"(target|dst|dest|destination|to|col|column|end|tail)(node)?(id|index|idx)?|j",
    "v": r"(edge)?(weights?|values?|val|w|data)",
}
_NOT_WEIGHTS = r".*(time|date|year|label|type|relation|name).*|ts?|id|key|edgeid"
_ROW_NUMBERS = r"|index|idx|unnamed"  # as pandas and R write them
# A cell that belongs to an edge: digits without letters, or a missing value.
_NOT_A_NAME = re.compile(r"[\W\d]*\d[\W\d]*(e[-+]?\d+)?|nan?|null|#(n/a|.*[!?])", re.I)
_BINARY = re.compile(rb"[\0-\x08\x0e-\x1f]")
_NETWORKX_WEIGHT = re.compile(rb"\{'weight': (?:np\.\w+\()?([-+.\w]+)\)?\}")
_ONE_A_LINE = bytes.maketrans(b" \t", b"\n\n")
_NUMBER = re.compile(r"[-+]?[.,]?\d")


def _separator(line: str) -> str:
    unquoted = re.sub(r'"[^"]*"', "0", re.split(r"\s(?:[#%]|//)", line)[0]).strip()
    for mark in ";|":
        if mark in unquoted:
            return mark
    if "\t" in unquoted and not re.search(r",\s|\s,", unquoted):
        return "\t"
    return "," if "," in unquoted and not re.match(r"\d+\s+\d", unquoted) else " "


def _split(line: str, separator: str) -> list[str]:
    line = re.split(r"\s(?:[#%]|//)", line)[0].replace("\0", "?")
    if separator == " ":
        line = " ".join(line.split())
    cells = [
        cell.strip()
        for cell in next(
            csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), []
        )
    ]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _plain(name: str) -> str:
    return re.sub(r"[\W\d_]", "", name.lower())


def _known_fields(names: list[str]) -> list[str]:
    plain = [_plain(name) for name in names]
    fields = ["x"] * len(names)
    for field, pattern in _NAMES.items():
        places = [i for i, name in enumerate(plain) if re.fullmatch(pattern, name)]
        if len(places) == 1:
            fields[places[0]] = field
    # Graph theory goes from tail to head, and knowledge graphs from head to tail.
    if "head" in plain and "tail" in plain[: plain.index("head")]:
        fields[plain.index("tail")], fields[plain.index("head")] = "rc"
    return fields


def _fields_named(names: list[str], line: int) -> str:
    plain, fields = [_plain(name) for name in names], _known_fields(names)
    used = [i for i, name in enumerate(plain) if not re.fullmatch(_ROW_NUMBERS, name)]
    if plain[:2] == ["index", "index"]:
        used = [0, 1, *used]
    others = [i for i in used if fields[i] != "v"]
    if not {"r", "c"} <= set(fields) and 2 <= len(others) <= 3 - ("v" in fields):
        first, second = others[:2]
        may_be_key = len(others) == 3 and re.fullmatch(_NOT_WEIGHTS, plain[first])
        is_in_order = all(
            fields[i] in ("x", field) for i, field in zip(others, "rcx", strict=False)
        )
        if is_in_order and (not may_be_key or plain[first] == plain[second]):
            fields[first], fields[second] = "rc"
    others = [i for i in used if fields[i] == "x" and not re.fullmatch(_NOT_WEIGHTS, plain[i])]
    # An unknown first column may well number the rows.
    if "v" not in fields and len(others) == 1 and others != [0]:
        fields[others.pop()] = "v"
    if not {"r", "c"} <= set(fields) or (others and "v" not in fields):
        cause = f"cannot tell which of {names[:8]} are the nodes and the weight"
        raise Fault(f"{cause}; name them source, target and weight", line)
    return "".join(fields)


@dataclass(frozen=True)
class _Line:
    raw: bytes
    number: int
    separator: str
    cells: list[str]

    @staticmethod
    def of(raw: bytes, number: int) -> "_Line":
        line = _NETWORKX_WEIGHT.sub(rb"\1", raw).decode(errors="replace")
        separator = _separator(line)
        return _Line(raw, number, separator, _split(line, separator))


def _read_top(text: Text, comments: list[bytes]) -> tuple[_Line | None, _Line]:
    """The last line of words at the top, if any, and the first edge, which is left unread."""
    words = None
    while True:
        comments += text.skip_comments()
        if (raw := text.peek_line()) is None:
            raise Fault("expected a matrix or a list of edges, but found none", text.line)
        line = _Line.of(raw, text.line)
        if any(map(_NUMBER.match, [cell for cell in line.cells if cell][:2])):
            break
        # Two lines of words that are alike are not a title and a header.
        if (
            words
            and (words.separator, len(words.cells)) == (line.separator, len(line.cells))
            and len(line.cells) > 1
            and not any(re.fullmatch(_NAMES["r"], _plain(cell)) for cell in line.cells)
        ):
            raise Fault(
                f"expected edges between numbered nodes, but got {shown(raw)}", words.number
            )
        words = line
        text.take_line()
    if words and (_BINARY.search(words.raw) or any(map(_NOT_A_NAME.fullmatch, words.cells))):
        cause = f"expected a header or an edge, but got {shown(words.raw)}"
        raise Fault(f"{cause}; if it is a title, start it with #", words.number)
    return words, line


def _commented_names(comment: bytes) -> list[str]:
    """Of a header such as numpy.savetxt and SNAP write, and none if the comment may be prose."""
    names = _Line.of(comment.lstrip(b"#%/ \t"), 0).cells
    fields = _known_fields(names)
    is_header = set(fields[:2]) == {"r", "c"} or all(
        field != "x" or re.fullmatch(f"{_ROW_NUMBERS}|{_NOT_WEIGHTS}", _plain(name))
        for name, field in zip(names, fields, strict=True)
    )
    return names if is_header and {"r", "c"} <= set(fields) else []


def _layout(words: _Line | None, edge: _Line, comments: list[bytes]) -> tuple[str, str, bool]:
    """The fields, the separator, and whether a header names the fields."""
    separator, cells, names = edge.separator, edge.cells, words.cells if words else []
    if separator == "\t" and all(re.fullmatch(r"[-+.\deE\s]*", cell) for cell in cells):
        filled = " ".join(cells).split()
        if not (words and words.separator == "\t" and len(names) > len(filled)):
            separator, cells = " ", filled
    if words and len(names) >= 2:
        if len(names) == len(cells) or (len(names) > len(cells) >= 2 and separator != " "):
            return _fields_named(names, words.number), separator, True
        if (
            words.separator == edge.separator != " "
            or words.raw.startswith(b'"')
            or {"r", "c"} <= set(_known_fields(names))
        ):
            cause = f"line {words.number} names {len(names)} fields, but this has {len(cells)}"
            raise Fault(cause, edge.number)
    if comments and len(names := _commented_names(comments[-1])) == len(cells):
        return _fields_named(names, edge.number - 1), separator, True
    if len(cells) == 4 and comments and re.match(rb"% (a?sym|bip) ", comments[0]):
        return "rcvx", separator, True  # KONECT's fourth is a time
    if len(cells) not in (2, 3):
        cause = f"expected two nodes and perhaps a weight, but got {shown(edge.raw)}"
        raise Fault(f"{cause}; a header can name the source, target and weight", edge.number)
    return "rcv"[: len(cells)], separator, False


def _respell(block: bytearray) -> bytearray:
    """Bares networkx's weights, and quotes a spreadsheet's errors so that they are not comments."""
    if b"{" in block:
        block = bytearray(_NETWORKX_WEIGHT.sub(rb" \1 ", block.replace(b" {}", b" 1 ")))
    if b"#" in block:
        block = bytearray(re.sub(rb"(?<![^\s])%b" % CELL_ERROR, rb'"\g<0>"', block))
    return block


def _is_counts(first: list[str], rows: Array, columns: Array) -> bool:
    """Whether the first edge fits the rest as `nodes edges` or as `rows columns entries`."""
    if len(rows) < 2 or not all(cell.isdecimal() and len(cell) < 20 for cell in first):
        return False
    *sizes, count = map(int, first)
    return bool(
        count == len(rows) - 1 and sizes[0] >= rows[1:].max() and sizes[-1] >= columns[1:].max()
    )


def read(text: Text, comments: list[bytes], dtype: torch.dtype) -> Tensor:
    """`comments` are those that have been skipped."""
    words, first = _read_top(text, comments)
    fields, separator, is_named = _layout(words, first, comments)
    table = Table(fields, separator, (0, UNBOUNDED, UNBOUNDED), dtype, respell=_respell)
    kept = fields.replace("x", "")
    parts: dict[str, list[Array]] = {field: [] for field in kept}
    done, kind = 0, "real" if "v" in fields else "integer"
    for block in table.blocks(text):
        size, count, done = table.largest_index + 1, table.entries - done, table.entries
        # This also keeps the nodes among the integers that float64 holds.
        check_room((size, size), table.entries, table.line_of_largest)
        banner = f"%%MatrixMarket matrix array {kind} general\n{count * len(kept)} 1\n".encode()
        numbers = scipy.io.mmread(io.BytesIO(banner + block.tobytes().translate(_ONE_A_LINE)))
        edges = dict(zip(kept, numbers.reshape(count, -1).T, strict=True))
        for field in "rc":
            parts[field].append(edges[field].astype(np.int32 if size < 1 << 31 else np.int64))
        if "v" in kept:
            parts["v"].append(edges["v"].astype(working_type(dtype)))
    if table.entries == 0:
        raise Fault("expected edges between numbered nodes, but found none", text.line)
    snap = re.search(rb"(?m)^# Nodes: \d+ Edges: (\d{1,30})\s*$", b"\n".join(comments))
    if snap and table.entries < int(snap[1]):
        cause = f"a comment declares {int(snap[1])} edges, but the file ends after {table.entries}"
        raise Fault(cause, text.line - 1)
    rows, columns = (np.concatenate(parts.pop(field)) for field in "rc")
    values = np.concatenate(parts.pop("v")) if parts else np.ones(len(rows), working_type(dtype))
    if not is_named and _is_counts(" ".join(first.cells).split(), rows, columns):
        cause = f"{shown(first.raw)} may be an edge, or count the nodes and the edges"
        raise Fault(
            f"{cause}; remove it, or put a header such as source target above", first.number
        )
    return to_tensor(compress(rows, columns, values, (size, size)), dtype)
