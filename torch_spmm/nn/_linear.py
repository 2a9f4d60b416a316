"""A linear layer with pruned weights."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from .._csr_arrays import check_tensor, check_weight, is_sparse
from .._origin import Origin, origin_of, tied
from .._prepared import Options, PreparedMatrix
from .._prepared.storage import Handover, Storage
from .._prepared.weight import PackedWeight, Pose, as_matrix, in_pose, packed_after, source_of
from .._stored import matrices, pickles, state_dicts
from .._stored.state_dicts import Saved, State
from .._tensors import setting_up
from ._layer import checked_activation, checked_bias, frozen, parameters_of

_Layer = TypeVar("_Layer", bound="SparseLinear")


class SparseLinear(Saved):
    """``activation(x @ weight.T + bias)`` for ``x`` of shape ``[..., in_features]``.

    ``weight`` is ``[out_features, in_features]`` in any layout, and is copied; a prepared matrix
    is shared, and keeps its own options. ``activation`` is None, "relu" or "gelu". The weights are
    held once, in the layout that suits them and any usual ``batch``. A large batch may expand them
    for a dense product, unless ``allow_dense`` is off. As in ``nn.Linear``, an Inf or NaN in ``x``
    may reach outputs whose weight for it is zero.
    """

    __module__ = "torch_spmm.nn"  # pickles name the public path

    weight: Tensor
    bias: Tensor | None
    _origin: Origin | None = None
    _were_frozen: tuple[str, ...] = ()  # of the tensors of the layer that it replaced
    _pose: ClassVar[Pose] = "matrix"
    # What the packed weight left, while an ordinary parameter stands in its place.
    _unpacked = Handover(Options(True, True, is_weight=True), [])

    def __init__(
        self,
        weight: Tensor | PreparedMatrix,
        bias: Tensor | None = None,
        *,
        activation: str | None = None,
        allow_dense: bool = True,
        batch: int | None = None,
    ) -> None:
        super().__init__()
        if batch is not None and (not isinstance(batch, int) or batch < 1):
            raise ValueError(f"SparseLinear: expected a positive batch or None, but got {batch!r}")
        self.activation = checked_activation("SparseLinear", activation)
        if isinstance(weight, PreparedMatrix):
            packed = PackedWeight.shared(weight._storage)
        else:
            source = source_of(weight, Options(True, allow_dense, batch, is_weight=True))
            packed = PackedWeight.parameter(Storage.of(source), pose=self._pose)
        self._hold(packed, bias)
        self._origin = origin_of(weight, bias)

    @classmethod
    def _sharing(cls: type[_Layer], packed: PackedWeight, bias: Tensor | None) -> _Layer:
        """A layer with that very parameter, and a copy of the bias."""
        layer = cls.__new__(cls)
        Saved.__init__(layer)
        layer.activation = None
        layer._hold(packed, bias)
        return layer

    def _hold(self, packed: PackedWeight, bias: Tensor | None) -> None:
        self.out_features, self.in_features = packed._storage.form.shape
        self.weight = packed
        self.register_parameter(
            "bias", frozen(checked_bias("SparseLinear", bias, packed, self.out_features))
        )

    @classmethod
    def from_dense(
        cls,
        linear: torch.nn.Linear,
        *,
        activation: str | None = None,
        allow_dense: bool = True,
        batch: int | None = None,
    ) -> "SparseLinear":
        """The non-zero weights of ``linear``, after any ``torch.nn.utils.prune`` masks."""
        weight, bias = parameters_of("SparseLinear", linear)
        layer = cls(weight, bias, activation=activation, allow_dense=allow_dense, batch=batch)
        return layer.train(linear.training)

    def forward(self, input: Tensor) -> Tensor:
        own, activation = self._parameters, self.activation  # `self.weight` takes a microsecond
        weight = own["weight"] if "weight" in own else self.weight  # noqa: SIM401
        bias = own["bias"] if "bias" in own else self.bias  # noqa: SIM401
        if self._origin is not None:
            input = tied(input, self._origin)
        is_eager = not torch.compiler.is_compiling()
        if is_eager and type(weight) is PackedWeight and weight._pose == self._pose:
            if weight.requires_grad:
                input = tied(input, origin_of(weight))
            return weight._storage.linear(input, bias, activation)
        # A packed weight turns this into its own product, where the compiler can follow.
        assert weight is not None
        result: Tensor = torch.ops.spmm._tile_linear.default(
            input, as_matrix(weight, self._pose), bias, activation or "none", "dense"
        )
        return result

    def refresh(self) -> None:
        """Packs an assigned parameter, or chooses the layout again for the present zeros."""
        if (packed := self._packed()) is not None:
            matrices.refresh(packed._storage)
        elif "weight" in self._parameters:
            self.weight = self.weight.detach()

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, activation={self.activation}"
        )

    def _packed(self) -> PackedWeight | None:
        """None where an ordinary tensor stands in its place."""
        weight = self._parameters.get("weight")
        return weight if isinstance(weight, PackedWeight) and weight._pose == self._pose else None

    def _features_last(self, input: Tensor) -> Tensor:
        """The input as the product gets it."""
        return input

    def _weight_shape(self) -> tuple[int, ...]:
        blank = torch.empty(self.out_features, self.in_features, device="meta")
        return tuple(in_pose(blank, self._pose).shape)

    def __setattr__(self, name: str, value: Any) -> None:  # noqa: ANN401
        is_parameter = name in ("weight", "bias") and name in self._parameters
        if is_parameter and name == "weight" and isinstance(value, Tensor):
            value = self._next_weight(value)
        super().__setattr__(name, frozen(value) if is_parameter else value)

    def _next_weight(self, value: Tensor) -> Tensor:
        """A parameter stays itself, as others may hold it too. Any other tensor is packed."""
        if value.shape != (shape := self._weight_shape()):
            raise RuntimeError(
                f"SparseLinear: expected a weight of shape {shape}, but got {tuple(value.shape)}"
            )
        packed = self._packed()
        handover = self._unpacked if packed is None else packed._storage.handover()
        if not isinstance(value, torch.nn.Parameter) or is_sparse(value):
            storage = packed_after(handover, value, self._pose)
            value = PackedWeight.parameter(storage, pose=self._pose)
        if isinstance(value, PackedWeight) and value._pose == self._pose:
            handover.to(value._storage)
            vars(self).pop("_unpacked", None)
        else:
            self._unpacked = handover
        return value

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "SparseLinear":
        with setting_up():
            packed = self._packed()
            if packed is None:
                return super()._apply(fn, recurse)  # type: ignore[no-untyped-call, no-any-return]
            packed._storage.convert(fn)
            self._parameters["weight"] = None
            try:
                super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
            finally:
                self.weight = packed.current()
        return self

    def _result_options(self) -> dict[str, object]:
        return {"activation": self.activation}

    @property
    def matrix(self) -> SimpleNamespace:
        """What the state dict holds under this name: all of the weight but its values."""
        packed = self._packed()
        stored = {} if packed is None else matrices.stored(packed._storage)
        return SimpleNamespace(**{key: each for key, each in stored.items() if key != "values"})

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        """`weight` is the values alone, whose shape a dense layer refuses unless they are its own
        weight: a square matrix must not pass for its transpose.
        """
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if (packed := self._packed()) is not None:
            values = packed._storage.values
            could_mislead = values.dim() == 2 and self._pose != "matrix"
            destination[prefix + "weight"] = values[None] if could_mislead else values
        destination |= {f"{prefix}matrix.{key}": each for key, each in vars(self.matrix).items()}
        destination[prefix + "options"] = self.options

    def _load_own(self, state: State, prefix: str, assigns: bool, missing: list[str]) -> State:
        packed, key, inner = self._packed(), prefix + "weight", prefix + "matrix."
        shape = self._weight_shape()
        if (header := inner + "format") in state:
            state_dicts.require_format(header, state_dicts.fetch(state, header).tolist())
        is_dense = getattr(state.get(key), "shape", None) == shape and inner + "values" not in state
        is_packed = matrices.is_stored(state, inner) and not is_dense
        if is_packed:
            stored = matrices.checked_weight(state, prefix, (self.out_features, self.in_features))
            weight: Tensor = PackedWeight(stored)
        elif key in state and packed is not None:
            weight = state[key]
            check_tensor("torch_spmm", f"the checkpoint's '{key}'", weight)
            state_dicts.require(weight.shape == shape, key, f"of shape {shape}", weight.shape)
            weight = as_matrix(weight, self._pose)
            check_weight("torch_spmm", f"the checkpoint's '{key}'", weight)
        else:
            return matrices.without_matrix(state, inner)
        state_dicts.checked_tensors(state, prefix, {"bias": self.bias}, weight if assigns else None)
        state = matrices.without_matrix(state, inner)
        if packed is None:
            return state | {key: in_pose(weight.clone(), self._pose)}
        storage = packed._storage
        like = weight if assigns else storage.values
        if is_packed:
            storage.load(stored, assigns=assigns)
        elif not like.is_meta:
            storage.refill(source_of(weight, storage.form.options, like), in_place=not assigns)
        self.weight = packed.current()
        return state | {key: self.weight}

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return state | ({"_unpacked": self._unpacked.options} if "_unpacked" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_unpacked" in state:
            state = state | {"_unpacked": Handover(state["_unpacked"], [])}
        super().__setstate__(pickles.upgrade_sparse_linear(state))  # type: ignore[no-untyped-call]
