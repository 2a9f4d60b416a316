"""The masks that `torch.nn.utils.prune` and `torch.ao.pruning` put on a layer's tensors."""

from torch import Tensor
from torch.nn import Module
from torch.nn.utils import parametrize, prune


def _is_mask(parametrization: Module) -> bool:
    """By name, as importing `torch.ao.pruning` is slow."""
    kind = type(parametrization)
    return kind.__name__ == "FakeSparsity" and kind.__module__.startswith("torch.ao.")


def _parametrizations(layer: Module) -> dict[str, Module]:
    if not parametrize.is_parametrized(layer):
        return {}
    return dict(layer.get_submodule("parametrizations").named_children())


def masked(layer: Module) -> dict[str, list[str]]:
    """For each masked tensor, the layer's keys that make it up. The unmasked values come first."""
    hooks = layer._forward_pre_hooks.values()
    names = (hook._tensor_name for hook in hooks if isinstance(hook, prune.BasePruningMethod))
    found = {name: [f"{name}_orig", f"{name}_mask"] for name in names}
    for name, steps in _parametrizations(layer).items():
        if all(map(_is_mask, steps.children())):
            keys = ["original", *(key for key, _ in steps.named_buffers())]
            found[name] = [f"parametrizations.{name}.{key}" for key in keys]
    return found


def has_other_parametrizations(layer: Module) -> bool:
    return not _parametrizations(layer).keys() <= masked(layer).keys() & {"weight", "bias"}


def stored(layer: Module, name: str) -> Tensor | None:
    """The parameter behind a tensor of the layer, which is the one that may be tied."""
    path, _, key = masked(layer).get(name, [name])[0].rpartition(".")
    return layer.get_submodule(path)._parameters.get(key)
