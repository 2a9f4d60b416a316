"""Edge lists, by the rules in docs/files.md. What those leave open is asked, and never guessed."""

import io
import re
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import scipy.io
import torch

from .assemble import Array
from .fault import COLUMNS, HEADER, REMEDIES, RENUMBER, Fault, shown
from .graph import Graph
from .options import SEPARATORS, Loaded, Options
from .table import Table
from .text import COMMENT_MARK, Text

_Rows = list[list[str]]
# Whole names, in lower case and without punctuation.
_SOURCE = r"(source|src|from|origin|row|start(?=.))(node)?(id|index|idx)?|i|u|node1"
_TARGET = r"(target|dst|dest|destination|to|col|column|end(?=.))(node)?(id|index|idx)?|j|node2"
_WEIGHT = r"(edge)?(weights?|values?)|val|w|data"
_TIME = r"time|timestamp|unixts|ts|date|year|createdat"  # shows only that a comment is no prose
_NUMBER = re.compile(r"[-+]?([.,]?\d[\d.,]*([ed][-+]?\d+)?|nan|inf|infinity)", re.I).fullmatch
_WHOLE = re.compile(r"\d+([.,]0*)?|\d(\.\d+)?e\+\d+").fullmatch
_WORD = re.compile(r"(?![-+]?(nan?|null|inf|infinity|#n/a|#.*[!?])$)\W*[^\W\d]", re.I).match
_DIRECTION = re.compile("(?i:undirected)|Directed").match
_ATTRIBUTE = re.compile(rb"""'([^']*)': (?:np\.\w+\()?('[^']*'|"[^"]*"|[^,)}]*)""")


def _separator(lines: list[str]) -> str:
    """The one that most lines have, outside quotes. Tabs that only align are blanks."""
    bare = [re.sub(r'"[^"]*"', "0", re.sub(r"(?<=[;|,])\t+", "", line)) for line in lines]
    votes = {mark: sum(mark in line for line in bare) for mark in SEPARATORS[:-1]}
    best = max(votes, key=votes.__getitem__)
    tabs, words = {line.count("\t") for line in bare}, {len(line.split()) for line in bare}
    aligns = best == "\t" and len(tabs) > len(words) == 1
    has_blanks = any(re.match(r"\s*\d+(\t\d+)? +[-+.]?\d", line) for line in bare)
    return " " if aligns or has_blanks or 2 * votes[best] < len(bare) else best


def _cells(line: str, mark: str) -> list[str]:
    cell = r'(?:"[^"]*"|\S)+' if mark == " " else rf'[{mark}]((?:"[^"]*"|[^{mark}])*)'
    cells = [each.strip().strip('"').strip() for each in re.findall(cell, mark + line)]
    return cells[: max((i + 1 for i, each in enumerate(cells) if each), default=0)]


def _bare_attributes(table: Table, sample: bytes, options: Options) -> Options:
    """Has one value put in the place of each of networkx's dictionaries."""
    name = options.weight.encode() if isinstance(options.weight, str) else b"weight"
    is_used = b"'%b': " % name in sample

    def value(found: re.Match[bytes]) -> bytes:
        values, refused = dict(_ATTRIBUTE.findall(found[0])), b'"%b"' % found[0].replace(b'"', b"")
        is_one = is_used or not any(re.match(rb"[-.\d]", each) for each in values.values())
        is_flat = re.fullmatch(rb"\{[^{]*\}\s*", found[0])
        return values.get(name, b"1" if is_one else refused) if is_flat else refused

    table.respell = lambda x: bytearray(re.sub(rb"\{.*", value if options.has_weights else b"1", x))
    with_nodes = replace(options, source=0, target=1, header=bool(options.header))
    return replace(with_nodes, weight=None) if is_used and options.weight else with_nodes


def _find(names: list[str], *patterns: str) -> list[int]:
    """The columns whose whole names fit the first pattern that any of them fits."""
    plain = [re.sub(r"[\W_]", "", name.lower()) for name in names]
    found = ([i for i, name in enumerate(plain) if re.fullmatch(each, name)] for each in patterns)
    return next(filter(None, found), [])


def _named_nodes(names: list[str]) -> list[int]:
    sources = _find(names, "source", _SOURCE)
    targets = _find(names, "target", _TARGET, "v" if _find(names, "u") else _TARGET)
    return sources + targets if len(sources) == len(targets) == 1 else []


def _counts(cells: list[str], starts: tuple[int, ...] = (0, 1)) -> bool:
    return len(cells) > 1 and any(cells == [str(n + i) for i in range(len(cells))] for n in starts)


def _is_header(first: list[str], below: _Rows, mark: str, options: Options) -> bool | None:
    """None if the line may be either a header or an edge."""
    rows = [first, *(below[: None if options.renumber else 1] or [first])]
    numbers, *others = ({i for i, cell in enumerate(row) if _NUMBER(cell)} for row in rows)
    under, is_named = set.intersection(*others), _named_nodes(first) or options.source in first
    recurs = any(set(first) & set(row) - {""} for row in below)
    if all(map(_WORD, filter(None, first))) and (under - numbers or (is_named and not recurs)):
        return True
    # pandas calls its index nothing, and columns that have no names 0, 1 and so on.
    if first[0] == "" and rows[1][0] and _counts(first[1:], (0,)):
        return True
    is_usual_edge = mark in " \t" and len(first) == 2 and rows[1][0].isdecimal()
    may_be_pandas = below and _counts(first, (0,)) and not is_usual_edge
    may_be_damaged = numbers > under and len(first) == len(rows[1]) and not options.renumber
    is_alike = numbers == under or may_be_damaged
    return False if is_alike and (numbers or recurs) and not (is_named or may_be_pandas) else None


def _commented_names(comments: list[str], first: list[str], source: object) -> list[str]:
    """The header among the comments, as numpy.savetxt and SNAP write it, and KONECT implies it."""
    if comments and re.match(r"% (a?sym|bip) ", comments[0]):
        return ["source", "target", "weight", "time", *"456789"][: len(first)]
    for words in (each.lstrip("#%/ \t").rpartition(": ")[2] for each in reversed(comments)):
        names = _cells(words, _separator([words]))
        is_list = len(names) > 2 and (" " not in words or _find(names[-1:], _TIME))
        if len(names) == len(first) and (is_list or _named_nodes(names) or source in names):
            return names
    return []


def _fields(names: list[str], rows: _Rows, options: Options, line: int) -> str:
    """What each column is, in the letters of Table. A column with no name has a number for one."""

    def place(column: str | int) -> int:
        if len(places := [i for i, name in enumerate(names) if column in (i, name)]) != 1:
            raise Fault(f"expected {column!r} to be one of the columns {names[:20]}", line)
        return places[0]

    cells = [column for _, *column in zip_longest(names, *rows, fillvalue="")]
    is_bare, unnamed = not any(map(_WORD, names)), _find(names, r"|unnamed\d+")
    used = [i for i in range(len(names)) if unnamed[i : i + 1] != [i]]  # past an index in front
    used = [i for i in used if any(cells[i]) or not is_bare]
    given = [place(each) for each in (options.source, options.target) if each is not None]
    nodes = given or _named_nodes(names)
    weights = [i for i in _find(names, "weight", _WEIGHT, "v") if i not in nodes]
    if options.weight is not None and options.weight is not False:
        weights = [place(options.weight)]
    if is_bare and len(used) == 3 and not weights and set(nodes) <= set(used[:2]):
        marked = [any(re.search(r"\d[.,]|[.,]\d", cell) for cell in cells[i]) for i in used]
        nodes, last = nodes or used[:2], cells[used[2]]
        weights = [] if all(map(_WORD, last)) else used[2:]
        is_clear = bool(given) or not weights or marked == [False, False, True]
        if len(rows) == 3 and not given and (not is_clear or {"0", "0.0"} & set(last)):
            raise Fault("these may be edges, or a dense matrix for numpy.loadtxt", line, COLUMNS)
        if used[0] == 0 and _counts(cells[0]) and not is_clear and all(map(_WHOLE, last)):
            raise Fault("the first column may be the source, or number the lines", line, COLUMNS)
    if not nodes:
        nodes = [i for i in used if i not in weights]
        if len(nodes) > 2 and not is_bare:  # fractions are no nodes
            nodes = [i for i in nodes if all(_WHOLE(x) or not _NUMBER(x) for x in cells[i])]
        ends, starts = _find(names, f"{_TARGET}|end"), _find(names, _SOURCE)
        if len(nodes) != 2 or nodes[0] in ends or nodes[1] in starts:
            raise Fault(f"cannot tell which of the columns {names[:8]} are nodes", line, COLUMNS)
    if len({*nodes, *weights}) < 2 + len(weights):
        raise Fault("expected the source, the target and the weight to be different columns", line)
    keys = _find(names, "(edge)?id|index|idx") + [0] * (bool(given) and _counts(cells[0]))
    fields = {weights[0]: "v"} if len(weights) == 1 else {i: "w" for i in used if i not in keys}
    fields = fields if options.has_weights else {}
    types = [i for i in used if i not in nodes and any(map(_DIRECTION, cells[i]))]  # Gephi's
    fields |= dict.fromkeys(types[: options.undirected is None], "t")
    fields[nodes[0]], fields[nodes[1]] = "rc"
    return "".join(fields.get(i, "x") for i in range(len(names)))


def _top(text: Text, table: Table, options: Options) -> dict[int, list[str]]:
    """The cells of the first lines, by line number, without comments and titles."""
    sample = table.respell(bytearray(text.peek_lines())).decode(errors="replace")
    if options.comments is not False:
        sample = re.sub(rf"(?m)(^|[ \t]){COMMENT_MARK}.*", "", sample)
    lines = {n: x for n, x in enumerate(sample.split("\n"), text.line) if x.strip(' \t,;|"\x1a')}
    table.separator = mark = options.separator or _separator(list(lines.values()) or [""])
    if not (rows := {n: row for n, line in lines.items() if (row := _cells(line, mark))}):
        raise Fault("expected a matrix or edges, but found none outside comments", text.line)
    for n, row in [] if options.renumber else list(rows.items())[:-1][:10]:
        is_title = len(row) == 1 or any(_named_nodes(rows.get(n + i, [])) for i in range(1, 10))
        if not is_title or not _WORD(row[0]) or _named_nodes(" ".join(row).split()):
            break
        del rows[n]
    # R and pandas leave out the name of a first column that holds the rows' names.
    (first, *below), two = rows.values(), "\n".join(lines[n] for n in list(rows)[:2])
    is_counted = (mark in " \t" or '\n"' in two) and _counts([row[0] for row in below], (1,))
    is_index = is_counted or re.match(r' .*\n\S|.*\n"\d+"\W\d', two)
    if is_index and len(first) + 1 == len(below[0]) and options.header is not False:
        first.insert(0, "")
    return rows


def _edges(table: Table, text: Text, graph: Graph) -> dict[str, Array]:
    """Each field of every line. SciPy converts numbers, as one long column."""
    parts = {field: bytearray() for field in graph.types}
    banner = b"%%MatrixMarket matrix array " + (b"real" if "v" in parts else b"integer")
    for block in table.blocks(text):
        graph.check_size(table, text)  # which also keeps the nodes among float64's exact integers
        if graph.renumbers:
            columns = graph.renumber(block.tobytes())
        else:
            cells = block.tobytes().translate(bytes.maketrans(b" \t", b"\n\n"))
            file = io.BytesIO(b"%b general\n%d 1\n%b" % (banner, cells.count(b"\n"), cells))
            columns = scipy.io.mmread(file).reshape(-1, len(parts)).T
        for field, column in zip(parts, columns, strict=True):
            parts[field] += column.astype(graph.types[field]).data
    return {field: np.frombuffer(part, graph.types[field]) for field, part in parts.items()}


def read(text: Text, comments: list[str], dtype: torch.dtype, options: Options) -> Loaded:
    """`comments` are those that have been skipped."""
    table = Table("", "", dtype, decimal=options.decimal or ".,", remedies=REMEDIES)
    if re.match(rb"[^{]*[ \t,;|]\{('.*)?\}\s*$", text.peek_line() or b""):
        options = _bare_attributes(table, text.peek_lines(), options)
    top = _top(text, table, options)
    line, (first, *below), mark = min(top), top.values(), table.separator
    header = _is_header(first, below, mark, options)
    names = _commented_names(comments, first, options.source)
    names = [] if header or options.header is False else names
    header = False if names else header if options.header is None else options.header
    if header is None:
        remedy = HEADER + (f"; for node names, {RENUMBER}" if any(map(_WORD, first)) else "")
        raise Fault(f"{shown(mark.join(first))} may be a header or an edge", line, remedy)
    rows = below if header and below else [first, *below]
    if header and (any(map(_WORD, first)) or (first[0] == "" and _counts(first[1:], (0,)))):
        fits = len(first) == len(rows[0]) or (len(first) > len(rows[0]) and mark != " ")
        if not (names := first if fits else []) and options.source is None:
            cause = f"{len(first)} names or words stand above lines of {len(rows[0])} fields"
            raise Fault(cause, line, f"start a title with #, or {COLUMNS}")
    width = max(map(len, rows if options.source is not None else rows[:1]))
    table.fields = _fields(names or [str(i) for i in range(width)], rows, options, line)
    while text.line < line + bool(header):
        text.take_line()
    graph = Graph(table, comments, rows, options)
    graph.take(_edges(table, text, graph), table, text)
    if options.header is None and not (header or names) and graph.may_start_with_counts(first):
        cause = f"{shown(mark.join(first))} may be an edge, or count the nodes and the edges"
        raise Fault(cause, line, "pass header=False; or header=True, with the count as num_nodes=")
    return graph.to_tensor(dtype), graph.ids
