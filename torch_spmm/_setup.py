"""What every layer does with the tensors that it is given."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from ._layouts import CsrArrays, check_tensor, csr_arrays, is_sparse, validate_indices
from ._packing import DTYPES


@contextmanager
def setting_up() -> Iterator[None]:
    """Makes ordinary tensors, which can be updated later whatever the caller's mode is."""
    with torch.inference_mode(False), torch.no_grad():
        yield


def sparing(
    spared: Sequence[Tensor | None], fn: Callable[[Tensor], Tensor]
) -> Callable[[Tensor], Tensor]:
    """A function for `Module._apply` that leaves some tensors as they are."""
    return lambda tensor: tensor if any(tensor is each for each in spared) else fn(tensor)


def checked_csr(caller: str, name: str, a: Tensor) -> CsrArrays:
    """One validated matrix in any layout, the dense one included, as CSR arrays."""
    check_tensor(caller, name, a)
    if a.dim() != 2 or a.dtype not in DTYPES:
        raise RuntimeError(
            f"{caller}: expected {name} to be one matrix of float64, float32, float16 or "
            f"bfloat16, but got {a.dtype} of shape {tuple(a.shape)}"
        )
    with torch.no_grad():
        a = a if is_sparse(a) else a.to_sparse_csr()
        arrays = csr_arrays(caller, a, coalesced=True)
        if a.layout == torch.sparse_csr:
            validate_indices(caller, a)
    return arrays
