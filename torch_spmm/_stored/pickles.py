"""What the pickles of our layers hold.

The linear layers and GraphAggregate are pickled as ordinary modules; matrices.py has their storage.
Any other is a dictionary with `format`, `training`, and the user's attributes under `additions`.
"""

from collections.abc import Collection, Mapping
from typing import Any

from torch.nn import Module, Parameter

from .._csr_arrays import canonical
from .._prepared.plan import ADVICE
from .._prepared.storage import Storage
from .._prepared.weight import PackedWeight
from . import matrices, state_dicts, user_attributes

_DENSE_ARGUMENTS = ("weight", "bias", "activation")


def _common(layer: Module, own: Collection[str]) -> dict[str, object]:
    """`own` names the attributes that the layer's constructor sets."""
    additions = user_attributes.of(layer, own)
    return {"format": state_dicts.FORMAT, "training": layer.training, "additions": additions}


def finish(layer: Module, state: Mapping[str, Any]) -> None:
    """Restores what is common to all, once the layer has been constructed."""
    layer.training = state["training"]
    user_attributes.restore(layer, state["additions"])


def of_matrix(matrix: Module, storage: Storage) -> dict[str, object]:
    return _common(matrix, ["shape", "_storage", *storage.form.parts, *ADVICE]) | {
        "storage": storage
    }


def read_matrix(state: Mapping[str, Any]) -> Storage:
    """Format 1 had the tensors of its state dict, and the options."""
    if "storage" not in state:
        options = {name: state[name] for name in ("may_pad", "allow_dense", "width")}
        return matrices.unpickled(state, options)
    state_dicts.require_format("format", state["format"])
    storage: Storage = state["storage"]
    return storage


def upgrade_sparse_linear(state: dict[str, Any]) -> dict[str, Any]:
    """In format 1 it had a prepared `matrix`, and its bias was a buffer."""
    if (matrix := state["_modules"].pop("matrix", None)) is None:
        return state
    storage, options = matrix._storage, matrix._storage.form.options
    # A layer's own matrix had these options and sorted columns; one that a user prepared stays CSR.
    is_own = options.may_pad and options.width is None and not options.is_weight
    arrays = matrix._arrays() if is_own and not storage.values.is_meta else None
    if arrays is not None and canonical(arrays, matrix.shape[1]) is arrays:
        storage.refill(storage.source(storage.values, options._replace(is_weight=True)))
    bias = state["_buffers"].pop("bias")
    own = {
        "weight": PackedWeight.shared(storage),
        "bias": None if bias is None else Parameter(bias, requires_grad=False),
    }
    return state | {"_parameters": own | state["_parameters"]}


def read_dense_layer(state: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """From format 1: the constructor's arguments, and the path."""
    state_dicts.require_format("format", state["format"])
    return {name: state[name] for name in _DENSE_ARGUMENTS}, state["path"]


def of_neurons(
    layer: Module, tensors: Collection[str], arguments: Mapping[str, object]
) -> dict[str, object]:
    """Among the constructor's `arguments`, a sparse weight is the tuple of its CSR arrays."""
    return _common(layer, ["_rule", "_origin", "matrix", *tensors]) | {"arguments": arguments}


def read_neurons(state: Mapping[str, Any]) -> dict[str, Any]:
    state_dicts.require_format("format", state["format"])
    return dict(state["arguments"])
