"""A linear layer for inputs that are zero in whole tiles."""

import torch
from torch import Tensor

from .._origin import tied
from ._dense_weight import DenseWeightLayer


class TileSparseLinear(DenseWeightLayer):
    """``activation(x @ weight.T + bias)``, skipping the tiles of ``x`` that are all zero.

    ``weight`` is ``[out_features, in_features]``, and is copied. A tile is a run of adjacent rows
    of ``x`` (its leading dimensions, flattened) by a run of features. By default it skips only at
    shapes where that costs little on any input; :func:`torch_spmm.calibrate` measures instead.
    """

    __module__ = "torch_spmm.nn"  # pickles name the public path

    paths = ("auto", "pipelined", "basic", "dense")

    def forward(self, input: Tensor) -> Tensor:
        result: Tensor = torch.ops.spmm._tile_linear.default(
            input, tied(self.weight, self._origin), self.bias, self.activation or "none", self._path
        )
        return result
