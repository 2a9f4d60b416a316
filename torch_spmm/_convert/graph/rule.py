"""The walker's rule for PyG's layers, and where their conversions of a graph are shared."""

import inspect
from functools import partial

import torch_geometric
from torch.nn import Module
from torch.torch_version import TorchVersion
from torch_geometric.nn import Linear, MessagePassing

from ..walker import Decision, Survey
from . import attention, sharing, sums
from .layer import Converted

_OLDEST = "2.8"
SUBCLASSES: dict[type, type[Converted]] = {
    ours.original: ours
    for ours in (
        *(sums.GCNConv, sums.SAGEConv, sums.GINConv, sums.GraphConv),
        *(attention.GATConv, attention.GATv2Conv, attention.TransformerConv),
    )
}


def parts(layer: Module) -> list[Module]:
    """The linear layers that a convolution makes for itself, which are reported with it."""
    children = layer.children() if isinstance(layer, MessagePassing) else ()
    return [each for each in children if isinstance(each, Linear)]


def _is_known(ours: type[Converted]) -> bool:
    """Whether the installed PyG's class is one whose behaviour the subclass repeats."""
    theirs, own = (
        list(inspect.signature(each.forward).parameters) for each in (ours.original, ours)
    )
    return TorchVersion(torch_geometric.__version__) >= _OLDEST and theirs == own


def _become(layer: Module, ours: type[Converted]) -> Module:
    layer.__class__ = ours
    return layer


def decide(layer: Module, survey: Survey) -> Decision | None:
    if not isinstance(layer, MessagePassing):
        return None
    kind = type(layer)
    ours = kind if issubclass(kind, Converted) else SUBCLASSES.get(kind)
    if ours is None:
        base = next((each for each in SUBCLASSES if issubclass(kind, each)), None)
        if base is not None:
            return Decision(f"what its subclass of {base.__name__} does is not known")
        return Decision(f"no rule converts its class, {kind.__name__}")
    if not _is_known(ours):
        return Decision(f"what it does in PyG {torch_geometric.__version__} is not known")
    if "forward" in vars(layer):
        return Decision("its forward was replaced")
    if (obstacle := ours.obstacle(layer)) is not None:
        return Decision(obstacle)
    reason = "faster and smaller, as it stores no message for each edge"
    return Decision(reason, partial(_become, layer, ours))


def share_within(model: Module) -> None:
    """Each module that holds several converted layers, as a user may call any of them."""
    for module in model.modules():
        is_container = type(module).forward is Module.forward
        if not is_container and sum(isinstance(each, Converted) for each in module.modules()) > 1:
            sharing.SCOPE.attach(module)
