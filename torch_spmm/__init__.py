"""Fast, trustworthy sparse matrix products for PyTorch inference.

Importing this package registers the operators under ``torch.ops.spmm``.
"""

from . import _library  # noqa: F401

# isort: split
from . import _fake, _vmap, nn  # noqa: F401
from ._construct import from_edge_index, from_scipy
from ._functional import addmm, mm
from ._inspect import Explanation, explain, validate
from ._prepared import PreparedMatrix, prepare
from ._sparsify import sparsify

__all__ = [
    "Explanation",
    "PreparedMatrix",
    "addmm",
    "explain",
    "from_edge_index",
    "from_scipy",
    "mm",
    "nn",
    "prepare",
    "sparsify",
    "validate",
]
