"""A linear layer with pruned weights."""

import torch
from torch import Tensor

from .._csr_arrays import canonical, checked_csr
from .._origin import origin_of, tied
from .._prepared import Options, PreparedMatrix
from .._prepared.layouts.dense import to_dense
from ._layer import MatrixLayer, parameters_of


class SparseLinear(MatrixLayer):
    """``activation(x @ weight.T + bias)`` for ``x`` of shape ``[..., in_features]``.

    ``weight`` is ``[out_features, in_features]`` in any layout, and is copied; a prepared matrix
    is shared, and keeps its own options. ``activation`` is None, "relu" or "gelu". Each call takes
    the path that is fastest for its batch, which may be a dense copy of the weights unless
    ``allow_dense`` is off. As in ``nn.Linear``, an Inf or NaN in ``x`` may reach outputs whose
    weight for it is zero.
    """

    __module__ = "torch_spmm.nn"  # pickles name the public path

    def __init__(
        self,
        weight: Tensor | PreparedMatrix,
        bias: Tensor | None = None,
        *,
        activation: str | None = None,
        allow_dense: bool = True,
    ) -> None:
        if not isinstance(weight, PreparedMatrix):
            with torch.no_grad():
                arrays = canonical(checked_csr("SparseLinear", "weight", weight), weight.shape[1])
            options = Options(True, allow_dense)
            weight = PreparedMatrix(arrays, weight.shape[1], options, origin_of(weight))
        super().__init__(weight, bias, activation, weight.shape[0])
        self.out_features, self.in_features = weight.shape

    @classmethod
    def from_dense(
        cls, linear: torch.nn.Linear, *, activation: str | None = None, allow_dense: bool = True
    ) -> "SparseLinear":
        """The non-zero weights of ``linear``, after any ``torch.nn.utils.prune`` masks."""
        weight, bias = parameters_of("SparseLinear", linear)
        layer = cls(weight, bias, activation=activation, allow_dense=allow_dense)
        return layer.train(linear.training)

    @property
    def weight(self) -> Tensor:
        """A new dense copy, for code that reads a linear layer's weight; writes are lost."""
        return tied(to_dense(self.matrix._arrays(), self.in_features), self.matrix._origin)

    def forward(self, input: Tensor) -> Tensor:
        bias = self._tied_bias()
        return self.matrix._multiply(input, bias, activation=self.activation, linear=True)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, activation={self.activation}"
        )
