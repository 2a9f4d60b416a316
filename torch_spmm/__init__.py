"""Fast, trustworthy sparse matrix products for PyTorch inference.

Importing this package registers the operators under ``torch.ops.spmm``.
"""

import importlib as _importlib
import typing as _typing

from . import _library  # noqa: F401

# isort: split
from . import _ops  # noqa: F401
from ._construct import from_edge_index, from_scipy
from ._functional import addmm, mm
from ._load import load
from ._prepared import PreparedMatrix, prepare
from ._routing import disable, enable
from ._stored import operators as _stored_operators  # noqa: F401
from ._transformers import join_transformers as _join_transformers

# What only builds or inspects a model is imported on first use, which halves the time of importing.
_MODULES = {
    "Explanation": "._inspect",
    "calibrate": "._calibrate",
    "convert_gnn": "._convert.graph",
    "convert_snn": "._convert.spiking",
    "densify": "._convert.pruned",
    "distributed": ".distributed",
    "explain": "._inspect",
    "from_nir": "._nir",
    "nn": ".nn",
    "sparsify": "._convert.pruned",
    "validate": "._inspect",
}

if _typing.TYPE_CHECKING:
    from . import distributed, nn
    from ._calibrate import calibrate
    from ._convert.graph import convert_gnn
    from ._convert.pruned import densify, sparsify
    from ._convert.spiking import convert_snn
    from ._inspect import Explanation, explain, validate
    from ._nir import from_nir
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _importlib.import_module(_MODULES[name], __name__)
        globals()[name] = module if _MODULES[name] == f".{name}" else getattr(module, name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


__all__ = [
    "Explanation",
    "PreparedMatrix",
    "addmm",
    "calibrate",
    "convert_gnn",
    "convert_snn",
    "densify",
    "disable",
    "distributed",
    "enable",
    "explain",
    "from_edge_index",
    "from_nir",
    "from_scipy",
    "load",
    "mm",
    "nn",
    "prepare",
    "sparsify",
    "validate",
]

_join_transformers()
