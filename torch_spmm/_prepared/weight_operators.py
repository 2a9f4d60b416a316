"""What PyTorch's operators do when they get a packed weight."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from .storage import Storage, multiply
from .weight import PackedWeight, geometry_of

aten = torch.ops.aten


def dispatch(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:  # noqa: ANN401
    for handler in (_as_product, _as_conversion, OpOverload.decompose, _as_view):
        if (result := handler(op, *args, **kwargs)) is not NotImplemented:
            return result
    return _on_dense_copies(op, args, kwargs)


def _plain(tensor: Tensor | None) -> bool:
    return not isinstance(tensor, PackedWeight)


def _as_product(op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
    """`F.linear` arrives whole, or as a product with the transpose."""
    bias, activation, is_flipped = None, None, op in (aten.mm.default, aten.bmm.default)
    if op is torch.ops.spmm._tile_linear.default:
        x, weight, bias, activation, _ = args
    elif op is aten.linear.default:
        x, weight, bias = (*args, None)[:3]
    elif op is aten.addmm.default and not kwargs:
        (bias, x, weight), is_flipped = args, True
    elif is_flipped:
        x, weight = args
    else:
        return NotImplemented
    if _plain(weight) or not (_plain(x) and _plain(bias)) or x.layout != torch.strided:
        return NotImplemented
    sizes, strides, _ = wanted = geometry_of(weight._storage, "matrix")
    if is_flipped:  # `bmm` gets it once for each item
        wanted = (*x.shape[:-2], *sizes[::-1]), (0,) * (x.dim() - 2) + strides[::-1], 0
    if weight._geometry != wanted or (bias is not None and bias.shape != sizes[:1]):
        return NotImplemented
    return multiply(weight._storage.operands(), x, bias, activation=activation, linear=True)


def _as_conversion(op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
    """A cast, such as autocast's, or a move stays packed. Factories read no values."""
    weight = args[0] if args else None
    if not isinstance(weight, PackedWeight):
        return NotImplemented
    name = op.overloadpacket.__name__
    if name.startswith("new_") or name.endswith("_like"):
        blank = torch.empty((), dtype=weight.dtype, device=weight.device).expand(weight.shape)
        return op(blank, *args[1:], **kwargs)
    if op is aten.copy_.default and weight._is_whole and args[1] is weight:
        return weight
    is_float = (kwargs.get("dtype") or weight.dtype) in (torch.float32, torch.half, torch.bfloat16)
    if op is not aten._to_copy.default or not (is_float and weight._is_whole):
        return NotImplemented
    storage = weight._storage.with_values(op(weight._storage.values, **kwargs))
    storage.tensors |= {k: v.clone() for k, v in storage.tensors.items() if k != "values"}
    return PackedWeight(storage)


def _as_view(op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
    if torch.Tag.inplace_view in op.tags or op is aten.view.dtype:
        raise RuntimeError(f"torch_spmm: a sparse weight cannot take {op}. Use a clone of it")
    weight = args[0] if args else None
    if not op.is_view or not isinstance(weight, PackedWeight):
        return NotImplemented

    def wrapped(view: Tensor) -> PackedWeight:
        geometry = tuple(view.shape), view.stride(), int(view.storage_offset())
        with torch.inference_mode(weight.is_inference()):
            return PackedWeight(weight._storage, geometry)

    with torch.utils._python_dispatch._disable_current_modes():  # a tracer has nothing to record
        shadow = weight._view_of(torch.empty(weight._storage.form.shape, device="meta"))
        return tree_map_only(Tensor, wrapped, op(shadow, *args[1:], **kwargs))


def _written(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The collectives do not mark the arguments that they write."""
    names = op._schema.arguments
    given = dict(zip((each.name for each in names), args, strict=False)) | kwargs
    is_collective = op.namespace == "c10d" and op.overloadpacket.__name__ != "send"
    return tree_leaves([given.get(each.name) for each in names if each.is_write or is_collective])


def _on_dense_copies(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:  # noqa: ANN401
    matrices: dict[Storage, Tensor] = {}
    stands_for: dict[int, PackedWeight] = {}

    def dense(weight: PackedWeight) -> Tensor:
        if weight._storage not in matrices:
            matrices[weight._storage] = weight._matrix()
        view = weight._view_of(matrices[weight._storage])
        stands_for[id(view)] = weight
        return view

    written = {each._storage for each in _written(op, args, kwargs) if not _plain(each)}
    copies, options = tree_map_only(PackedWeight, dense, (args, kwargs))
    result = op(*copies, **options)
    if not written:
        return result
    if op.namespace == "c10d":
        torch.distributed.Work.unbox(tree_leaves(result)[-1]).wait()
    elif op.namespace == "_c10d_functional":
        tree_map_only(Tensor, torch.ops._c10d_functional.wait_tensor, result)
    for storage in written:
        if matrices[storage].shape != storage.form.shape:
            raise RuntimeError(f"torch_spmm: {op} cannot change the shape of a sparse weight")
        storage.write(matrices[storage])
    return tree_map_only(Tensor, lambda each: stands_for.get(id(each), each), result)
