"""Fast, trustworthy sparse matrix products for PyTorch inference.

Importing this package registers the operators under ``torch.ops.spmm``.
"""

from . import _library  # noqa: F401

# isort: split
from . import _fake, _vmap  # noqa: F401
from ._functional import addmm, mm
from ._inspect import Explanation, explain, validate

__all__ = ["Explanation", "addmm", "explain", "mm", "validate"]
