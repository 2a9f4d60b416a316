"""From the lines of an edge list to a matrix: how many nodes it has, and which way edges go."""

import re

import numpy as np
import torch
from torch import Tensor

from .assemble import Array, both_ways, check_room, compress, to_tensor
from .fault import REMEDIES, RENUMBER, Fault, shown
from .ids import Renumbering
from .options import Ids, Options
from .table import Table
from .text import Text

_MOST_INT32 = (1 << 31) - 1
_ENTRIES_FOR_AN_ID = 8  # which take as much memory as Python needs to hold it


class Graph:
    """Tells `table` how to read the nodes. `rows` are the cells of the first edges."""

    def __init__(
        self, table: Table, comments: list[str], rows: list[list[str]], options: Options
    ) -> None:
        self._options, self.renumbers = options, options.renumber
        self._renumbering, self._edges = Renumbering(), dict[str, Array]()
        self.ids: Ids = []
        self._read_comments("\n".join(comments))
        self._size = options.num_nodes or 0
        index = np.int64 if max(self._size, self._least_nodes) > _MOST_INT32 else np.int32
        types = {"r": index, "c": index, "v": np.float64, "t": np.bool_}
        self.types = {field: types[field] for field in table.fields if field in types}

        table.comments = options.comments is not False
        if self.renumbers:
            nodes = [
                cell
                for row in rows
                for cell, field in zip(row, table.fields, strict=False)
                if field in "rc"
            ]
            table.fields = re.sub("[rc]", "n", table.fields)
            # A name may start as a comment does: #python.
            if options.comments is None and any(re.search(r"[^-+.\deE]", each) for each in nodes):
                table.comments = None
                for comment in filter(re.compile(r"[#%]\w").match, comments):
                    cause = f"{shown(comment)} may be a comment or an edge"
                    raise Fault(cause, remedy=REMEDIES["#"])

    def _read_comments(self, comments: str) -> None:
        """What SNAP and KONECT say above the edges."""
        is_undirected = re.search(r"\A%\s*sym\s|(?m:^#\s*(?i:undirected graph)\b)", comments + "\n")
        given = self._options.undirected
        self._is_undirected = bool(is_undirected) if given is None else given
        snap = re.search(r"(?m)^#\s*Nodes:\s*(\d{1,30})\s+Edges:\s*(\d{1,30})\s*$", comments)
        self._least_nodes, self._least_edges = map(int, snap.groups()) if snap else (0, 0)
        sizes = r"%\s*(?:a?sym|bip)\b.*\n%\s*\d+\s+(\d{1,30})\s+(\d{1,30})\s*$"
        if konect := re.match(sizes, comments, re.M):
            self._least_nodes = max(map(int, konect.groups()))
        self._counts_from_one = bool(konect)

    def _count_nodes(self, table: Table, most_edges: int) -> int:
        largest, line = table.largest_index, table.line_of_largest
        if (num_nodes := self._options.num_nodes) is not None:
            if largest >= num_nodes:
                raise Fault(f"the node {largest} does not fit num_nodes={num_nodes}", line)
            return int(num_nodes)
        if largest >= max(min((1 << 24) + 16 * most_edges, _MOST_INT32), self._least_nodes):
            cause = f"the id {largest} would make a huge matrix, nearly all of it empty rows"
            raise Fault(cause, line, f"{RENUMBER}, or num_nodes= to have that matrix")
        # SNAP counts the nodes that there are, and their ids may skip.
        return 0 if self.renumbers else max(largest + 1, self._least_nodes)

    def check_size(self, table: Table, text: Text) -> None:
        """After each block, so that too large a file is refused long before its end."""
        size = self._count_nodes(table, text.most_bytes // 4)
        entries = text.projected(table.entries) * (1 + (self._is_undirected or "t" in self.types))
        check_room((size, size), entries + _ENTRIES_FOR_AN_ID * len(self._renumbering.met))

    def renumber(self, block: bytes) -> list[Array]:
        """The columns of a block that has one field on a line."""
        cells, step = block.split(b"\n")[:-1], len(self.types)
        return [
            self._renumbering.number(cells[i::step])
            if field in "rc"
            else np.fromiter(map(float, cells[i::step]), np.float64)
            for i, field in enumerate(self.types)
        ]

    def take(self, edges: dict[str, Array], table: Table, text: Text) -> None:
        if table.entries < max(self._least_edges, 1):
            cause = f"expected {self._least_edges or 'some'} edges, but the file ends after"
            raise Fault(f"{cause} {table.entries}", text.line - 1)
        if self._counts_from_one and edges["r"].all() and edges["c"].all():
            self._least_nodes += 1
        self._edges, self._size = edges, self._count_nodes(table, table.entries)
        check_room((self._size, self._size), table.entries)
        if self.renumbers:
            self.ids, places = self._renumbering.finish()
            edges["r"], edges["c"] = places[edges["r"]], places[edges["c"]]
            if self._options.num_nodes is not None and len(self.ids) > self._size:
                raise Fault(f"its {len(self.ids)} nodes do not fit num_nodes={self._size}")
            self._size = max(self._size, len(self.ids))

    def may_start_with_counts(self, first: list[str]) -> bool:
        """Whether the first line fits the rest as `nodes edges` or as `rows columns entries`."""
        rows, columns = self._edges["r"][1:], self._edges["c"][1:]
        if len(rows) == 0 or not all(each.isdecimal() and len(each) < 20 for each in first):
            return False
        largest = [int(rows.max()), int(columns.max())]
        if self.renumbers:  # among names, a count can only be of those that there are
            are_names = isinstance(self.ids[0], str)
            largest = [0 if are_names else int(self.ids[each]) for each in largest]
        counts = {len(rows)}
        if rows.sum() == columns.sum():  # each edge may be listed both ways, and counted once
            counts |= {len(rows) // 2, (len(rows) + int((rows == columns).sum())) // 2}
        *sizes, last = map(int, first)
        fits = last in counts and sizes[0] >= largest[0] and sizes[-1] >= largest[1]
        return fits or (len(first) == 2 and sizes[0] in counts and last > max(largest))

    def to_tensor(self, dtype: torch.dtype) -> Tensor:
        edges, shape = self._edges, (self._size, self._size)
        is_mirrored = edges.pop("t", np.array(self._is_undirected))
        listed = [edges.pop(field) for field in "rcv" if field in edges]
        if is_mirrored.any():
            directed = None if is_mirrored.all() else [each[~is_mirrored] for each in listed]
            listed = [each[is_mirrored] for each in listed] if directed else listed
            matrix, listed = compress(shape, *listed), []
            listed = both_ways(
                matrix, self.ids or range(self._size), not self._options.only_pattern
            )
            del matrix
            if directed:
                directed += [np.ones(len(directed[0]))][: 3 - len(directed)]
                listed = [np.append(*pair) for pair in zip(listed, directed, strict=True)]
        matrix, listed = compress(shape, *listed), []
        return to_tensor(matrix, dtype)
