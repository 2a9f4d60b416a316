"""`beta` and `alpha`, which may be numbers or tensors of one element."""

import torch
from torch import Tensor

Factor = float | Tensor
# As the operators take them: beta and alpha, and then any tensors that take their places.
Factors = tuple[float, float, Tensor | None, Tensor | None]

ONES: Factors = (1.0, 1.0, None, None)


def factors_of(beta: Factor, alpha: Factor) -> Factors:
    beta_number, beta_tensor = (1.0, beta) if isinstance(beta, Tensor) else (beta, None)
    alpha_number, alpha_tensor = (1.0, alpha) if isinstance(alpha, Tensor) else (alpha, None)
    return beta_number, alpha_number, beta_tensor, alpha_tensor


def are_numbers(factors: Factors) -> bool:
    return factors[2] is None and factors[3] is None


def check_factors(caller: str, factors: Factors) -> None:
    for name, tensor in zip(("beta", "alpha"), factors[2:], strict=True):
        if tensor is not None and (tensor.numel() != 1 or tensor.is_complex()):
            raise RuntimeError(
                f"{caller}: expected {name} to be one real number, "
                f"but got {tensor.dtype} of shape {tuple(tensor.shape)}"
            )


def scaled_sum(caller: str, product: Tensor, input: Tensor | None, factors: Factors) -> Tensor:
    """``beta * input + alpha * product`` in passes of its own, with no wait for the device."""
    if input is None:
        return product
    check_factors(caller, factors)
    wide = torch.promote_types(product.dtype, torch.float32)
    beta, alpha = (
        number if tensor is None else tensor.reshape(()).to(product.device, wide)
        for number, tensor in zip(factors[:2], factors[2:], strict=True)
    )
    total, added = alpha * product.to(wide), beta * input.expand_as(product).to(wide)
    if isinstance(beta, Tensor):
        total = (total + added).where(beta != 0, total)
    elif beta != 0:
        total = total + added
    return total.to(product.dtype)
