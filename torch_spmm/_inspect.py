"""Questions about a matrix and a product, answered without running it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ._card import card_of
from ._csr_arrays import check_matrix, check_tensor, is_sparse, validate_indices
from ._functional import Matrix, are_sparse, as_tensor, is_dense, sparse_first
from ._prepared import PreparedOperand
from ._prepared.storage import Operands
from ._sparse_product import row_sizes
from .nn import GraphAggregate, SparseLinear, SpikeLinear, TileSparseLinear
from .nn._paths import HasPaths

_Layer = SparseLinear | GraphAggregate | HasPaths


@dataclass(frozen=True)
class Explanation:
    """A kernel's name, and why it was chosen."""

    kernel: str
    reason: str

    def __str__(self) -> str:
        return f"{self.kernel}: {self.reason}"


def _cast(tensor: Tensor) -> Tensor:
    """The tensor as autocast will hand it to the operator."""
    kind = tensor.device.type
    is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    casts = is_eligible and kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind)
    return tensor.to(torch.get_autocast_dtype(kind)) if casts else tensor


def _explain_activations(layer: HasPaths, x: Tensor) -> Explanation:
    has_matrix = layer.weight is None
    if isinstance(layer, SpikeLinear) and has_matrix:
        x, weight = _cast(x), _cast(layer.matrix.values.new_empty(())).expand(layer.matrix.T.shape)
    else:
        x, weight = _cast(x), _cast(layer.weight)
    if weight.dim() > 2 and layer.path == "auto":
        return Explanation("dense", "a convolution is PyTorch's own until it is calibrated")
    if isinstance(layer, TileSparseLinear) and layer.path == "auto":
        columns = x.reshape(-1, x.shape[-1]).t()
        return Explanation(*torch.ops.spmm._tile_explain(weight, columns, False, *card_of(x)))
    if layer.path != "auto":
        return Explanation(layer.path, "it is the layer's path")
    if not x.is_cuda:
        return Explanation("auto", "the CPU samples the spikes, and takes events if few fire")
    return Explanation(*torch.ops.spmm._spike_explain(x, weight.t(), *card_of(x), has_matrix))


def _explain_prepared(matrix: Operands, b: Tensor, *options: object) -> Explanation:
    operands = [*map(_cast, matrix[0])], *matrix[1:], _cast(b), *options
    return Explanation(*torch.ops.spmm._prepared_explain(*operands, *card_of(b)))


def _explain_sparse(a: Tensor, b: Tensor) -> Explanation:
    sizes = row_sizes("torch_spmm.explain", a, b)
    work = f"both operands are sparse, with {sizes[:, 1].sum()} partial products"
    if (gpu := card_of(sizes).gpu) is None:
        return Explanation("spgemm", f"{work}; on the CPU each thread has a dense accumulator")
    methods = torch.ops.spmm._spgemm_methods(sizes, max(a.element_size(), 4), False, gpu, {})
    rows = ", ".join(f"{count} {method}" for method, count in methods.items())
    return Explanation("spgemm", f"{work}; rows by method, if few products merge: {rows}")


def _bsr_strip_rows(sparse: Tensor, is_on_right: bool, dense: Tensor) -> int:
    """The rows that a thread block of the BSR kernel would take, or 0 if that would not run."""
    if sparse.layout not in (torch.sparse_bsr, torch.sparse_bsc) or sparse.dim() > 2:
        return 0
    blocks = sparse.values().mT if is_on_right else sparse.values()
    sizes = sparse.shape[int(is_on_right)], blocks.numel(), *blocks.shape[1:]
    return int(torch.ops.spmm._bsr_strip_rows(*sizes, dense, card_of(dense).generation))


def explain(a: Matrix | _Layer, b: Matrix) -> Explanation:
    """The kernel that ``mm(a, b)``, or the layer ``a`` on the input ``b``, would run, and why."""
    if isinstance(a, HasPaths):
        return _explain_activations(a, as_tensor(b))
    if isinstance(a, SparseLinear):
        if (packed := a._packed()) is None:
            return Explanation("dense", "a plain tensor has taken the place of its weight")
        bias = None if a.bias is None else _cast(a.bias)
        x = a._features_last(as_tensor(b))
        return _explain_prepared(packed._storage.operands(), x, bias, "sum", True)
    reduce = a.reduce if isinstance(a, GraphAggregate) else "sum"
    a = a.matrix if isinstance(a, GraphAggregate) else a
    if isinstance(a, PreparedOperand) and is_dense(b):
        return _explain_prepared(a._operands(), b, None, reduce, False)
    if isinstance(b, PreparedOperand) and is_dense(a):
        return _explain_prepared(b._operands(True), a, None, reduce, True)
    if are_sparse(a, b):
        return _explain_sparse(as_tensor(a), as_tensor(b))
    a, b = as_tensor(a), as_tensor(b)
    product = sparse_first("torch_spmm.explain", a, b)
    if product is None:
        return Explanation("dense", "both operands are dense, so torch.matmul multiplies them")
    if rows := _bsr_strip_rows(a if is_sparse(a) else b, is_sparse(b), _cast(product.dense)):
        return Explanation("bsr", f"the tensor cores take the stored blocks, {rows} rows at a time")
    arrays_and_b = map(_cast, (*product.arrays, product.dense))
    return Explanation(*torch.ops.spmm._csr_explain(*arrays_and_b, *card_of(product.dense)))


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
