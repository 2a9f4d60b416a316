"""What the pickles of our layers hold: plain weights and options, and nothing that is packed.

Each is a dictionary with `format`, `training`, and the user's own attributes under `additions`.
SparseLinear and GraphAggregate are pickled as ordinary modules around their matrix.
"""

from collections.abc import Collection, Mapping
from typing import Any

from torch import Tensor
from torch.nn import Module

from .._csr_arrays import CsrArrays
from . import state_dicts, user_attributes

_MATRIX_OPTIONS = ("may_pad", "allow_dense", "width")
_DENSE_ARGUMENTS = ("weight", "bias", "activation")


def _common(layer: Module, own: Collection[str]) -> dict[str, object]:
    """`own` names the attributes that the layer's constructor sets."""
    additions = user_attributes.of(layer, own)
    return {"format": state_dicts.FORMAT, "training": layer.training, "additions": additions}


def finish(layer: Module, state: Mapping[str, Any]) -> None:
    """Restores what is common to all, once the layer has been constructed."""
    layer.training = state["training"]
    user_attributes.restore(layer, state["additions"])


def of_matrix(
    matrix: Module,
    tensors: Mapping[str, Tensor],
    options: Mapping[str, object],
    own: Collection[str],
) -> dict[str, object]:
    """`tensors` are those of its state dict, so its `format` is a tensor too."""
    return {**_common(matrix, own), **tensors, **{name: options[name] for name in _MATRIX_OPTIONS}}


def read_matrix(state: Mapping[str, Any]) -> tuple[CsrArrays, int, dict[str, Any]]:
    """The checked arrays, the number of columns, and the options."""
    rows, columns = state_dicts.fetch(state, "shape").tolist()
    arrays = CsrArrays(*(state[name] for name in CsrArrays._fields))
    if not arrays.values.is_meta:
        state_dicts.checked_arrays(state, "", (rows, columns))
    return arrays, columns, {name: state[name] for name in _MATRIX_OPTIONS}


def of_dense_layer(layer: Module, derived: Collection[str]) -> dict[str, object]:
    own = ["in_features", "out_features", "_path", "_origin", *_DENSE_ARGUMENTS, *derived]
    fields = {name: getattr(layer, name) for name in (*_DENSE_ARGUMENTS, "path")}
    return _common(layer, own) | fields


def read_dense_layer(state: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """The constructor's arguments, and the path."""
    state_dicts.require_format("format", state["format"])
    return {name: state[name] for name in _DENSE_ARGUMENTS}, state["path"]


def of_neurons(layer: Module, arguments: Mapping[str, object]) -> dict[str, object]:
    """Among the constructor's `arguments`, a sparse weight is the tuple of its CSR arrays."""
    own = ("_rule", "_origin", "matrix", "beta", "threshold", "bias", "weight")
    return _common(layer, own) | {"arguments": arguments}


def read_neurons(state: Mapping[str, Any]) -> dict[str, Any]:
    state_dicts.require_format("format", state["format"])
    return dict(state["arguments"])
