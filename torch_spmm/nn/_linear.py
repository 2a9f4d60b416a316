"""A linear layer with pruned weights."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .._csr_arrays import check_weight, is_sparse
from .._origin import Origin, origin_of, tied
from .._prepared import Options, PreparedMatrix
from .._prepared.storage import Storage, multiply
from .._prepared.weight import PackedWeight, source_of
from .._stored import matrices, pickles, state_dicts
from .._stored.state_dicts import Saved, State
from .._tensors import setting_up
from ._layer import checked_activation, checked_bias, frozen, parameters_of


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
    # While an ordinary parameter stands in its place: the packed weight's options, and whatever
    # captured graphs read of it.
    _unpacked: tuple[Options, list[Tensor]] = Options(True, True, is_weight=True), []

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
        if not torch.compiler.is_compiling() and type(weight) is PackedWeight and weight._is_whole:
            if weight.requires_grad:
                input = tied(input, origin_of(weight))
            matrix = weight._storage.operands()
            return multiply(matrix, input, bias, activation=activation, linear=True)
        # A packed weight turns this into its own product, where the compiler can follow.
        result: Tensor = torch.ops.spmm._tile_linear.default(
            input, weight, bias, activation or "none", "dense"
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
        return weight if isinstance(weight, PackedWeight) else None

    def __setattr__(self, name: str, value: Any) -> None:  # noqa: ANN401
        is_parameter = name in ("weight", "bias") and name in self._parameters
        if is_parameter and name == "weight" and isinstance(value, Tensor):
            value = self._next_weight(value)
        super().__setattr__(name, frozen(value) if is_parameter else value)

    def _next_weight(self, value: Tensor) -> Tensor:
        """A parameter stays itself, as others may hold it too. Any other tensor is packed."""
        if value.shape != (shape := (self.out_features, self.in_features)):
            raise RuntimeError(
                f"SparseLinear: expected a weight of shape {shape}, but got {tuple(value.shape)}"
            )
        options, captured = self._unpacked
        if (packed := self._packed()) is not None:
            options = packed._storage.form.options._replace(may_pad=True, is_weight=True)
            captured = packed._storage.captured()
        if not isinstance(value, torch.nn.Parameter) or is_sparse(value):
            value = PackedWeight.parameter(Storage.of(source_of(value, options)))
        if isinstance(value, PackedWeight):
            value._storage.keep(captured if value is not packed else [])
            vars(self).pop("_unpacked", None)
        else:
            self._unpacked = options, captured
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
        """`weight` is the values alone, whose shape a dense layer refuses unless they are dense."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if (packed := self._packed()) is not None:
            destination[prefix + "weight"] = packed._storage.values
        destination |= {f"{prefix}matrix.{key}": each for key, each in vars(self.matrix).items()}
        destination[prefix + "options"] = self.options

    def _load_own(self, state: State, prefix: str, assigns: bool, missing: list[str]) -> State:
        packed, key, inner = self._packed(), prefix + "weight", prefix + "matrix."
        shape = self.out_features, self.in_features
        if (header := inner + "format") in state:
            state_dicts.require_format(header, state_dicts.fetch(state, header).tolist())
        is_dense = getattr(state.get(key), "shape", None) == shape and inner + "values" not in state
        is_packed = matrices.is_stored(state, inner) and not is_dense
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
            return matrices.without_matrix(state, inner)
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

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return state | ({"_unpacked": (self._unpacked[0], [])} if "_unpacked" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(pickles.upgrade_sparse_linear(state))  # type: ignore[no-untyped-call]
