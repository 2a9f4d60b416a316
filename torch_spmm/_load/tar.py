"""Finds the matrix in a tar archive, as SuiteSparse and KONECT pack them."""

import tarfile
from pathlib import PurePosixPath
from typing import IO

from .fault import Fault
from .text import TOO_PACKED, most_unpacked

_MOST_MEMBERS = 10_000


def matrix_in(stream: IO[bytes], packed_bytes: int) -> tuple[str, IO[bytes]]:
    """The member's name and contents. Nothing is written to disk."""
    archive, files = tarfile.TarFile(fileobj=stream), {}
    for count, member in enumerate(archive, 1):
        if member.offset_data + member.size > most_unpacked(packed_bytes):
            raise Fault(TOO_PACKED, remedy="unpack it first")
        if count > _MOST_MEMBERS:
            raise Fault(f"it has more than {_MOST_MEMBERS:,} members", remedy="unpack it first")
        path = PurePosixPath(member.name)
        if member.isfile() and not path.name.startswith("."):  # macOS adds a ._NAME for each
            files[path] = member
    stream.read(1 << 24)  # past the padding, as a compressed stream's checksum is at its end

    # Right-hand sides and coordinates lie beside NAME/NAME.mtx, as NAME_b.mtx and the like.
    matrices = [path for path in files if path.suffix.lower() in (".mtx", ".smtx")]
    chosen = [path for path in matrices if path.stem == path.parent.name] or matrices
    chosen = chosen or [path for path in files if path.name.startswith("out.")] or list(files)
    if len(chosen) != 1 or (contents := archive.extractfile(files[chosen[0]])) is None:
        cause = f"expected one matrix in the archive, but found {[str(p) for p in chosen[:5]]}"
        raise Fault(cause, remedy="unpack it first")
    return chosen[0].name, contents
