"""The lines of entries in a text file, checked and spelled plainly."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch
from torch import Tensor

from .fault import Fault
from .text import Text

UNBOUNDED = 1 << 62
_MOST_THREADS = 8

_Tidied = tuple[Tensor, list[int], str]


@dataclass
class Table:
    """csrc/kernels/cpu/table.h describes the format."""

    fields: str
    separator: str
    bounds: tuple[int, int, int]  # the least index, and the most for a row and for a column
    dtype: torch.dtype
    most_entries: int = UNBOUNDED
    respell: Callable[[bytearray], bytearray] = lambda block: block

    # What the blocks so far held.
    entries: int = 0
    largest_index: int = -1
    line_of_largest: int = 0

    def _tidy(self, block: bytearray, most_entries: int = UNBOUNDED) -> _Tidied:
        text = torch.frombuffer(self.respell(block), dtype=torch.uint8)
        largest = torch.finfo(self.dtype).max
        tidied: _Tidied = torch.ops.spmm._tidy_table.default(
            text, self.fields, self.separator, self.bounds, largest, most_entries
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

    def blocks(self, text: Text) -> Iterator[memoryview]:
        marks: dict[str, int] = {}
        for block, (tidied, found, fault) in self._ahead(text):
            if self.entries + found[1] > self.most_entries:
                tidied, found, fault = self._tidy(block, self.most_entries - self.entries)
            lines, entries, largest, line_of_largest, *first_marks = found
            if fault:
                raise Fault(fault, text.line + lines)
            for mark, line in zip(".,", first_marks, strict=True):
                if line >= 0:
                    marks.setdefault(mark, text.line + line)
            if len(marks) == 2:
                cause = f"line {marks[',']} has a decimal comma, so this point may group thousands"
                raise Fault(cause, marks["."])
            if largest > self.largest_index:
                self.largest_index, self.line_of_largest = largest, text.line + line_of_largest
            self.entries += entries
            text.line += lines
            if entries:
                yield tidied.numpy().data
