"""CSR tensors from the forms that other libraries use. Repeated entries stay apart."""

import torch
from torch import Tensor

from ._layouts import check_tensor, csr_arrays


def _from_coordinates(
    caller: str, indices: Tensor, values: Tensor, shape: tuple[int, int]
) -> Tensor:
    coo = torch.sparse_coo_tensor(indices.long(), values.detach(), shape, check_invariants=False)
    return torch.sparse_csr_tensor(*csr_arrays(caller, coo), shape, check_invariants=False)


def from_edge_index(
    edge_index: Tensor,
    num_nodes: int | tuple[int, int] | None = None,
    edge_weight: Tensor | None = None,
) -> Tensor:
    """The adjacency whose row i holds the edges into node i, so that ``a @ x`` aggregates.

    ``edge_index`` is ``[2, E]``, sources above targets, as in PyTorch Geometric. ``num_nodes`` is
    a count, or (sources, targets) for a bipartite graph; by default it is the largest index plus
    one. Weights are 1 by default.
    """
    caller = "torch_spmm.from_edge_index"
    check_tensor(caller, "edge_index", edge_index)
    if (
        edge_index.dim() != 2
        or len(edge_index) != 2
        or edge_index.dtype not in (torch.int32, torch.int64)
    ):
        raise RuntimeError(
            f"{caller}: expected edge_index to be int32 or int64 of shape (2, E), "
            f"but got {edge_index.dtype} of shape {tuple(edge_index.shape)}"
        )
    edges = edge_index.shape[1]
    if edge_weight is None:
        edge_weight = torch.ones(edges, device=edge_index.device)
    check_tensor(caller, "edge_weight", edge_weight)
    if edge_weight.shape != (edges,) or edge_weight.is_complex():
        raise RuntimeError(
            f"{caller}: expected a real weight for each of {edges} edges, "
            f"but got {edge_weight.dtype} of shape {tuple(edge_weight.shape)}"
        )
    if not edge_weight.is_floating_point():
        edge_weight = edge_weight.to(torch.get_default_dtype())
    if num_nodes is None:
        num_nodes = max(int(edge_index.max()) + 1, 0) if edges else 0
    sources, targets = num_nodes if isinstance(num_nodes, tuple | list) else (num_nodes, num_nodes)
    if min(sources, targets) < 0:
        raise ValueError(f"{caller}: expected num_nodes not to be negative, but got {num_nodes}")
    return _from_coordinates(caller, edge_index.flip(0), edge_weight, (targets, sources))


def from_scipy(
    matrix: object, *, dtype: torch.dtype | None = None, device: torch.device | str | None = None
) -> Tensor:
    """A SciPy sparse matrix or array. Integer and Boolean values take PyTorch's default dtype."""
    caller = "torch_spmm.from_scipy"
    if not hasattr(matrix, "tocoo"):
        raise TypeError(
            f"{caller}: expected a SciPy sparse matrix, but got {type(matrix).__name__}"
        )
    if hasattr(matrix, "check_format"):  # SciPy's conversions trust the row pointers
        matrix.copy().check_format()  # type: ignore[attr-defined]
    coo = matrix.tocoo()
    if coo.ndim != 2 or coo.dtype.kind == "c":
        raise RuntimeError(
            f"{caller}: expected a real matrix, but got {coo.dtype} of shape {coo.shape}"
        )
    values = torch.tensor(coo.data)
    if dtype is None:
        dtype = values.dtype if values.is_floating_point() else torch.get_default_dtype()
    indices = torch.stack([torch.tensor(coo.row), torch.tensor(coo.col)])
    return _from_coordinates(caller, indices.to(device), values.to(device, dtype), coo.shape)
