"""Questions about a matrix and a product, answered without running it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ._functional import sparse_first
from ._layouts import check_matrix, check_tensor, is_sparse, validate_indices


@dataclass(frozen=True)
class Explanation:
    """A kernel's name, as ``kernel=`` takes it, and why it was chosen."""

    kernel: str
    reason: str

    def __str__(self) -> str:
        return f"{self.kernel}: {self.reason}"


def explain(a: Tensor, b: Tensor) -> Explanation:
    """The kernel that ``mm(a, b)`` would run on the tensors' device, and why."""
    product = sparse_first("torch_spmm.explain", a, b)
    if product is None:
        return Explanation("dense", "both operands are dense, so torch.matmul multiplies them")
    gpu = None
    if product.dense.is_cuda:
        card = torch.cuda.get_device_properties(product.dense.device)
        gpu = [card.multi_processor_count, card.shared_memory_per_block_optin]  # type: ignore[attr-defined]
    return Explanation(*torch.ops.spmm._csr_explain(*product.arrays, product.dense, gpu))


def validate(a: Tensor) -> Tensor:
    """Returns the sparse tensor ``a`` if its indices are valid, and else raises naming the row.

    Unsorted and repeated columns are valid. On a GPU this waits for the device.
    """
    caller = "torch_spmm.validate"
    check_tensor(caller, "a", a)
    if not is_sparse(a):
        raise RuntimeError(f"{caller}: expected a to be sparse, but got layout {a.layout}")
    check_matrix(caller, a)
    validate_indices(caller, a)
    return a
