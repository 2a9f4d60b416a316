"""A linear layer for spikes."""

import torch
from torch import Tensor

from .._origin import tied
from .._tensors import setting_up
from ._dense_weight import DenseWeightLayer

_TERMS_VERSION = 1  # see csrc/ops/spike/call.h


class SpikeLinear(DenseWeightLayer):
    """``activation(x @ weight.T + bias)`` for spikes ``x``: bool, uint8, float, or a CSR tensor.

    ``weight`` is ``[out_features, in_features]``, and is copied so that each input's weights are
    adjacent. On a GPU, float32 weights are also kept as three bfloat16 terms, which takes one and a
    half times their memory. Any values are right on any path; few binary ones are fastest.
    """

    __module__ = "torch_spmm.nn"  # pickles name the public path

    paths = ("auto", "events", "tensor", "tile", "dense")
    _derived = ("_terms",)
    _terms: Tensor | None

    def refresh(self) -> None:
        """Splits the weights again. A write straight into them or the bias needs this."""
        with setting_up():
            splits = self.weight.is_cuda and self.weight.dtype == torch.float32
            terms = torch.ops.spmm._spike_terms(self.weight.t(), self.bias) if splits else None
            before = self._buffers.get("_terms")
            if before is not None and terms is not None and before.device == terms.device:
                terms = before.copy_(terms)  # so that captured graphs see it
        self.register_buffer("_terms", terms, persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        weight = tied(self.weight.t(), self._origin)
        if input.layout != torch.strided:
            return self._of_events(input, weight)
        options = self.activation or "none", None if self._path == "auto" else self._path
        result: Tensor = torch.ops.spmm._spike_mm.default(
            input, weight, self.bias, self._terms, _TERMS_VERSION, *options
        )
        return result

    def _of_events(self, input: Tensor, weight: Tensor) -> Tensor:
        result: Tensor = torch.ops.spmm.spike_mm(input, weight)
        if self.bias is not None:
            result = result.add_(self.bias)
        return getattr(torch.nn.functional, self.activation)(result) if self.activation else result

    def _arranged(self, name: str, tensor: Tensor) -> Tensor:
        return super()._arranged(name, tensor.t()).t()
