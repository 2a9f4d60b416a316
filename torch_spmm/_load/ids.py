"""Numbers for nodes that a file calls by names, or by ids that are too large."""

import re
from collections import defaultdict
from decimal import Decimal
from itertools import count

import numpy as np
import numpy.typing as npt

from .fault import Fault
from .options import Ids

# With a zero in front, as in a postal code, digits are a name.
_WHOLE = re.compile(r"[-+]?(0|[1-9]\d{0,99})(\.0*|(\.\d+)?[eE]\+?\d\d?)?", re.ASCII)


def _as_numbers(names: list[str]) -> list[int] | None:
    """If all are whole numbers. They are exact at any size, and 5.0 is 5."""
    if not all(map(_WHOLE.fullmatch, names)):
        return None
    numbers = []
    for name in names:
        number = int(name) if name.isdecimal() else Decimal(name)
        if isinstance(number, Decimal):
            _, digits, exponent = number.as_tuple()
            # The same rule as Number::is_rounded in csrc/ops/io/table.cpp.
            if int(exponent) > 0 and (len(digits) > 2 or number.adjusted() >= 10):
                raise Fault(f"expected an id with all its digits, but got {name!r}")
            if number != int(number):
                return None
        numbers.append(int(number))
    return numbers


class Renumbering:
    """Numbers names as they come, and at the end in sorted order."""

    def __init__(self) -> None:
        self.met: defaultdict[bytes, int] = defaultdict(count().__next__)

    def number(self, names: list[bytes]) -> npt.NDArray[np.int32]:
        return np.fromiter(map(self.met.__getitem__, names), np.int32, len(names))

    def finish(self) -> tuple[Ids, npt.NDArray[np.int32]]:
        """The sorted ids, and the place among them for each number that was given out."""
        try:
            names = [name.decode() for name in self.met]
        except UnicodeDecodeError as error:
            cause = f"the name {error.object[:60]!r} is not in the expected encoding"
            raise Fault(cause, remedy="pass the file's, such as encoding='cp1252'") from None
        numbers = _as_numbers(names)
        ids: Ids = sorted(names) if numbers is None else sorted(set(numbers))
        place = {each: i for i, each in enumerate(ids)}
        return ids, np.fromiter((place[each] for each in numbers or names), np.int32, len(names))
