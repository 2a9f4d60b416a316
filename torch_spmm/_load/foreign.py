"""Names the formats that are not read, so that none of them is taken for an edge list."""

import re
from typing import IO
from zipfile import BadZipFile, ZipFile

from .fault import Fault

_CONVERT = "save the matrix as Matrix Market, as an edge list or with scipy.sparse.save_npz"
_RENAME = "compression is known by the name, so end that in "
# How a file starts, what it then is, and the remedy.
_SIGNATURES = (
    (rb"\x1f\x8b", "compressed with gzip", _RENAME + ".gz"),
    (rb"BZh\d", "compressed with bzip2", _RENAME + ".bz2"),
    (rb"\xfd7zXZ", "compressed with xz", _RENAME + ".xz"),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard", "unpack it first"),
    (rb"7z\xbc\xaf|Rar!", "a 7-Zip or RAR archive", "unpack it first"),
    (rb"PK\x03\x04", "a zip archive", "unpack it first"),
    (rb"(?s).{200,257}\0ustar", "a tar archive", "end its name in .tar, or .tar.gz if compressed"),
    (rb"\xff\xfe\0\0|\0\0\xfe\xff", "UTF-32 text", "pass encoding='utf-32'"),
    (rb"\xff\xfe|\xfe\xff", "UTF-16 text", "pass encoding='utf-16'"),
    (rb"MATLAB \d", "a MATLAB .mat file", f"read it with scipy.io.loadmat, and {_CONVERT}"),
    (rb"# Created by Octave", "an Octave .mat file", _CONVERT),
    (
        rb"(?i).*\n[ \d]+\n[rcpiq][suhzr][ae] +\d+ +\d+ +\d",
        "a Harwell-Boeing or Rutherford-Boeing file",
        f"read it with scipy.io.hb_read, and {_CONVERT}",
    ),
    (rb"\xd0\xcf\x11\xe0", "an Excel .xls workbook", "save the sheet as CSV"),
    (rb"\x89HDF", "an HDF5 file", _CONVERT),
    (rb"PAR1.?\0?\x15|ARROW1\0", "a Parquet or Arrow file", "save the table as CSV"),
    (rb"\x93NUMPY", "a NumPy .npy array", _CONVERT),
    (rb"\x80[\x02-\x05]", "a pickle, and loading never unpickles", _CONVERT),
    (rb"\s*<(\?xml|graphml|gexf)", "XML, such as GraphML or GEXF", _CONVERT),
    (rb"(?i)\s*<(!doctype|html)", "an HTML page", "download the file itself"),
    (rb'\s*(\{\s*"|\[\s*[\[{])', "JSON", _CONVERT),
    (rb"(Creator.*\n|Version.*\n)*graph\s*\[", "a GML graph", _CONVERT),
    (rb"(strict )?(di)?graph\b.*\{", "a Graphviz graph", _CONVERT),
    (rb"(?i)(%.*\n|\*network.*\n)*\*vertices", "a Pajek network", _CONVERT),
    (rb"(c\b.*\n)*p (sp|edge|col|max|min) +\d", "a DIMACS graph", _CONVERT),
    (rb"version https://git-lfs", "a Git LFS pointer", "run git lfs pull"),
)
# A member that a zip archive has, what it then is, and the remedy.
_ZIPPED = (
    (r"xl/workbook\..*", "an Excel .xlsx workbook", "save the sheet as CSV"),
    (r"content\.xml", "an OpenDocument spreadsheet", "save the sheet as CSV"),
    (r".*/data\.pkl", "a PyTorch checkpoint", "read it with torch.load"),
)


def refuse_text(start: bytes, suffixes: list[str]) -> None:
    for signature, name, remedy in _SIGNATURES:
        if re.match(signature, start):
            raise Fault(f"it is {name}", remedy=remedy)
    if b"\0" in start[:20]:
        if ".mat" in suffixes:  # version 4 has no signature
            raise Fault("it is a MATLAB .mat file", remedy=_CONVERT)
        raise Fault("it is not text", remedy="if it is UTF-16, pass encoding='utf-16-le'")


def refuse_zip(file: IO[bytes]) -> None:
    """Any zip archive that is not NumPy's."""
    try:
        members = ZipFile(file).namelist()
    except (ValueError, NotImplementedError) as error:
        raise BadZipFile(error) from None
    for member, name, remedy in _ZIPPED:
        if any(re.fullmatch(member, each) for each in members):
            raise Fault(f"it is {name}", remedy=remedy)
    if not all(each.endswith(".npy") for each in members):
        raise Fault("it is a zip archive", remedy="unpack it first")
