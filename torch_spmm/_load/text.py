"""A text file as bytes, whatever its compression, byte-order mark and line endings."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import stat
import zlib
from collections.abc import Iterator

from .fault import Fault

_BLOCK_BYTES = 1 << 20
_LONGEST_LINE = 1 << 24
_LINE_END = re.compile(rb"\r\n|\r|\n")
CELL_ERROR = rb"#(?:N/A|NAME\?|(?:REF|VALUE|NUM|NULL|DIV/0)!)"  # a spreadsheet's, not a comment
_COMMENT = re.compile(rb"[\s,;|\"]*(?!%b)($|[#%%]|//)" % CELL_ERROR)
# The signature, the reader, and the most that a byte can unpack to.
_COMPRESSIONS = (
    (b"\x1f\x8b", gzip.open, 1032),
    (b"BZh", bz2.open, 1 << 26),
    (b"\xfd7zXZ", lzma.open, 1 << 14),
)
_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class Text:
    """Gives a few lines one by one, and then the rest in blocks."""

    def __init__(self, file: io.BufferedReader) -> None:
        status = os.fstat(file.fileno())
        self.most_bytes = status.st_size if stat.S_ISREG(status.st_mode) else 1 << 62
        self.line = 1  # the number of the next
        self._raw = file
        self._file: io.BufferedIOBase = file
        for signature, opener, ratio in _COMPRESSIONS:
            if file.peek(8).startswith(signature):
                self._file = opener(file)
                self.most_bytes *= ratio
        self._decoder: codecs.IncrementalDecoder | None = None
        self._held, self._at = b"", 0
        start = self._read()
        for mark, encoding in _ENCODINGS:
            if start.startswith(mark) and self._decoder is None:
                self._decoder = codecs.getincrementaldecoder(encoding)("replace")
                start = self._decoder.decode(start).encode()
        self._held = start.removeprefix(codecs.BOM_UTF8)

    def _read(self) -> bytes:
        try:
            data = self._file.read(_BLOCK_BYTES)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise Fault(f"it cannot be read beyond this: {error}", self.line) from None
        return data if self._decoder is None else self._decoder.decode(data, not data).encode()

    def _next_line(self, longest: int) -> tuple[bytes, int] | None:
        """The line, and where the one after it starts."""
        searched = self._at
        while True:
            end = _LINE_END.search(self._held, searched)
            if end and end.end() < len(self._held):  # a last \r may be half of an ending
                break
            if len(self._held) - self._at > longest:
                raise Fault("this line is too long to be part of a matrix", self.line)
            parts = [self._read() for _ in range(1 + (len(self._held) - self._at) // _BLOCK_BYTES)]
            if not any(parts):
                break
            searched = max(len(self._held) - self._at - 2, 0)
            self._held, self._at = b"".join([self._held[self._at :], *parts]), 0
        if end:
            return self._held[self._at : end.start()], end.end()
        return (self._held[self._at :], len(self._held)) if self._at < len(self._held) else None

    def peek_line(self) -> bytes | None:
        found = self._next_line(_LONGEST_LINE)
        return found and found[0]

    def take_line(self, longest: int = _LONGEST_LINE) -> bytes | None:
        if (found := self._next_line(longest)) is None:
            return None
        line, self._at = found
        self.line += 1
        return line

    def skip_comments(self, stop_at: re.Pattern[bytes] | None = None) -> list[bytes]:
        """And blank lines. Gives the first few and the last that are not blank."""
        skipped: list[bytes] = []
        while (line := self.peek_line()) is not None and _COMMENT.match(line):
            if stop_at and stop_at.match(line):
                break
            if line.strip():
                skipped[100:] = [line]
            self.take_line()
        return skipped

    def blocks(self) -> Iterator[bytearray]:
        """The rest, in whole lines. The caller keeps `line` up to date."""
        held, self._held = bytearray(self._held[self._at :]), b""
        while data := self._read():
            cut = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            if cut:
                held += memoryview(data)[:cut]
                yield held
                held = bytearray()
            held += memoryview(data)[cut:]
            if len(held) > _LONGEST_LINE:
                raise Fault("a line after this is too long to be part of a matrix", self.line)
        if held:
            yield held if held.endswith((b"\n", b"\r")) else held + b"\n"

    def rewind(self) -> "Text":
        """The same file from its start."""
        self._raw.seek(0)
        return Text(self._raw)
