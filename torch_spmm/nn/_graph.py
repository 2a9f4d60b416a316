"""Aggregation over a fixed graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._construct import from_edge_index, from_scipy
from .._csr_arrays import checked_csr, compress, entry_rows
from .._origin import Origin, origin_of, tied
from .._prepared import Options, PreparedMatrix
from .._stored import matrices, state_dicts
from .._stored.state_dicts import Saved, State
from .._tensors import setting_up
from ._layer import checked_activation, checked_bias

_REDUCTIONS = ("sum", "add", "mean", "max", "min", "amax", "amin")
_ALIASES = {"add": "sum", "amax": "max", "amin": "min"}


def _with_loops(
    row: Tensor, col: Tensor, values: Tensor, nodes: int, *, adds_to_loops: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """One self loop for each node, by GCNConv's two rules.

    To a sparse tensor it adds the identity. Among edges it keeps a node's last loop, if it has one.
    """
    is_loop = row == col
    every = torch.arange(nodes, device=row.device)
    loops = values.new_ones(nodes)
    if adds_to_loops:
        loops.index_put_((row[is_loop],), values[is_loop], accumulate=True)
    else:
        places = is_loop.nonzero()[:, 0]
        last = torch.full_like(every, -1).scatter_reduce(0, row[is_loop], places, "amax")
        loops[last >= 0] = values[last[last >= 0]]
    row, col = torch.cat([row[~is_loop], every]), torch.cat([col[~is_loop], every])
    return row, col, torch.cat([values[~is_loop], loops])


def _scaled_by_degree(row: Tensor, col: Tensor, weights: Tensor, nodes: int) -> Tensor:
    """The values of D^-1/2 A D^-1/2."""
    degree = weights.new_zeros(nodes).index_put_((row,), weights, accumulate=True)
    if (degree < 0).any():
        raise RuntimeError(
            "GraphAggregate: expected no negative degree for GCN normalisation, "
            f"but node {int(degree.argmin())} has {float(degree.min())}"
        )
    scale = degree.rsqrt().masked_fill(degree == 0, 0)
    return scale[row] * weights * scale[col]


class GraphAggregate(Saved):
    """``activation(reduce(adjacency, x) + bias)`` for ``x`` of shape ``[..., sources, features]``.

    Row i of ``adjacency``, in any layout, holds the weights of the edges into node i. ``reduce``
    is "sum", "mean", "max" or "min"; a node with no edges gets 0. ``normalize="gcn"`` does once
    what ``GCNConv`` does to a sparse tensor: it adds the identity, and scales symmetrically by
    degree. ``bias`` has an element for each feature, and ``activation`` is None, "relu" or "gelu".
    """

    __module__ = "torch_spmm.nn"  # pickles name the public path

    bias: Tensor | None
    _origin: Origin | None = None  # of the bias

    def __init__(
        self,
        adjacency: Tensor,
        *,
        reduce: str = "sum",
        normalize: str | None = None,
        bias: Tensor | None = None,
        activation: str | None = None,
        _is_edge_list: bool = False,
    ) -> None:
        if reduce not in _REDUCTIONS:
            raise ValueError(
                f"GraphAggregate: expected reduce in {_REDUCTIONS}, but got {reduce!r}"
            )
        if normalize not in (None, "gcn"):
            raise ValueError(
                f"GraphAggregate: expected normalize to be None or 'gcn', but got {normalize!r}"
            )
        arrays = checked_csr("GraphAggregate", "adjacency", adjacency)
        rows, columns = adjacency.shape
        row, col, values = (
            entry_rows(arrays.crow, len(arrays.col)),
            arrays.col.long(),
            arrays.values.detach(),
        )
        if normalize and rows != columns:
            raise RuntimeError(
                f"GraphAggregate: expected a square adjacency for GCN normalisation, "
                f"but got {rows} x {columns}"
            )
        if normalize:
            row, col, wide = _with_loops(
                row, col, values.double(), rows, adds_to_loops=not _is_edge_list
            )
            values = _scaled_by_degree(row, col, wide, rows).to(values.dtype)
        order = col.argsort(stable=True)
        arrays = compress(row[order], col[order], values[order], rows)
        options = Options(may_pad=False, allow_dense=True)
        super().__init__()
        self.matrix = PreparedMatrix(arrays, columns, options, origin_of(adjacency))
        self.reduce, self.activation = reduce, checked_activation("GraphAggregate", activation)
        self.register_buffer("bias", checked_bias("GraphAggregate", bias, values, None))
        self._origin = origin_of(bias)

    @classmethod
    def from_edge_index(
        cls,
        edge_index: Tensor,
        num_nodes: int | tuple[int, int] | None = None,
        edge_weight: Tensor | None = None,
        **options: Any,  # noqa: ANN401
    ) -> "GraphAggregate":
        """From edges as :func:`torch_spmm.from_edge_index` takes them; options as for the class.

        As in ``GCNConv`` on an ``edge_index``, normalisation adds only the missing self loops.
        """
        if "renumber" in options:
            raise TypeError(
                "GraphAggregate.from_edge_index cannot return ids. Renumber first: "
                "ids, edge_index = edge_index.unique(return_inverse=True)"
            )
        adjacency = from_edge_index(edge_index, num_nodes, edge_weight)
        return cls(adjacency, **options, _is_edge_list=True)

    @classmethod
    def from_scipy(cls, matrix: object, **options: Any) -> "GraphAggregate":  # noqa: ANN401
        """From a SciPy adjacency, in PyTorch's default dtype; options as for the class."""
        return cls(from_scipy(matrix, dtype=torch.get_default_dtype()), **options)

    def forward(self, x: Tensor) -> Tensor:
        if self.bias is not None and (x.dim() < 2 or x.shape[-1] != len(self.bias)):
            raise RuntimeError(
                f"GraphAggregate: expected x to have the bias's {len(self.bias)} features, "
                f"but got shape {tuple(x.shape)}"
            )
        bias = None if self.bias is None else tied(self.bias, self._origin)
        return self.matrix._multiply(x, bias, reduce=self.reduce, activation=self.activation)

    def extra_repr(self) -> str:
        return f"reduce={self.reduce}, bias={self.bias is not None}, activation={self.activation}"

    def refresh(self) -> None:
        """As :meth:`PreparedMatrix.refresh`."""
        self.matrix.refresh()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "GraphAggregate":
        with setting_up():
            return super()._apply(fn, recurse)  # type: ignore[no-untyped-call, no-any-return]

    def _result_options(self) -> dict[str, object]:
        return {"reduce": _ALIASES.get(self.reduce, self.reduce), "activation": self.activation}

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        destination[prefix + "options"] = self.options
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_own(self, state: State, prefix: str, assigns: bool, missing: list[str]) -> State:
        like, inner = None, prefix + "matrix."
        if matrices.is_stored(state, inner):
            like = matrices.checked(state, inner, self.matrix.shape).values
        state_dicts.checked_tensors(state, prefix, {"bias": self.bias}, like if assigns else None)
        return state
