"""The arguments of torch_spmm.load as options of a command."""

import argparse
import re
from dataclasses import fields
from pathlib import Path

import torch
from torch import Tensor

from .._load.options import Options

_ARGUMENTS = "|".join(each.name for each in fields(Options))


def _column(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def add_options(parser: argparse.ArgumentParser) -> None:
    about = "A COLUMN is a name, or a position from 0. All but --encoding are for edge lists."
    add = parser.add_argument_group("reading the file", about).add_argument
    either = argparse.BooleanOptionalAction
    add("--source", type=_column, metavar="COLUMN")
    add("--target", type=_column, metavar="COLUMN")
    add("--weight", type=_column, metavar="COLUMN", help="not needed, as only the pattern is used")
    add("--no-weight", dest="weight", action="store_const", const=False)
    add("--header", action=either, help="whether the first line is a header")
    add("--undirected", action=either, help="whether edges go both ways")
    add("--num-nodes", type=int, metavar="N", help="the size of the matrix")
    add("--renumber", action="store_true", help="for nodes that are names or huge ids")
    add(
        "--separator",
        type=lambda text: text.replace(r"\t", "\t"),
        metavar="MARK",
        help=r"\t is a tab",
    )
    add("--decimal", choices=(".", ","), metavar="MARK", help="a point or a comma")
    add("--comments", action=either, help="whether #, %% and // start comments")
    add("--encoding", default=Options.encoding, help="of a text file; by default UTF-8")


def _as_option(argument: re.Match[str]) -> str:
    """So header=True is --header, header=False is --no-header, num_nodes=3 is --num-nodes 3."""
    name, value = argument[1].replace("_", "-"), argument[2]
    if value in ("True", "False", ""):
        return f"--{'no-' * (value == 'False')}{name}"
    return f"--{name} {value}"


def pattern(path: Path, options: argparse.Namespace) -> Tensor:
    """A CSR tensor whose values mean nothing. A message names options in place of arguments."""
    from .._load.detect import read  # SciPy is slow to import

    given = {name: value for name, value in vars(options).items() if re.fullmatch(_ARGUMENTS, name)}
    try:
        return read(str(path), torch.float64, Options(**given, only_pattern=True))[0]
    except ValueError as error:
        message = str(error).removeprefix("torch_spmm.load: ")
        place = str(path) * message.startswith(str(path))
        cause = re.sub(rf"\b({_ARGUMENTS})=('[^']*'|\w*)", _as_option, message.removeprefix(place))
        raise ValueError(place + cause) from None


def stem(path: Path) -> str:
    """The name without the endings of its format and its compression: g.v1 of g.v1.mtx.gz."""
    name = re.sub(r"(?i)(?<=.)\.(gz|bz2|xz)$", "", path.name)
    return re.sub(r"(?i)(?<=.)\.(?!v?\d+$)[a-z]\w*$", "", name)
