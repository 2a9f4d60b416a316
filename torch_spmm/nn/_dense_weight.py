"""What the layers with dense weights and sparse inputs share."""

from typing import Any, TypeVar

import torch
from torch import Tensor

from .._csr_arrays import check_tensor
from .._origin import origin_of
from .._stored import pickles, state_dicts
from .._stored.state_dicts import State
from .._tensors import DTYPES, describe, setting_up
from ._dense_state import DenseStateLayer
from ._layer import checked_activation, checked_bias, frozen, parameters_of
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
            self.weight = frozen(self._arranged("weight", weight.detach()))
        self.register_parameter("bias", frozen(checked_bias(name, bias, weight, self.out_features)))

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

    def __setattr__(self, name: str, value: Any) -> None:  # noqa: ANN401
        is_parameter = name in self._weights and name in self._parameters
        super().__setattr__(name, frozen(value) if is_parameter else value)

    def _result_options(self) -> dict[str, object]:
        return {"activation": self.activation}

    def _checked_state(self, state: State, prefix: str, assigns: bool) -> dict[str, Tensor]:
        stored = super()._checked_state(state, prefix, assigns)
        like = stored.get("weight") if assigns else None
        return state_dicts.checked_tensors(state, prefix, self._own(), like)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_parameters" in state:
            return super().__setstate__(state)  # type: ignore[no-untyped-call, no-any-return]
        arguments, path = pickles.read_dense_layer(state)
        DenseWeightLayer.__init__(self, **arguments)
        self.path = path
        pickles.finish(self, state)
