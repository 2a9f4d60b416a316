"""Fast, trustworthy sparse matrix products for PyTorch inference.

Importing this package registers the operators under ``torch.ops.spmm``.
"""

from . import _library  # noqa: F401

# isort: split
from . import _fake, _vmap, distributed, nn  # noqa: F401
from ._calibrate import calibrate
from ._construct import from_edge_index, from_scipy
from ._functional import addmm, mm
from ._inspect import Explanation, explain, validate
from ._load import load
from ._prepared import PreparedMatrix, prepare
from ._snn import convert_snn
from ._sparsify import sparsify

__all__ = [
    "Explanation",
    "PreparedMatrix",
    "addmm",
    "calibrate",
    "convert_snn",
    "distributed",
    "explain",
    "from_edge_index",
    "from_scipy",
    "load",
    "mm",
    "nn",
    "prepare",
    "sparsify",
    "validate",
]
