"""A linear layer for spikes."""

import torch
from torch import Tensor

from .._csr_arrays import CsrArrays, check_matrix, checked_csr, is_sparse
from .._origin import origin_of, tied
from .._prepared import Options, PreparedMatrix
from .._stored.state_dicts import State
from ._dense_weight import DenseWeightLayer

# With fewer outputs, an input's weights are too few to gain by being adjacent, and both MKL and
# cuBLAS take about twice as long on them.
_LEAST_TRANSPOSED = 16


def fired_rows(arrays: CsrArrays, columns: int) -> PreparedMatrix:
    """Sparse weights of which only the rows that fire are read, which needs no plan."""
    return PreparedMatrix(arrays, columns, Options(False, False, width=1))


class SpikeLinear(DenseWeightLayer):
    """``activation(x @ weight.T + bias)`` for spikes ``x``: bool, uint8, float, or a CSR tensor.

    ``weight`` is ``[out_features, in_features]``. It is copied, from 16 outputs on so that each
    input's weights are adjacent. Any values are right on any path; few binary ones are fastest. Of
    a sparse weight it holds the transpose as ``matrix``, and its ``weight`` is None.
    """

    __module__ = "torch_spmm.nn"  # pickles name the public path

    paths: tuple[str, ...] = ("auto", "events", "tensor", "tile", "dense")

    matrix: PreparedMatrix

    def __init__(
        self, weight: Tensor, bias: Tensor | None = None, *, activation: str | None = None
    ) -> None:
        if not (isinstance(weight, Tensor) and is_sparse(weight)):
            super().__init__(weight, bias, activation=activation)
            return
        check_matrix("SpikeLinear", weight)
        arrays = checked_csr("SpikeLinear", "weight", weight.detach().t())
        outputs, inputs = weight.shape
        super().__init__(arrays.values.new_empty(outputs, 0), bias, activation=activation)
        self.register_parameter("weight", None)
        self.matrix, self.in_features = fired_rows(arrays, outputs), inputs
        self.paths, self._origin = ("auto", "events", "dense"), origin_of(weight, bias)

    def forward(self, input: Tensor) -> Tensor:
        options = self.activation or "none", None if self._path == "auto" else self._path
        if (weight := self.weight) is None:
            return self._by_matrix(input, options)
        rows = tied(weight.t(), self._origin)
        if input.layout != torch.strided:
            return self._of_events(input, rows)
        result: Tensor = torch.ops.spmm._spike_product.default(input, rows, self.bias, *options)
        return result

    def _by_matrix(self, input: Tensor, options: tuple[str, str | None]) -> Tensor:
        crow, col, values = self.matrix._arrays()
        weight = crow, col, tied(values, self._origin), self.out_features
        spikes = input if input.layout == torch.strided else input.to_dense()
        result: Tensor = torch.ops.spmm._spike_sparse_product.default(
            spikes, *weight, self.bias, *options
        )
        return result

    def _of_events(self, input: Tensor, weight: Tensor) -> Tensor:
        result: Tensor = torch.ops.spmm.spike_mm(input, weight)
        if self.bias is not None:
            result = result.add_(self.bias)
        return getattr(torch.nn.functional, self.activation)(result) if self.activation else result

    def _arranged(self, name: str, tensor: Tensor) -> Tensor:
        if len(tensor) < _LEAST_TRANSPOSED:
            return super()._arranged(name, tensor)
        return super()._arranged(name, tensor.t()).t()

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        """The weight goes as it lies, `[1, in, out]`, so that a write into it is seen."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if (key := prefix + "weight") in destination and not destination[key].is_contiguous():
            destination[key] = destination[key].t().unsqueeze(0)

    def _load_own(self, state: State, prefix: str, assigns: bool, missing: list[str]) -> State:
        weight = state.get(key := prefix + "weight")
        if isinstance(weight, Tensor) and weight.dim() == 3 and len(weight) == 1:
            state = state | {key: weight[0].t()}
        return super()._load_own(state, prefix, assigns, missing)
