"""What the converted layers share: when they leave a call to PyG, and how they are stored."""

from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, SupportsIndex

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks
from torch_geometric.nn import aggr

from ..._stored import converted as stored

REDUCTIONS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MaxAggregation: "amax",
    aggr.MinAggregation: "amin",
}
_NAMED = {"add": "sum", "sum": "sum", "mean": "mean", "max": "amax", "min": "amin"}
_STEPS = ("message", "aggregate", "message_and_aggregate", "update", "edge_update", "edge_updater")


def _has_step_hooks(layer: Any) -> bool:  # noqa: ANN401
    return bool(
        layer._propagate_forward_pre_hooks
        or layer._propagate_forward_hooks
        or layer._message_forward_pre_hooks
        or layer._message_forward_hooks
        or layer._aggregate_forward_pre_hooks
        or layer._aggregate_forward_hooks
        or layer._message_and_aggregate_forward_pre_hooks
        or layer._message_and_aggregate_forward_hooks
        or layer._edge_update_forward_pre_hooks
        or layer._edge_update_forward_hooks
    )


def _replaced_step(layer: Any) -> str | None:  # noqa: ANN401
    own = layer.__dict__
    for step in _STEPS:
        if step in own:
            return step
    # Once it has been explained, a layer holds its class's `propagate` as an attribute.
    if (
        "propagate" in own
        and getattr(own["propagate"], "__func__", None) is not type(layer).propagate
    ):
        return "propagate"
    return None


def _refuse_backward(gradients: object) -> NoReturn:
    raise RuntimeError(
        "torch_spmm.convert_gnn: in evaluation mode a converted layer is forward only. For "
        "gradients, call train() on it or on the model, which runs PyG's own code; or else run it "
        "under torch.no_grad(), or detach its result"
    )


def member(layer: Module, name: str) -> Any:  # noqa: ANN401
    """As `getattr`, which reaches a module's children and parameters only after an exception."""
    found: object = layer._modules.get(name)
    found = layer._parameters.get(name) if found is None else found
    return getattr(layer, name) if found is None else found


def forward_only(result: Tensor) -> Tensor:
    """Our operators raise in backward by themselves, but do not know this remedy."""
    if result.requires_grad and not torch.compiler.is_compiling():
        node = (result if result._base is None else result._base).grad_fn
        if node is not None:
            node.register_prehook(_refuse_backward)
    return result


class Converted(Module):
    """The first base of each subclass, whose second is `original`."""

    original: ClassVar[type[Module]]

    if TYPE_CHECKING:  # PyG's classes have no types for their attributes

        def __getattr__(self, name: str) -> Any: ...  # noqa: ANN401

    @staticmethod
    def option_obstacle(layer: Any, reduce: str) -> str | None:  # noqa: ANN401
        """As `obstacle`, for the options of this class."""
        return None

    @classmethod
    def obstacle(cls, layer: Any) -> str | None:  # noqa: ANN401
        """Why a layer, converted or not, is left to PyG with its present settings."""
        module = layer._modules.get("aggr_module")
        if (reduce := REDUCTIONS.get(type(module))) is None:
            return f"its aggregation, {layer.aggr}, is not a sum, mean, maximum or minimum"
        if layer.fuse and _NAMED.get(layer.aggr) != reduce:
            return "its aggr and its aggr_module differ"
        if _has_step_hooks(layer) or module._forward_hooks or module._forward_pre_hooks:
            return "it has hooks on its message passing"
        if layer._explain:
            return "it is being explained"
        if layer._decomposed_layers != 1:
            return "it has decomposed_layers"
        if (step := _replaced_step(layer)) is not None:
            return f"its {step} was replaced"
        return cls.option_obstacle(layer, reduce)

    def _reduction(self) -> str | None:
        """The name that our operators give its aggregation, or None if this call is PyG's."""
        if (
            (self.training and torch.is_grad_enabled())
            or torch._C._is_any_autocast_enabled()
            or torch._C._are_functorch_transforms_active()
            or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
            or _global_forward_hooks
            or _global_forward_pre_hooks
            or self.obstacle(self) is not None
        ):
            return None
        return REDUCTIONS[type(self._modules["aggr_module"])]

    def __prepare_scriptable__(self) -> NoReturn:
        raise RuntimeError(
            "torch_spmm.convert_gnn: torch.jit.script cannot take a converted layer. Script the "
            "original model, or use torch.compile or torch.export"
        )

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return stored.converted_layer, (self.original,), self.__getstate__()  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """PyG generates methods for the class of a restored layer. They belong on its own class."""
        ours, original = type(self), self.original
        self.__class__ = original  # type: ignore[assignment]
        original.__setstate__(self, state)
        self.__class__ = ours
