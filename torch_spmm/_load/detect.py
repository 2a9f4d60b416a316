"""Tells a file's format, and puts its name before any complaint."""

import lzma
import zlib
from pathlib import Path
from zipfile import BadZipFile

import torch
from torch import Tensor

from . import edge_list, matrix_market, npz, smtx
from .fault import Fault
from .text import Text


def _read(path: str, dtype: torch.dtype) -> Tensor:
    suffixes = [each.lower() for each in Path(path).suffixes[-2:]]
    with open(path, "rb") as file:
        if file.peek(4).startswith((b"PK\3\4", b"PK\5\6")):
            return npz.read(file, dtype)
        if suffixes[-1:] == [".npz"]:
            raise Fault("expected a zip archive, as scipy.sparse.save_npz writes")
        text = Text(file)
        comments = text.skip_comments(stop_at=matrix_market.BANNER)
        if matrix_market.BANNER.match(text.peek_line() or b""):
            return matrix_market.read(text, dtype)
        if (
            ".mtx" in suffixes
            or ".mm" in suffixes
            or any(b"matrixmarket" in each.lower() for each in comments)
        ):
            raise Fault("expected a %%MatrixMarket banner, which says how to read it", text.line)
        if ".smtx" in suffixes:
            return smtx.read(text, dtype)
        return edge_list.read(text, comments, dtype)


def read(path: str, dtype: torch.dtype) -> Tensor:
    try:
        return _read(path, dtype)
    except Fault as fault:
        place = path if fault.line is None else f"{path}, line {fault.line}"
        raise ValueError(f"{place}: {fault}") from None
    except (BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise ValueError(f"{path}: the archive is damaged: {error}") from None
