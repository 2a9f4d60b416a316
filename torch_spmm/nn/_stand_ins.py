"""What `sparsify` puts in the place of layers that are linear in all but their shapes.

Each has the original's attributes, and a `weight` of the original's shape. Pickles name this file.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from .._prepared.storage import multiply
from ._linear import SparseLinear


class SparseConv1D(SparseLinear):
    """For the `Conv1D` of Transformers, whose weight is ``[in_features, out_features]``."""

    _pose = "transpose"

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)


class SparseConv2d(SparseLinear):
    """For an `nn.Conv2d` of 1x1 filters, in one group and with no padding."""

    _pose = "filters"
    stride: tuple[int, int] = (1, 1)
    _is_channels_last = False  # as the original's weight was, which makes every result so

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() not in (3, 4) or input.shape[-3] != self.in_features:
            raise RuntimeError(
                f"SparseConv2d: expected an input of shape [batch, {self.in_features}, height, "
                f"width], with or without the batch, but got {tuple(input.shape)}"
            )
        if input.dim() == 3:
            return self.forward(input[None])[0]
        is_last = self._is_channels_last or (input.stride(1) == 1 and not input.is_contiguous())
        pixels = self._features_last(input)
        if not is_last and (result := self._on_planes(pixels.movedim(3, 1))) is not None:
            return result
        result = super().forward(pixels).movedim(3, 1)
        return result if is_last else result.contiguous()

    def _features_last(self, input: Tensor) -> Tensor:
        return input[..., :: self.stride[0], :: self.stride[1]].movedim(-3, -1)

    def _on_planes(self, pixels: Tensor) -> Tensor | None:
        """The CPU's kernel takes each image as it lies, which saves two transpositions."""
        packed = None if torch.compiler.is_compiling() or not pixels.is_cpu else self._packed()
        if packed is None or packed.requires_grad:
            return None
        bias = None if self.bias is None else self.bias[:, None]
        matrix = packed._storage.operands()
        result = multiply(matrix, pixels.flatten(2), bias, activation=self.activation)
        return torch.unflatten(result, 2, pixels.shape[2:])

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "SparseConv2d":
        """A small dense weight shows what `fn` does to the memory format."""
        order = torch.channels_last if self._is_channels_last else torch.contiguous_format
        like = {"dtype": self.weight.dtype, "device": self.weight.device}
        probe = fn(torch.empty(2, 2, 2, 2, memory_format=order, **like))  # type: ignore[call-overload]
        super()._apply(fn, recurse)
        self._is_channels_last = not probe.is_contiguous()
        return self

    def extra_repr(self) -> str:
        return (
            f"{self.in_features}, {self.out_features}, kernel_size=(1, 1), stride={self.stride}, "
            f"bias={self.bias is not None}"
        )
