"""Opens a file, tells its format, and puts its name before any complaint."""

import bz2
import gzip
import io
import lzma
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from tarfile import TarError
from typing import Any
from zipfile import BadZipFile

import torch

from . import edge_list, foreign, matrix_market, npz, smtx, tar
from .fault import Fault
from .options import Loaded, Options
from .text import Text

UNPACKERS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".tgz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}


def _suffixes(name: str) -> list[str]:
    return [each.lower() for each in Path(name).suffixes[-2:]]


def _refuse_options(options: Options, format_name: str) -> None:
    if given := options.for_edge_lists:
        raise Fault(f"it is {format_name}, and only an edge list takes {'=, '.join(given)}=")


def _read_text(text: Text, name: str, dtype: torch.dtype, options: Options) -> Loaded:
    suffixes = _suffixes(name)
    foreign.refuse_text(text.peek(4096), suffixes)
    comments = text.skip_comments(matrix_market.BANNER, only_blank=options.comments is False)
    if matrix_market.BANNER.match(text.peek_line() or b""):
        _refuse_options(options, "a Matrix Market file")
        return matrix_market.read(text, dtype), []
    if {".mtx", ".mm"} & set(suffixes) or any(b"matrixmarket" in each.lower() for each in comments):
        raise Fault("expected a %%MatrixMarket banner, which says how to read it", text.line)
    if ".smtx" in suffixes:
        _refuse_options(options, "a DLMC file")
        return smtx.read(text, dtype), []
    return edge_list.read(
        text, [each.decode(errors="replace") for each in comments], dtype, options
    )


def _read(file: io.BufferedReader, dtype: torch.dtype, options: Options) -> Loaded:
    name, suffix = file.name, Path(file.name).suffix.lower()
    if file.peek(4).startswith((b"PK\3\4", b"PK\5\6")):
        foreign.refuse_zip(file)
        _refuse_options(options, "an .npz file")
        return npz.read(file, dtype), []
    if suffix == ".npz":
        raise Fault("expected a zip archive, as scipy.sparse.save_npz writes")
    stream = UNPACKERS[suffix](file) if suffix in UNPACKERS else file
    if suffix in (".tar", ".tgz") or (suffix in UNPACKERS and ".tar" in _suffixes(name)):
        name, member = tar.matrix_in(stream, os.path.getsize(name))
        return _read_text(Text(member, member, options.encoding), name, dtype, options)
    return _read_text(Text(stream, file, options.encoding), name, dtype, options)


def read(path: str, dtype: torch.dtype, options: Options) -> Loaded:
    with open(path, "rb") as file:
        try:
            return _read(file, dtype, options)
        except Fault as fault:
            place = path if fault.line is None else f"{path}, line {fault.line}"
            raise ValueError(f"{place}: {fault}") from None
        except (BadZipFile, TarError, zlib.error, lzma.LZMAError, EOFError, OSError) as error:
            raise ValueError(f"{path}: the archive is damaged: {error}") from None
        except MemoryError:
            raise ValueError(f"{path}: it needs more memory than there is") from None
