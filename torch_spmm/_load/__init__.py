"""Matrices from files."""

import os
from typing import TYPE_CHECKING, Literal, TypedDict, overload

import torch
from torch import Tensor

from .options import Ids, Options

if TYPE_CHECKING:
    from typing_extensions import Unpack

DTYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


class _Keywords(TypedDict, total=False):
    dtype: torch.dtype | None
    device: torch.device | str | None
    encoding: str
    source: str | int | None
    target: str | int | None
    weight: str | int | Literal[False] | None
    header: bool | None
    undirected: bool | None
    num_nodes: int | None
    separator: str | None
    decimal: str | None
    comments: bool | None


@overload
def load(
    path: str | os.PathLike[str], *, renumber: Literal[False] = False, **others: "Unpack[_Keywords]"
) -> Tensor: ...
@overload
def load(
    path: str | os.PathLike[str], *, renumber: Literal[True], **others: "Unpack[_Keywords]"
) -> tuple[Tensor, Ids]: ...
def load(
    path: str | os.PathLike[str],
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | None = None,
    encoding: str = "utf-8-sig",
    source: str | int | None = None,
    target: str | int | None = None,
    weight: str | int | Literal[False] | None = None,
    header: bool | None = None,
    undirected: bool | None = None,
    num_nodes: int | None = None,
    renumber: bool = False,
    separator: str | None = None,
    decimal: str | None = None,
    comments: bool | None = None,
) -> Tensor | tuple[Tensor, Ids]:
    """The matrix in a file, as a CSR tensor with sorted columns and its repeats added up.

    Reads Matrix Market, SuiteSparse's .tar.gz, SciPy's .npz, DLMC's .smtx and edge lists. An edge
    ``i j w`` is the entry (i, j) of a square matrix, counting from 0. ``dtype`` is by default
    PyTorch's; indices are int32 where they fit. ``encoding`` is that of a text file.

    The other arguments are for edge lists, and settle what the file leaves open:

    - ``source``, ``target``, ``weight``: a column's name, or its position from 0. With
      ``weight=False`` every line weighs 1.
    - ``header``: whether the first line is a header.
    - ``undirected``: whether an edge is also the entry (j, i).
    - ``num_nodes``: the size of the matrix.
    - ``renumber``: nodes are names or any whole numbers, and the result is ``(matrix, ids)``.
      ``ids`` is a sorted list, and ``ids[i]`` is the node of row and column i.
    - ``separator``, ``decimal``: what stands between fields, and before a fraction.
    - ``comments``: whether ``#``, ``%`` and ``//`` start comments.

    A damaged, ambiguous or complex file raises ValueError, naming the file, the line, the cause
    and any argument that settles it.
    """
    dtype = torch.get_default_dtype() if dtype is None else dtype
    if dtype not in DTYPES:
        raise ValueError(f"torch_spmm.load: expected dtype to be one of {DTYPES}, but got {dtype}")
    options = Options(
        source, target, weight, header, undirected, num_nodes, renumber, separator, decimal,
        comments, encoding,
    )  # fmt: skip
    from .detect import read  # SciPy is slow to import

    matrix, ids = read(os.fsdecode(path), dtype, options)
    return (matrix.to(device), ids) if renumber else matrix.to(device)
