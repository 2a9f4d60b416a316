"""A sparse layer's `weight`: a tensor that reads and writes the layer's one storage."""

import copy
import weakref
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor
from torch._ops import OpOverload

from .._csr_arrays import check_weight, checked_csr, is_sparse
from .plan import PARTS, Form
from .source import Options, Source
from .storage import Handover, Storage

Geometry = tuple[tuple[int, ...], tuple[int, ...], int]  # sizes, strides and offset
# How a layer's weight shows its matrix: as `nn.Linear`, GPT-2's `Conv1D` or a 1x1 `nn.Conv2d` does.
Pose = Literal["matrix", "transpose", "filters"]
_INNER = "_stored_"  # before a part's name, as the compiler reads it
_USE_A_CLONE = "torch_spmm: a sparse layer's weight has no dense memory. Use weight.clone()"


def geometry_of(storage: Storage, pose: Pose) -> Geometry:
    rows, columns = storage.form.shape
    step = max(columns, 1)
    if pose == "filters":
        return (rows, columns, 1, 1), (step, 1, 1, 1), 0
    return ((rows, columns), (step, 1), 0) if pose == "matrix" else ((columns, rows), (1, step), 0)


def as_matrix(weight: Tensor, pose: Pose) -> Tensor:
    """A weight of that pose as `[out, in]`: a view, unless it is sparse."""
    if pose == "filters":
        return (weight.to_dense() if is_sparse(weight) else weight).flatten(1)
    return weight if pose == "matrix" else weight.t()


def in_pose(matrix: Tensor, pose: Pose) -> Tensor:
    """The inverse of `as_matrix`."""
    return matrix[:, :, None, None] if pose == "filters" else as_matrix(matrix, pose)


class PackedWeight(Tensor):
    """It stands for the dense matrix, or for a view of that.

    Linear products run our kernels. Any other operator gets a dense copy, and what it writes there
    is stored again.
    """

    _storage: Storage
    _geometry: Geometry
    _pose: Pose | None  # None for any other view
    _successor: "PackedWeight | None" = None
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, storage: Storage, geometry: Geometry | None = None) -> "PackedWeight":
        sizes, strides, offset = geometry = geometry or geometry_of(storage, "matrix")
        values = storage.values
        weight: PackedWeight = Tensor._make_wrapper_subclass(
            cls, sizes, strides, offset, dtype=values.dtype, device=values.device
        )
        weight._storage, weight._geometry = storage, geometry
        poses = (each for each in get_args(Pose) if geometry_of(storage, each) == geometry)
        weight._pose = next(poses, None)
        return weight

    @property
    def _is_whole(self) -> bool:
        return self._pose == "matrix"

    @classmethod
    def parameter(
        cls, storage: Storage, requires_grad: bool = False, pose: Pose = "matrix"
    ) -> "PackedWeight":
        with torch.inference_mode(False):
            weight = cls(storage, geometry_of(storage, pose)).requires_grad_(requires_grad)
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
            assert self._pose is not None
            self._successor = self.parameter(self._storage, self.requires_grad, self._pose)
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
        if (new.shape, new.dtype, new.device) != (self.shape, self.dtype, self.device):
            raise RuntimeError(
                f"torch_spmm: expected a sparse weight's new data to be {self.dtype} of shape "
                f"{tuple(self.shape)} on {self.device}, but got {new.dtype} of shape "
                f"{tuple(new.shape)} on {new.device}. Move or cast the layer itself"
            )
        handover = self._storage.handover()
        if isinstance(new, PackedWeight) and new._geometry == self._geometry:
            self._storage = handover.to(new._storage)
        elif self._pose is None:
            raise RuntimeError(f"{_USE_A_CLONE}, or copy_ into this view of it")
        else:
            self._storage = packed_after(handover, new, self._pose)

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
        if isinstance(self, torch.nn.Parameter) and self._pose is not None:
            return self.parameter(storage, self.requires_grad, self._pose)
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
        return weight_operators.dispatch(op, args, kwargs or {})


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


def packed_after(handover: Handover, weight: Tensor, pose: Pose) -> Storage:
    """A new storage of `weight`, to take the place of the one that gave the handover."""
    return handover.to(Storage.of(source_of(as_matrix(weight, pose), handover.options)))


def _inner(part: str) -> property:
    return property(lambda weight: weight._storage.tensors[part])


for _part in {part for parts in PARTS.values() for part in parts}:
    setattr(PackedWeight, _INNER + _part, _inner(_part))

from . import weight_operators  # noqa: E402 (it needs the class)
