"""What is known about a layer from its class, without importing any library."""

from functools import lru_cache

import torch
from torch.nn import Module, modules
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from ...nn._layer import has_hooks
from ...nn._paths import HasPaths

# In evaluation the layers of these modules treat each item of a batch on its own.
_ITEMWISE = tuple(
    each.__name__
    for each in (modules.activation, modules.conv, modules.dropout, modules.linear, modules.pooling)
)
_ALONG_TIME = (
    torch.nn.RNNBase,
    torch.nn.MultiheadAttention,
    torch.nn.Transformer,
    torch.nn.TransformerEncoder,
    torch.nn.TransformerDecoder,
    torch.nn.TransformerEncoderLayer,
    torch.nn.TransformerDecoderLayer,
)


def _lineage(kind: type) -> frozenset[tuple[str, str]]:
    return frozenset((base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__)


_known_lineage = lru_cache(256)(_lineage)  # every call of a model asks; the compiler takes no cache


def is_a(layer: Module, library: str, *names: str) -> bool:
    """Whether it is of any of that library's classes."""
    lineage = (_lineage if torch.compiler.is_compiling() else _known_lineage)(type(layer))
    return any((library, name) in lineage for name in names)


def stock_class(layer: Module) -> type | None:
    """PyTorch's class, for its layers and for wrappers that add a step mode or only defer."""
    kind = type(layer)
    if is_a(layer, "torch_spmm", "Convolution"):
        kind = kind.__bases__[-1]
    stock = getattr(torch.nn, kind.__name__, None)
    is_wrapper = kind.__module__.startswith("spikingjelly.activation_based.layer")
    is_same = kind is stock or (is_wrapper and kind.__bases__[0] is stock)
    return stock if is_same and "forward" not in vars(layer) else None


def is_stock(layer: Module) -> bool:
    return stock_class(layer) is not None


def is_timeless(layer: Module) -> bool:
    """Whether it is known to keep no state, and to read no dimension as time."""
    if isinstance(layer, HasPaths) or is_a(layer, "spikingjelly", "VotingLayer"):
        return True
    return is_stock(layer) and not layer._modules and not isinstance(layer, _ALONG_TIME)


def is_itemwise(layer: Module) -> bool:
    """Whether it is known to give the same for all steps as one batch as for each step alone."""
    stock = stock_class(layer)
    if stock is None or not is_timeless(layer):
        return False
    if isinstance(layer, torch.nn.Flatten):
        return layer.start_dim >= 1
    if isinstance(layer, modules.batchnorm._BatchNorm):
        return layer.running_mean is not None and not layer.training
    # A softmax may run over the batch, and a pool may also return indices.
    is_plain = not hasattr(layer, "dim") and not getattr(layer, "return_indices", False)
    return stock.__module__ in _ITEMWISE and is_plain


def operators_are_watched() -> bool:
    """Whether a dispatch mode, such as a counter of synaptic operations, expects PyTorch's own."""
    return not torch.compiler.is_compiling() and is_in_torch_dispatch_mode(False)


def is_watched(model: Module) -> bool:
    """Whether a hook or a dispatch mode would notice layers being called in another way."""
    everywhere = modules.module._global_forward_hooks, modules.module._global_forward_pre_hooks
    inner = (each for each in model.modules() if each is not model)
    return operators_are_watched() or any(everywhere) or any(has_hooks(each) for each in inner)
