"""Conversions from edges and PyTorch's other sparse layouts, and the product with BSR."""

import torch
from torch import Tensor

from .common import check_devices
from .csr import product


def _new_indices(like: Tensor, length: int, largest: int) -> Tensor:
    dtype = torch.int32 if largest < 1 << 31 else torch.int64
    return like.new_empty((*like.shape[:-1], length), dtype=dtype)


def _row_pointers(entry_rows: Tensor, rows: int) -> Tensor:
    return _new_indices(entry_rows, rows + 1, entry_rows.shape[-1])


def _entry_rows(crow: Tensor, places: Tensor) -> Tensor:
    return _new_indices(places, places.shape[-1], crow.shape[-1] - 1)


def _blocks_as_csr(crow: Tensor, col: Tensor, values: Tensor, columns: int) -> list[Tensor]:
    rows, nnz = (crow.shape[-1] - 1) * values.shape[-2], values.shape[-3:].numel()
    indices = (_new_indices(col, length, max(nnz, columns)) for length in (rows + 1, nnz))
    return [*indices, values.new_empty((*col.shape[:-1], nnz))]


def _transposed_values(crow: Tensor, col: Tensor, values: Tensor, *known: Tensor) -> Tensor:
    check_devices("torch_spmm.PreparedMatrix", crow, col, values, *known)
    return values.new_empty(values.shape)


def _bsr_product(crow: Tensor, col: Tensor, values: Tensor, b: Tensor, *others: object) -> Tensor:
    crow, col, values = _blocks_as_csr(crow, col, values, 0)
    return product(crow, col, values, b)


def _edges_as_csr(
    edge_index: Tensor, rows: int, columns: int, loops: int, *options: bool
) -> list[Tensor]:
    count, parks_loops = edge_index.shape[1] + loops, any(options[2:])
    rows = rows + int(parks_loops)
    is_small = count < 1 << 31 and rows < 1 << 31 and columns < 1 << 31
    dtype = torch.int32 if is_small else torch.int64
    return [edge_index.new_empty(length, dtype=dtype) for length in (rows + 1, *[count] * 3)]


def _entry_weights(
    row: Tensor, col: Tensor, order: Tensor, weights: Tensor | None, *options: object
) -> Tensor:
    check_devices("torch_spmm", row, col, order, weights)
    return row.new_empty(row.shape, dtype=torch.float64 if options[-1] else torch.float32)


def _scaled_by_degree(crow: Tensor, row: Tensor, col: Tensor, weights: Tensor) -> Tensor:
    check_devices("torch_spmm", crow, row, col, weights)
    return weights.new_empty(weights.shape)


for _fake in (
    *(_row_pointers, _entry_rows, _blocks_as_csr, _transposed_values, _bsr_product),
    *(_edges_as_csr, _entry_weights, _scaled_by_degree),
):
    torch.library.register_fake(f"spmm::{_fake.__name__}", _fake)
