"""Edge lists: two nodes on a line, and perhaps a weight. SciPy converts them once checked."""

import csv
import io
import re

import numpy as np
import scipy.io
import torch
from torch import Tensor

from .assemble import Array, check_room, compress, to_tensor, working_type
from .fault import Fault, shown
from .table import UNBOUNDED, Table
from .text import Text

# What a header may call each field, with all but letters left out.
_NAMES = {
    "r": r"(source|src|from|row|start|head)(node)?(id|index|idx)?|i|u",
    "c": r"(target|dst|dest|destination|to|col|column|end|tail)(node)?(id|index|idx)?|j",
    "v": r"(edge)?(weights?|values?|val|w|data)",
}
_NOT_WEIGHTS = r".*(time|date|year|label|type|relation|name).*|ts?|id|key|edgeid"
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


def _fields_named(names: list[str], line: int) -> str:
    plain = [re.sub("[^a-z]", "", name.lower()) for name in names]
    fields = ["x"] * len(names)
    for field, pattern in _NAMES.items():
        places = [i for i, name in enumerate(plain) if re.fullmatch(pattern, name)]
        if len(places) == 1:
            fields[places[0]] = field
    # pandas writes its index first, with no name.
    others = [i for i, field in enumerate(fields) if field == "x" and (i or names[0])]
    if "r" not in fields or "c" not in fields:
        others = [i for i, field in enumerate(fields) if field != "v" and (i or names[0])]
        if len(others) == 2 or (len(others) == 3 and "v" not in fields):
            fields = [field if field == "v" else "x" for field in fields]
            fields[others.pop(0)] = "r"
            fields[others.pop(0)] = "c"
    others = [i for i in others if not re.fullmatch(_NOT_WEIGHTS, plain[i])]
    if "v" not in fields and len(others) == 1:
        fields[others.pop()] = "v"
    if "r" not in fields or "c" not in fields or (others and "v" not in fields):
        cause = f"cannot tell which of {names[:8]} are the nodes and the weight"
        raise Fault(f"{cause}; name them source, target and weight", line)
    return "".join(fields)


def _is_named_edge(before: str, line: str) -> bool:
    """Whether two lines of words are alike, and so are not a title and a header."""
    cells = [_split(each, _separator(each)) for each in (before, line)]
    is_header = any(re.fullmatch(_NAMES["r"], re.sub("[^a-z]", "", c.lower())) for c in cells[1])
    return (
        len(cells[0]) == len(cells[1]) > 1
        and _separator(before) == _separator(line)
        and not is_header
    )


def _read_header(text: Text) -> tuple[str, str]:
    """The fields and the separator. Of any lines of words at the top, the last names the fields."""
    header = None
    while True:
        text.skip_comments()
        if (raw := text.peek_line()) is None:
            raise Fault("expected a matrix or a list of edges, but found none", text.line)
        line = raw.decode(errors="replace")
        separator = _separator(line)
        cells = _split(line, separator)
        if any(_NUMBER.match(cell) for cell in cells[:2]):
            break
        if header and _is_named_edge(header[0], line):
            raise Fault(f"expected edges between numbered nodes, but got {shown(raw)}", header[1])
        header = line, text.line
        text.take_line()

    if separator == "\t" and all(re.fullmatch(r"[-+.\deE\s]+", cell) for cell in cells):
        separator, cells = " ", _split(line, " ")
    names = _split(header[0], _separator(header[0])) if header else []
    if header and len(names) >= len(cells) >= 2 and (len(names) == len(cells) or separator != " "):
        return _fields_named(names, header[1]), separator
    if len(cells) not in (2, 3):
        cause = f"expected two nodes and perhaps a weight, but got {shown(raw)}"
        raise Fault(f"{cause}; a header can name the source, target and weight", text.line)
    return "rcv"[: len(cells)], separator


def read(text: Text, dtype: torch.dtype) -> Tensor:
    fields, separator = _read_header(text)
    table = Table(fields, separator, (0, UNBOUNDED, UNBOUNDED), dtype)
    kept = fields.replace("x", "")
    parts: dict[str, list[Array]] = {field: [] for field in "rcv"}
    done = 0
    for block in table.blocks(text):
        size, count, done = table.largest_index + 1, table.entries - done, table.entries
        # This also keeps the nodes among the integers that float64 holds.
        check_room((size, size), table.entries, table.line_of_largest)
        banner = f"%%MatrixMarket matrix array real general\n{count * len(kept)} 1\n".encode()
        numbers = scipy.io.mmread(io.BytesIO(banner + block.tobytes().translate(_ONE_A_LINE)))
        edges = dict(zip(kept, numbers.reshape(count, -1).T, strict=True))
        for field in "rc":
            parts[field].append(edges[field].astype(np.int32 if size < 1 << 31 else np.int64))
        parts["v"].append(edges.get("v", np.ones(count)).astype(working_type(dtype)))
    if table.entries == 0:
        raise Fault("expected edges between numbered nodes, but found none", text.line)
    rows, columns, values = (np.concatenate(parts.pop(field)) for field in "rcv")
    return to_tensor(compress(rows, columns, values, (size, size)), dtype)
