"""DLMC's .smtx: a line of sizes, a line of row pointers and a line of columns. Values are 1."""

import numpy as np
import numpy.typing as npt
import scipy.sparse
import torch
from torch import Tensor

from .assemble import check_room, compress, to_tensor, working_type
from .fault import Fault, shown
from .text import Text


def _numbers(text: Text, count: int, what: str) -> tuple[npt.NDArray[np.int64], int]:
    """The numbers on the next line that has any, and that line."""
    longest = 32 * count + (1 << 20)
    text.skip_comments(longest=longest)
    line, found = text.line, text.take_line(longest)
    plain = (found or b"").replace(b",", b" ")
    if plain.translate(None, b"0123456789 \t"):
        word = next(each for each in plain.split() if not each.isdigit())
        raise Fault(f"expected {what}, but got {shown(word)}", line)
    # Too large a number is read as the largest int64, which no later check lets through.
    numbers = np.fromstring(plain, np.int64, sep=" ") if plain.strip() else np.zeros(0, np.int64)
    if len(numbers) != count:
        raise Fault(f"expected {count} {what}, but found {len(numbers)}", line)
    return numbers, line


def read(text: Text, dtype: torch.dtype) -> Tensor:
    sizes, line = _numbers(text, 3, "sizes (rows, columns and entries)")
    rows, columns, entries = map(int, sizes)
    text.check_holds(2 * (rows + entries), f"{rows} rows and {entries} entries are declared", line)
    check_room((rows, columns), entries, line)

    crow, line = _numbers(text, rows + 1, "row pointers")
    if crow[0] != 0 or crow[-1] != entries or (np.diff(crow) < 0).any():
        raise Fault(f"expected row pointers that rise from 0 to {entries}", line)
    col, line = _numbers(text, entries, "columns")
    if entries and col.max() >= columns:
        raise Fault(f"expected columns below {columns}, but got {col.max()}", line)
    _numbers(text, 0, "numbers after the columns")
    values = np.ones(entries, working_type(dtype))
    matrix = scipy.sparse.csr_array((values, col, crow), (rows, columns))
    if not matrix.has_canonical_format:
        matrix = compress(matrix.shape, matrix.tocoo().row, col)
    return to_tensor(matrix, dtype)
