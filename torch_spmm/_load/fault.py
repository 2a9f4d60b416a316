"""What is wrong with a file, and which argument of `load` settles it."""

_WEIGHT = "weight= with a column's name or its position from 0, or weight=False"
COLUMNS = f"pass source= and target=, and if there are more columns, {_WEIGHT}"
HEADER = "pass header=True or header=False, or start a title with #"
RENUMBER = "pass renumber=True, which numbers the nodes from 0 and returns their ids"
# For an edge list, by the part of a line that csrc/ops/io/table.h finds at fault.
REMEDIES = {
    **dict.fromkeys("rc", f"if nodes are names or huge ids, {RENUMBER}"),
    "v": f"if this is no weight, pass {_WEIGHT}",
    "w": f"it is in neither the source= nor the target= column, so pass {_WEIGHT}",
    "t": "pass undirected=True or undirected=False",
    " ": "if the first line is no edge, pass header=True; if fields are cut wrongly, separator=",
    ".": "pass decimal='.' or decimal=','",
    "#": "pass comments=True or comments=False",
}


class Fault(Exception):
    """What is wrong with a file, on which line if it has lines, and what the caller can do."""

    def __init__(self, cause: str, line: int | None = None, remedy: str = "") -> None:
        super().__init__(f"{cause}; {remedy}" if remedy else cause)
        self.line = line


def shown(text: bytes | str) -> str:
    start = text.strip()[:60]
    return repr(start if isinstance(start, str) else start.decode(errors="replace"))
