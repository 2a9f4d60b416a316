"""A text file as lines of UTF-8 that end in a line feed."""

import io
import lzma
import re
import zlib
from collections.abc import Iterator
from typing import IO

from .fault import Fault

UNBOUNDED = 1 << 62
_BLOCK_BYTES = 1 << 20
_LONGEST_LINE = 1 << 24
_MOST_SKIPPED_LINES = 100_000
# A spreadsheet's error, such as #N/A, stands for a lost cell and starts no comment.
COMMENT_MARK = r"(?:#(?!N/A|NAME\?|(?:REF|VALUE|NUM|NULL|DIV/0)!)|%|//)"
_COMMENT = re.compile(rf'[\s,;|"]*($|sep=.$|{COMMENT_MARK})'.encode())  # sep= is Excel's
_BLANK = re.compile(rb'[\s,;|"]*$')
TOO_PACKED = "it unpacks to more than 16 MiB plus 200 times its size"


def most_unpacked(packed_bytes: int) -> int:
    """Real matrices shrink far less than this, and one line that is repeated shrinks more."""
    return (1 << 24) + 200 * packed_bytes


class Text:
    """Gives a few lines one by one, and then the rest in blocks.

    `stream` is `stored` itself, or unpacks it.
    """

    def __init__(self, stream: IO[bytes], stored: IO[bytes], encoding: str) -> None:
        self._stored, self._size = stored, 0  # the size of a pipe is not known
        if stored.seekable():
            self._size = stored.seek(0, io.SEEK_END)
            stored.seek(0)
        self._is_packed = stream is not stored
        most_bytes = most_unpacked(self._size) if self._is_packed else self._size
        self.most_bytes = most_bytes if self._size else UNBOUNDED
        # Bytes that the encoding lacks pass through, and do no harm in a comment or a label.
        self._file = io.TextIOWrapper(stream, encoding, "surrogateescape")
        self._held, self._bytes_read = bytearray(), 0
        self.line = 1  # the number of the next line

    def _read_more(self) -> bool:
        try:
            data = self._file.read(_BLOCK_BYTES).encode(errors="surrogateescape")
        except (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError) as error:
            raise Fault(f"it cannot be read beyond this: {error}", self.line) from None
        self._held += data
        self._bytes_read += len(data)
        if self._size and self._bytes_read > most_unpacked(self._stored.tell()):
            raise Fault(TOO_PACKED, self.line, "unpack it first")
        return bool(data)

    def check_holds(self, needed_bytes: int, declared: str, line: int) -> None:
        if needed_bytes > self.most_bytes:
            remedy = f"or {TOO_PACKED}, so unpack it first" if self._is_packed else ""
            raise Fault(f"{declared}, more than a file of this size can hold", line, remedy)

    def projected(self, count: int) -> int:
        """A low estimate for the whole file, from a count in the part that has been read."""
        return max(count, count * self._size // self._stored.tell() // 2) if self._size else count

    def peek(self, size: int) -> bytes:
        while len(self._held) < size and self._read_more():
            pass
        return bytes(self._held[:size])

    def peek_line(self, longest: int = _LONGEST_LINE) -> bytes | None:
        searched = 0
        while (end := self._held.find(b"\n", searched)) < 0:
            if (searched := len(self._held)) > longest:
                raise Fault("this line is too long to be part of a matrix", self.line)
            if not self._read_more():
                return bytes(self._held) or None
        return bytes(memoryview(self._held)[:end])

    def peek_lines(self) -> bytes:
        """The starts of the next line, and of the thousand after it that lie whole in 64 KiB."""
        size = len(self.peek_line() or b"") + (1 << 16)
        start = self.peek(size)
        lines = (start + b"\n" * (len(start) < size)).split(b"\n", 1001)[:-1]
        return b"\n".join(line[:10_000] for line in lines)

    def take_line(self, longest: int = _LONGEST_LINE) -> bytes | None:
        if (line := self.peek_line(longest)) is not None:
            del self._held[: len(line) + 1]
            self.line += 1
        return line

    def skip_comments(
        self,
        stop_at: re.Pattern[bytes] | None = None,
        longest: int = _LONGEST_LINE,
        only_blank: bool = False,
    ) -> list[bytes]:
        """Skips comments and blank lines, and gives the first hundred comments and the last."""
        skipped: list[bytes] = []
        for _ in range(_MOST_SKIPPED_LINES + 1):
            line = self.peek_line(longest)
            is_skipped = line is not None and (_BLANK if only_blank else _COMMENT).match(line)
            if line is None or not is_skipped or (stop_at and stop_at.match(line)):
                return skipped
            if not _BLANK.match(line):
                skipped[100:] = [line[:10_000]]
            self.take_line(longest)
        cause = f"more than {_MOST_SKIPPED_LINES:,} lines in a row are blank or comments"
        raise Fault(cause, self.line - 1, "remove them")

    def blocks(self) -> Iterator[bytearray]:
        """The rest, in whole lines. The caller keeps `line` up to date."""
        while True:
            if cut := self._held.rfind(b"\n") + 1:
                block, self._held = self._held, self._held[cut:]
                del block[cut:]
                yield block
            if len(self._held) > _LONGEST_LINE:
                raise Fault("a line after this is too long to be part of a matrix", self.line)
            if not self._read_more():
                break
        if self._held:
            yield self._held + b"\n"

    def rewind(self) -> None:
        self._file.seek(0)
        self._held, self._bytes_read, self.line = bytearray(), 0, 1
