"""A sparse layer's `weight`: a tensor that reads and writes the layer's one storage."""

import copy
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from .._csr_arrays import check_weight, checked_csr, is_sparse
from .plan import PARTS, Form
from .source import Options, Source
from .storage import Storage, multiply

aten = torch.ops.aten
Geometry = tuple[tuple[int, ...], tuple[int, ...], int]  # sizes, strides and offset
_INNER = "_stored_"  # before a part's name, as the compiler reads it
_USE_A_CLONE = "torch_spmm: a sparse layer's weight has no dense memory. Use weight.clone()"


def _whole(storage: Storage) -> Geometry:
    rows, columns = storage.form.shape
    return (rows, columns), (max(columns, 1), 1), 0


class PackedWeight(Tensor):
    """It stands for the dense matrix, or for a view of that.

    Linear products run our kernels. Any other operator gets a dense copy, and what it writes there
    is stored again.
    """

    _storage: Storage
    _geometry: Geometry
    _is_whole: bool
    _successor: "PackedWeight | None" = None
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, storage: Storage, geometry: Geometry | None = None) -> "PackedWeight":
        sizes, strides, offset = geometry = geometry or _whole(storage)
        values = storage.values
        weight: PackedWeight = Tensor._make_wrapper_subclass(
            cls, sizes, strides, offset, dtype=values.dtype, device=values.device
        )
        weight._storage, weight._geometry = storage, geometry
        weight._is_whole = geometry == _whole(storage)
        return weight

    @classmethod
    def parameter(cls, storage: Storage, requires_grad: bool = False) -> "PackedWeight":
        with torch.inference_mode(False):
            weight = cls(storage).requires_grad_(requires_grad)
        weight._is_param = True
        return weight  # type: ignore[return-value]

    @classmethod
    def shared(cls, storage: Storage) -> "PackedWeight":
        """The same parameter for all layers on a prepared matrix, so that it is updated once."""
        weight: PackedWeight | None = storage.weight()
        if weight is None or weight._storage is not storage:
            weight = cls.parameter(storage)
            storage.weight = weakref.ref(weight)
        return weight.current()

    def current(self) -> "PackedWeight":
        """Itself, or else the one parameter that follows it since the storage was moved or cast."""
        values = self._storage.values
        if self._successor is None and (self.dtype, self.device) != (values.dtype, values.device):
            self._successor = self.parameter(self._storage, self.requires_grad)
        return self if self._successor is None else self._successor.current()

    def _view_of(self, matrix: Tensor) -> Tensor:
        return matrix if self._is_whole else matrix.as_strided(*self._geometry)

    def _matrix(self) -> Tensor:
        return self._storage.rows().to(self.device, self.dtype)

    @property
    def data(self) -> Tensor:
        alias = self.detach()
        if not torch.compiler.is_compiling():  # `dense.data = alias` takes the missing memory
            torch._C._set_storage_data_ptr_access_error_msg(
                alias.untyped_storage()._cdata, _USE_A_CLONE
            )
        return alias

    @data.setter
    def data(self, new: Tensor) -> None:
        """As for any tensor, earlier views keep the old values."""
        is_packed = isinstance(new, PackedWeight) and new._geometry == self._geometry
        if (new.shape, new.dtype, new.device) != (self.shape, self.dtype, self.device):
            raise RuntimeError(
                f"torch_spmm: expected a sparse weight's new data to be {self.dtype} of shape "
                f"{tuple(self.shape)} on {self.device}, but got {new.dtype} of shape "
                f"{tuple(new.shape)} on {new.device}. Move or cast the layer itself"
            )
        if not (is_packed or self._is_whole):
            raise RuntimeError(f"{_USE_A_CLONE}, or copy_ into this view of it")
        options = self._storage.form.options._replace(may_pad=True, is_weight=True)
        storage = new._storage if is_packed else Storage.of(source_of(new, options))  # type: ignore[attr-defined]
        if storage is not self._storage:
            storage.keep(self._storage.captured())
            self._storage = storage

    def share_memory_(self) -> "PackedWeight":
        self._storage.convert(Tensor.share_memory_)
        return self

    def is_shared(self) -> bool:
        return bool(self._storage.values.is_shared())

    def __dlpack__(self, **options: object) -> Any:  # noqa: ANN401
        raise BufferError(_USE_A_CLONE)

    def numpy(self, *, force: bool = False) -> np.ndarray[Any, Any]:
        """It is read-only, as a write into a copy would be lost."""
        array = self.clone().numpy(force=force)
        array.flags.writeable = False
        return array

    def tolist(self) -> Any:  # noqa: ANN401
        return self.clone().tolist()

    def __repr__(self) -> str:  # type: ignore[override]
        layout, (shape, dtype) = self._storage.form.layouts[0], (tuple(self.shape), self.dtype)
        return f"PackedWeight({shape=}, {dtype=}, device='{self.device}', {layout=})"

    def __deepcopy__(self, memo: dict[int, object]) -> Tensor:
        storage = copy.deepcopy(self._storage, memo)
        if isinstance(self, torch.nn.Parameter):
            return self.parameter(storage, self.requires_grad)
        return PackedWeight(storage, self._geometry)

    def __tensor_flatten__(self) -> tuple[list[str], tuple[Form, Geometry]]:
        form = self._storage.form
        return [_INNER + part for part in form.parts], (form, self._geometry)

    @staticmethod
    def __tensor_unflatten__(
        inner: dict[str, Tensor], context: tuple[Form, Geometry], *outer: object
    ) -> "PackedWeight":
        tensors = {name.removeprefix(_INNER): each for name, each in inner.items()}
        return PackedWeight(Storage(context[0], tensors), context[1])

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        op: OpOverload,
        types: object,
        args: Sequence[Any],
        kwargs: Any = None,  # noqa: ANN401
    ) -> Any:  # noqa: ANN401
        kwargs = kwargs or {}
        for handler in (_as_product, _as_conversion, OpOverload.decompose, _as_view):
            if (result := handler(op, *args, **kwargs)) is not NotImplemented:
                return result
        return _on_dense_copies(op, args, kwargs)


def source_of(weight: Tensor, options: Options, like: Tensor | None = None) -> Source:
    """A weight in any layout, to be packed for its own device and dtype or for those of `like`."""
    check_weight("SparseLinear", "weight", weight)
    like = weight if like is None else like
    if isinstance(weight, PackedWeight) and weight._is_whole:
        return weight._storage.source(like, options)
    if not is_sparse(weight):
        return Source.of_dense(
            weight.clone() if isinstance(weight, PackedWeight) else weight, like, options
        )
    arrays = checked_csr("SparseLinear", "weight", weight)
    return Source(arrays, (weight.shape[0], weight.shape[1]), like, options)


def _inner(part: str) -> property:
    return property(lambda weight: weight._storage.tensors[part])


for _part in {part for parts in PARTS.values() for part in parts}:
    setattr(PackedWeight, _INNER + _part, _inner(_part))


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
    sizes, strides, _ = wanted = _whole(weight._storage)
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


def _on_dense_copies(op: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:  # noqa: ANN401
    assert isinstance(op, OpOverload)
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
