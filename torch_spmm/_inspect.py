"""Questions about a matrix and a product, answered without running it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ._functional import Matrix, as_tensor, is_dense, sparse_first
from ._layouts import check_matrix, check_tensor, is_sparse, validate_indices
from ._prepared import PreparedMatrix
from .nn import GraphAggregate, SparseLinear


@dataclass(frozen=True)
class Explanation:
    """A kernel's name, and why it was chosen."""

    kernel: str
    reason: str

    def __str__(self) -> str:
        return f"{self.kernel}: {self.reason}"


def _gpu(device: torch.device) -> list[int] | None:
    if device.type != "cuda":
        return None
    card = torch.cuda.get_device_properties(device)
    return [card.multi_processor_count, card.shared_memory_per_block_optin]  # type: ignore[attr-defined]


def explain(a: Matrix | SparseLinear | GraphAggregate, b: Matrix) -> Explanation:
    """The kernel that ``mm(a, b)``, or the layer ``a`` on the input ``b``, would run, and why."""
    reduce, linear = (
        a.reduce if isinstance(a, GraphAggregate) else "sum",
        isinstance(a, SparseLinear),
    )
    a = a.matrix if isinstance(a, SparseLinear | GraphAggregate) else a
    if isinstance(a, PreparedMatrix) and is_dense(b):
        return Explanation(
            *torch.ops.spmm._prepared_explain(*a._operands(), b, reduce, linear, _gpu(b.device))
        )
    product = sparse_first("torch_spmm.explain", as_tensor(a), as_tensor(b))
    if product is None:
        return Explanation("dense", "both operands are dense, so torch.matmul multiplies them")
    gpu = _gpu(product.dense.device)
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
