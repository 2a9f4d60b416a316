"""A deep copy of a model that may have been run, pruned or watched."""

import copy
from typing import Any, TypeVar

from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_leaves

from ..._tensors import setting_up

_Model = TypeVar("_Model", bound=Module)


def copied(model: _Model, stand_ins: dict[int, Any] | None = None) -> _Model:
    """`stand_ins` gives, by their ids, what to use in place of some of the model's objects."""
    memo, modules = dict(stand_ins or {}), set(model.modules())
    for module in modules:
        # PyTorch refuses to copy a tensor with a history, such as a membrane after training.
        for value in tree_leaves(vars(module)):
            if isinstance(value, Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
        # A hook goes on reporting to the recorder that it belongs to, and not to a copy of it.
        for hook in (*module._forward_pre_hooks.values(), *module._forward_hooks.values()):
            owner = getattr(hook, "__self__", None)
            if not (isinstance(owner, Module) and owner in modules):
                memo[id(hook)] = hook
    with setting_up():
        return copy.deepcopy(model, memo)
