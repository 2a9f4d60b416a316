"""What the layers with dense weights and sparse inputs share."""

from typing import Any, TypeVar

import torch
from torch import Tensor

from .. import _additions, _checkpoint
from .._layouts import check_tensor
from .._origin import origin_of
from .._packing import DTYPES
from .._setup import setting_up
from ._layer import checked_activation, checked_bias, parameters_of
from ._paths import HasPaths
from ._plain import FORMAT, PlainLayer

_Layer = TypeVar("_Layer", bound="DenseWeightLayer")


class DenseWeightLayer(PlainLayer, HasPaths):
    _weights = ("weight", "bias")

    def __init__(
        self, weight: Tensor, bias: Tensor | None = None, *, activation: str | None = None
    ) -> None:
        super().__init__()
        name = type(self).__name__
        check_tensor(name, "weight", weight)
        if weight.dim() != 2 or weight.dtype not in DTYPES or weight.layout != torch.strided:
            raise RuntimeError(
                f"{name}: expected weight to be a dense matrix of float64, float32, float16 or "
                f"bfloat16, but got {weight.layout} {_checkpoint.describe(weight)}"
            )
        self.out_features, self.in_features = weight.shape
        self.activation = checked_activation(name, activation)
        self._path, self._origin = self.paths[0], origin_of(weight, bias)
        with setting_up():
            self.register_buffer("weight", self._arranged("weight", weight.detach()))
        self.register_buffer("bias", checked_bias(name, bias, weight, self.out_features))
        self.refresh()

    @classmethod
    def from_dense(
        cls: type[_Layer], linear: torch.nn.Linear, *, activation: str | None = None
    ) -> _Layer:
        """A copy of ``linear``, after any ``torch.nn.utils.prune`` masks."""
        layer = cls(*parameters_of(cls.__name__, linear), activation=activation)
        return layer.train(linear.training)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, activation={self.activation}, path={self.path}"
        )

    def __getstate__(self) -> dict[str, object]:
        options = {"activation": self.activation, "path": self.path, "training": self.training}
        own = ["in_features", "out_features", "activation", "_path", "_origin"]
        own += [*self._weights, *self._derived]
        weights = {"format": FORMAT, "weight": self.weight, "bias": self.bias}
        return {**weights, **options, "additions": _additions.of(self, own)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _checkpoint.require_format("format", state["format"], FORMAT)
        DenseWeightLayer.__init__(
            self, state["weight"], state["bias"], activation=state["activation"]
        )
        self.path, self.training = state["path"], state["training"]
        _additions.restore(self, state.get("additions", {}))
