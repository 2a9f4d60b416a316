"""The float64 product that results are checked against. It uses no sparse kernel."""

import torch
from torch import Tensor

_PRODUCTS_AT_A_TIME = 1 << 25


class Reference:
    def __init__(self, a: Tensor, b: Tensor) -> None:
        lengths = a.crow_indices().diff().long()
        entries = (torch.repeat_interleave(lengths), a.col_indices(), a.values().double())
        wide = b.double().contiguous()
        self._exact = wide.new_zeros(a.shape[0], b.shape[1])
        magnitude = torch.zeros_like(self._exact)
        step = max(1, _PRODUCTS_AT_A_TIME // b.shape[1])
        for rows, columns, values in zip(*(each.split(step) for each in entries), strict=True):
            products = wide.index_select(0, columns).mul_(values[:, None])
            self._exact.index_add_(0, rows, products)
            magnitude.index_add_(0, rows, products.abs_())

        # Rounding errors of a sum grow with the root of its length; then the result is rounded.
        result = torch.finfo(b.dtype)
        summing = min(result.eps, torch.finfo(torch.float32).eps) * (4 + lengths.sqrt())
        self._bound = magnitude.mul_(summing[:, None])
        self._bound.add_(self._exact.abs().add_(result.tiny), alpha=result.eps)

    def check(self, result: Tensor) -> None:
        """Checks our result: every element must lie within the rounding that its row allows."""
        wrong = int((~((result - self._exact).abs_() <= self._bound)).sum())
        if wrong:
            raise ArithmeticError(f"{wrong} of {result.numel()} elements differ from float64's")

    def check_roughly(self, result: Tensor) -> None:
        """Checks a peer's result. It may sum in half precision, so only a gross error fails."""
        error = float((result - self._exact).norm())
        if not error <= 0.1 * float(self._exact.norm()):
            raise ArithmeticError("its result differs from float64's")
