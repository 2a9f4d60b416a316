"""The bytes that tensors and models hold."""

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._python_dispatch import is_traceable_wrapper_subclass


def _parts(tensor: Tensor) -> list[Tensor]:
    if is_traceable_wrapper_subclass(tensor):
        return [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
    if tensor.layout == torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    return []


def of_tensor(tensor: Tensor) -> int:
    if torch.nn.parameter.is_lazy(tensor):
        return 0
    return sum(map(of_tensor, _parts(tensor))) or tensor.numel() * tensor.element_size()


def of_model(model: Module) -> int:
    """Its parameters and buffers, with a tied one counted once."""
    return sum(map(of_tensor, (*model.parameters(), *model.buffers())))


def change(before: int, after: int) -> str:
    power = min(max(max(before, after).bit_length() - 1, 0) // 10, 3)
    unit = ("bytes", "KiB", "MiB", "GiB")[power]
    return f"{before / 1024**power:.4g} to {after / 1024**power:.4g} {unit}"
