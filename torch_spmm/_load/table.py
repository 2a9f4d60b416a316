"""The lines of entries in a text file, checked and spelled plainly."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .fault import REMEDIES, Fault
from .text import UNBOUNDED, Text

_MOST_THREADS = 8
_SPELLINGS = ("no mark", "point", "comma", "doubtful point", "doubtful comma")

_Tidied = tuple[Tensor, list[int], str]


@dataclass
class Table:
    """csrc/ops/io/table.h and csrc/ops/io/front.cpp describe the format."""

    fields: str
    separator: str
    dtype: torch.dtype
    bounds: tuple[int, int, int] = (0, UNBOUNDED, UNBOUNDED)  # the least index, most row, column
    most_entries: int = UNBOUNDED
    decimal: str = ""
    comments: bool | None = True
    respell: Callable[[bytearray], bytearray] = lambda block: block
    remedies: Mapping[str, str] = field(default_factory=dict)  # by the part of a line at fault

    # What the blocks so far held.
    entries: int = 0
    largest_index: int = -1
    line_of_largest: int = 0

    def _tidy(self, block: bytearray, most_entries: int = UNBOUNDED) -> _Tidied:
        text = torch.frombuffer(self.respell(block), dtype=torch.uint8)
        spelling = self.fields, self.separator, self.decimal, self.comments
        tidied: _Tidied = torch.ops.spmm._tidy_table.default(
            text, *spelling, self.bounds, torch.finfo(self.dtype).max, most_entries
        )
        return tidied

    def _ahead(self, text: Text) -> Iterator[tuple[bytearray, _Tidied]]:
        """Later blocks are checked while the caller converts this one."""
        threads = min(torch.get_num_threads(), _MOST_THREADS)
        pending: deque[tuple[bytearray, Future[_Tidied]]] = deque()
        fault = None
        with ThreadPoolExecutor(threads) as pool:
            try:
                for block in text.blocks():
                    pending.append((block, pool.submit(self._tidy, block)))
                    if len(pending) > threads:
                        yield pending[0][0], pending.popleft()[1].result()
            except Fault as raised:
                fault = raised
            for block, future in pending:
                yield block, future.result()
        if fault:
            raise Fault(str(fault), text.line)

    def _check_marks(self, first: dict[str, int]) -> None:
        """Whether the values settle the decimal mark, from the first line with each spelling."""
        point, comma = (
            first.get(mark, first.get(f"doubtful {mark}")) for mark in ("point", "comma")
        )
        remedy = REMEDIES["."]
        if point and comma:
            cause = f"line {comma} has a decimal comma, so this point may group thousands"
            raise Fault(cause, point, remedy)
        if comma and "comma" not in first:
            raise Fault("this comma may be the decimal mark, or group thousands", comma, remedy)
        # Spreadsheets that group with points write semicolons or tabs, and never commas or blanks.
        may_group = self.separator == ";" or (self.separator in "\t|" and "no mark" in first)
        if point and "point" not in first and may_group:
            raise Fault("this point may be the decimal mark, or group thousands", point, remedy)

    def blocks(self, text: Text) -> Iterator[memoryview]:
        first_spelled: dict[str, int] = {}
        for block, (tidied, found, fault) in self._ahead(text):
            if self.entries + found[1] > self.most_entries:
                tidied, found, fault = self._tidy(block, self.most_entries - self.entries)
            lines, entries, largest, line_of_largest, faulty_part, *first_lines = found
            if fault:
                raise Fault(fault, text.line + lines, self.remedies.get(chr(faulty_part), ""))
            for spelling, line in zip(_SPELLINGS, first_lines, strict=True):
                if line >= 0:
                    first_spelled.setdefault(spelling, text.line + line)
            if largest > self.largest_index:
                self.largest_index, self.line_of_largest = largest, text.line + line_of_largest
            self.entries += entries
            text.line += lines
            if entries:
                yield tidied.numpy().data
        if self.decimal == ".,":
            self._check_marks(first_spelled)
