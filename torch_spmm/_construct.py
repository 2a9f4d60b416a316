"""CSR tensors from the forms that other libraries use."""

from typing import Any, Literal, overload

import torch
from torch import Tensor

from ._csr_arrays import check_tensor, coordinates_as_csr, without_repeats
from ._origin import origin_of, tied

NodeCount = int | tuple[int, int]
Stated = tuple[int | None, int | None]

_FROM_EDGES = "torch_spmm.from_edge_index"


def most_unstated_nodes(edges: int) -> int:
    """Ids beyond this are names, not positions: they would make a huge matrix of empty rows."""
    return min((1 << 24) + 16 * edges, (1 << 31) - 1)


def _checked_weights(edge_weight: Tensor | None, edge_index: Tensor) -> Tensor:
    edges = edge_index.shape[1]
    if edge_weight is None:
        return torch.ones(edges, device=edge_index.device)
    check_tensor(_FROM_EDGES, "edge_weight", edge_weight)
    if edge_weight.shape != (edges,) or edge_weight.is_complex():
        raise RuntimeError(
            f"{_FROM_EDGES}: expected a real weight for each of {edges} edges, "
            f"but got {edge_weight.dtype} of shape {tuple(edge_weight.shape)}"
        )
    if edge_weight.device != edge_index.device:
        raise RuntimeError(
            f"{_FROM_EDGES}: expected edge_weight on the device of edge_index, "
            f"{edge_index.device}, but got {edge_weight.device}"
        )
    is_float = edge_weight.is_floating_point()
    return edge_weight if is_float else edge_weight.to(torch.get_default_dtype())


def plain_edges(edge_index: Any) -> tuple[Tensor, Stated, str | None]:  # noqa: ANN401
    """The tensor in PyTorch Geometric's EdgeIndex, its size, and "row" or "col" if it is sorted.

    A plain tensor knows neither.
    """
    if not hasattr(edge_index, "sparse_size"):
        return edge_index, (None, None), None
    return edge_index.as_tensor(), edge_index.sparse_size(), edge_index.sort_order


def _sizes(count: int, largest: int, stated: Stated) -> tuple[int, int]:
    """Sources and targets. A side that is not stated is taken from a square graph."""
    sources, targets = stated
    if sources is not None and targets is not None:
        if min(sources, targets) < 0:
            raise ValueError(
                f"{_FROM_EDGES}: expected num_nodes not to be negative, but got {stated}"
            )
        return sources, targets
    known = sources or targets or 0
    if largest >= max(most_unstated_nodes(count), known):
        raise ValueError(
            f"{_FROM_EDGES}: the id {largest} among {count} edges would make a huge matrix of "
            f"nearly only empty rows. Pass renumber=True, which numbers the nodes from 0 and "
            f"returns their ids, or num_nodes= to have that matrix"
        )
    nodes = max(largest + 1, known)
    return nodes if sources is None else sources, nodes if targets is None else targets


@overload
def from_edge_index(
    edge_index: Tensor,
    num_nodes: NodeCount | None = None,
    edge_weight: Tensor | None = None,
    *,
    renumber: Literal[False] = False,
    return_order: Literal[False] = False,
) -> Tensor: ...


@overload
def from_edge_index(
    edge_index: Tensor,
    num_nodes: NodeCount | None = None,
    edge_weight: Tensor | None = None,
    *,
    renumber: bool = False,
    return_order: bool = False,
) -> tuple[Tensor, ...]: ...


def from_edge_index(
    edge_index: Tensor,
    num_nodes: NodeCount | None = None,
    edge_weight: Tensor | None = None,
    *,
    renumber: bool = False,
    return_order: bool = False,
) -> Tensor | tuple[Tensor, ...]:
    """The adjacency whose row i holds the edges into node i, so that ``a @ x`` aggregates.

    ``edge_index`` is ``[2, E]``, sources above targets, as in PyTorch Geometric. ``num_nodes`` is
    a count, or (sources, targets) for a bipartite graph; by default it is the size of an
    ``EdgeIndex``, or else the largest index plus one. Weights are 1 by default, and repeated edges
    stay apart. With ``renumber`` the nodes are the sorted distinct ids, and the result is
    ``(adjacency, ids)``. ``return_order`` appends each entry's place among the edges, so that
    ``edge_weight[order]`` are the adjacency's values.
    """
    check_tensor(_FROM_EDGES, "edge_index", edge_index)
    if (
        edge_index.dim() != 2
        or len(edge_index) != 2
        or edge_index.dtype not in (torch.int32, torch.int64)
    ):
        raise RuntimeError(
            f"{_FROM_EDGES}: expected edge_index to be int32 or int64 of shape (2, E), "
            f"but got {edge_index.dtype} of shape {tuple(edge_index.shape)}"
        )
    if renumber and num_nodes is not None:
        raise ValueError(f"{_FROM_EDGES}: expected either num_nodes or renumber=True, but got both")
    weights = _checked_weights(edge_weight, edge_index)
    edges, stated, sorted_by = plain_edges(edge_index)
    others = []
    if renumber:
        ids, edges = edges.unique(return_inverse=True)
        num_nodes = len(ids)
        others.append(ids)
    if num_nodes is not None:
        stated = num_nodes if isinstance(num_nodes, tuple | list) else (num_nodes, num_nodes)
    count = edges.shape[1]
    least, largest = torch.stack(edges.aminmax(dim=1)).tolist() if count else ([0, 0], [-1, -1])
    sources, targets = _sizes(count, max(largest), stated)
    shape = targets, sources
    if min(least) < 0 or largest[0] >= sources or largest[1] >= targets:
        coordinates_as_csr(_FROM_EDGES, edges.flip(0), weights, shape)  # raises, naming the edge
    crow, col, _, order = torch.ops.spmm._edges_as_csr(edges, *shape, 0, False, sorted_by == "col")
    values = tied(weights.detach().index_select(0, order), origin_of(weights))
    a = torch.sparse_csr_tensor(crow.long(), col.long(), values, shape, check_invariants=False)
    if return_order:
        others.append(order.long())
    return (a, *others) if others else a


def from_scipy(
    matrix: object, *, dtype: torch.dtype | None = None, device: torch.device | str | None = None
) -> Tensor:
    """A SciPy sparse matrix or array, with its repeats added up. True stored twice is 1.

    Integer and Boolean values take PyTorch's default dtype.
    """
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
    stored = torch.tensor(coo.data)
    if dtype is None:
        dtype = stored.dtype if stored.is_floating_point() else torch.get_default_dtype()
    indices = torch.stack([torch.tensor(coo.row), torch.tensor(coo.col)]).to(device)
    arrays = coordinates_as_csr(caller, indices, stored.to(device, torch.float64), coo.shape)
    crow, col, sums = without_repeats(arrays, coo.shape[1])
    values = (sums != 0 if stored.dtype == torch.bool else sums).to(dtype)
    return torch.sparse_csr_tensor(crow, col, values, coo.shape, check_invariants=False)
