"""A linear layer with pruned weights."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .._csr_arrays import check_weight, checked_csr, is_sparse
from .._origin import Origin, origin_of, tied
from .._prepared import Options, PreparedMatrix
from .._prepared.source import Source
from .._prepared.storage import Storage, multiply
from .._prepared.weight import PackedWeight
from .._stored import matrices, pickles, state_dicts
from .._stored.state_dicts import Saved, State
from .._tensors import setting_up
from ._layer import checked_activation, checked_bias, frozen, parameters_of


def source_of(weight: Tensor, options: Options, like: Tensor | None = None) -> Source:
    """A weight in any layout, to be packed for its own device and dtype or for those of `like`."""
    check_weight("SparseLinear", "weight", weight)
    like = weight if like is None else like
    if isinstance(weight, PackedWeight) and weight._is_whole:
        return weight._storage.source(like, options)
    if not is_sparse(weight):
        return Source.of_dense(weight, like, options)
    arrays = checked_csr("SparseLinear", "weight", weight)
    return Source(arrays, (weight.shape[0], weight.shape[1]), like, options)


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
            packed = PackedWeight.parameter(Storage.of(source))
        self.out_features, self.in_features = packed.shape
        self.weight = packed
        self.register_parameter(
            "bias", frozen(checked_bias("SparseLinear", bias, packed, self.out_features))
        )
        self._origin = origin_of(weight, bias)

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
        weight, bias, activation = self.weight, self.bias, self.activation
        if self._origin is not None:
            input = tied(input, self._origin)
        is_direct = not torch.compiler.is_compiling() and type(weight) is PackedWeight
        if is_direct and weight._is_whole and not weight.requires_grad:  # type: ignore[attr-defined]
            matrix = weight._storage.operands()  # type: ignore[attr-defined]
            return multiply(matrix, input, bias, activation=activation, linear=True)
        # A packed weight turns this into its own product, where the compiler can follow.
        result: Tensor = torch.ops.spmm._tile_linear.default(
            input, weight, bias, activation or "none", "dense"
        )
        return result

    def refresh(self) -> None:
        """Chooses the layout again, which may pay after writes that left more zeros."""
        if (packed := self._packed()) is not None:
            matrices.refresh(packed._storage)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, activation={self.activation}"
        )

    def _packed(self) -> PackedWeight | None:
        """None where something has swapped a plain tensor in, as `torch.nn.utils.prune` does."""
        weight = self._parameters.get("weight")
        return weight if isinstance(weight, PackedWeight) else None

    def __setattr__(self, name: str, value: Any) -> None:  # noqa: ANN401
        """Another sparse layer's weight is shared. Any other is packed, as in the constructor."""
        packed = self._packed() if name == "weight" else None
        if packed is not None and isinstance(value, Tensor):
            if value.shape != packed.shape:
                raise RuntimeError(
                    f"SparseLinear: expected a weight of shape {tuple(packed.shape)}, "
                    f"but got {tuple(value.shape)}"
                )
            if not (isinstance(value, PackedWeight) and isinstance(value, torch.nn.Parameter)):
                options = packed._storage.form.options._replace(may_pad=True, is_weight=True)
                storage = Storage.of(source_of(value, options))
                storage.keep_for_graphs(packed._storage)
                value = PackedWeight.parameter(storage)
        is_parameter = name == "bias" and name in self._parameters
        super().__setattr__(name, frozen(value) if is_parameter else value)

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
        """`weight` is the values alone, whose shape a dense layer refuses unless they are dense."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if (packed := self._packed()) is not None:
            destination[prefix + "weight"] = packed._storage.values
        destination |= {f"{prefix}matrix.{key}": each for key, each in vars(self.matrix).items()}
        destination[prefix + "options"] = self.options

    def _load_own(self, state: State, prefix: str, assigns: bool, missing: list[str]) -> State:
        packed, key, inner = self._packed(), prefix + "weight", prefix + "matrix."
        shape, is_packed = (self.out_features, self.in_features), matrices.is_stored(state, inner)
        if is_packed:  # format 1 had the values beside the indices
            is_twice = key in state and inner + "values" in state
            state_dicts.require(not is_twice, key, "its only weight", f"'{inner}values' too")
            whole = state | {inner + "values": state[key]} if key in state else state
            stored = matrices.checked(whole, inner, shape, is_weight=True)
            weight: Tensor = PackedWeight(stored)
        elif key in state and packed is not None:
            weight = state[key]
            check_weight("torch_spmm", f"the checkpoint's '{key}'", weight)
            state_dicts.require(weight.shape == shape, key, f"of shape {shape}", weight.shape)
        else:
            return state
        state_dicts.checked_tensors(state, prefix, {"bias": self.bias}, weight if assigns else None)
        state = matrices.without_matrix(state, inner)
        if packed is None:
            return state | {key: weight.clone()}
        storage = packed._storage
        like = weight if assigns else storage.values
        if is_packed:
            storage.load(stored, assigns=assigns)
        elif not like.is_meta:
            storage.refill(source_of(weight, storage.form.options, like), in_place=not assigns)
        self.weight = packed.current()
        return state | {key: self.weight}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(pickles.upgrade_sparse_linear(state))  # type: ignore[no-untyped-call]
