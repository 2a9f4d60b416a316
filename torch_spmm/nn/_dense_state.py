"""Saving, loading and moving for layers whose state is a few dense tensors."""

from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor

from .._stored import state_dicts
from .._stored.state_dicts import Saved, State
from .._tensors import setting_up


class DenseStateLayer(Saved):
    """Its ``state_dict`` is its weights, its options and a format number."""

    _weights: ClassVar[tuple[str, ...]]  # of which some may be None

    def refresh(self) -> None:
        """Puts weights that were assigned into the order that the kernels like."""
        with setting_up():
            for name, tensor in self._own().items():
                if (arranged := self._arranged(name, tensor)).stride() != tensor.stride():
                    tensor.data = arranged

    def _arranged(self, name: str, tensor: Tensor) -> Tensor:
        """A copy of a weight's contents, in the order that the kernels like."""
        return tensor.clone(memory_format=torch.contiguous_format)

    def _own(self) -> dict[str, Tensor]:
        return {name: each for name in self._weights if (each := getattr(self, name)) is not None}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "DenseStateLayer":
        with setting_up():
            return super()._apply(fn, recurse)  # type: ignore[no-untyped-call, no-any-return]

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        destination |= {prefix + "format": self.format, prefix + "options": self.options}
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _checked_state(self, state: State, prefix: str, assigns: bool) -> dict[str, Tensor]:
        return state_dicts.checked_tensors(state, prefix, self._own())

    def _load_own(self, state: State, prefix: str, assigns: bool, missing: list[str]) -> State:
        """The state of an nn.Linear, which has no format, loads too."""
        stored = self._checked_state(state, prefix, assigns)
        if not assigns:
            return state
        return state | {prefix + k: self._arranged(k, v.detach()) for k, v in stored.items()}
