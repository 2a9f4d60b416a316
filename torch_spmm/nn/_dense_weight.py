"""What the layers with dense weights and sparse inputs share."""

from typing import Any, TypeVar

import torch
from torch import Tensor

from .._csr_arrays import check_tensor
from .._origin import origin_of
from .._stored import pickles
from .._tensors import DTYPES, describe, setting_up
from ._dense_state import DenseStateLayer
from ._layer import checked_activation, checked_bias, parameters_of
from ._paths import HasPaths

_Layer = TypeVar("_Layer", bound="DenseWeightLayer")


class DenseWeightLayer(DenseStateLayer, HasPaths):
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
                f"bfloat16, but got {weight.layout} {describe(weight)}"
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
        return pickles.of_dense_layer(self, self._derived)

    def __setstate__(self, state: dict[str, Any]) -> None:
        arguments, path = pickles.read_dense_layer(state)
        DenseWeightLayer.__init__(self, **arguments)
        self.path = path
        pickles.finish(self, state)
