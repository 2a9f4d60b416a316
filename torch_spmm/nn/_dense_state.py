"""Saving, loading and moving for layers whose state is a few dense tensors."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._stored import state_dicts
from .._tensors import setting_up, sparing


class DenseStateLayer(torch.nn.Module):
    """Its ``state_dict`` is its weights and a format number."""

    _weights: ClassVar[tuple[str, ...]]  # buffers, of which some may be None
    _derived: ClassVar[tuple[str, ...]] = ()  # buffers that `refresh` makes

    def refresh(self) -> None:
        """Rebuilds what is derived from the weights. A write straight into them needs this."""

    def _arranged(self, name: str, tensor: Tensor) -> Tensor:
        """A copy of a buffer's contents, in the order that the kernels like."""
        return tensor.clone(memory_format=torch.contiguous_format)

    def _own(self) -> dict[str, Tensor]:
        return {name: each for name in self._weights if (each := getattr(self, name)) is not None}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "DenseStateLayer":
        before, derived = self._own(), [getattr(self, name) for name in self._derived]
        with setting_up():
            super()._apply(sparing(derived, fn), recurse)  # type: ignore[no-untyped-call]
        if any(self._buffers.get(name) is not tensor for name, tensor in before.items()):
            self.refresh()
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Tensor], prefix: str, keep_vars: bool
    ) -> None:
        own = self._own()
        like = next(iter(own.values()))
        destination[prefix + "format"] = state_dicts.numbers(state_dicts.FORMAT, like)
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + name: destination[prefix + name].contiguous() for name in own})

    def _checked_state(
        self, state: Mapping[str, object], prefix: str, assigns: bool
    ) -> dict[str, Tensor]:
        others = [*self._modules, *self._parameters, *self._buffers, "_extra_state"]
        others = [name for name in others if name not in self._weights]
        return state_dicts.checked_tensors(state, prefix, self._own(), alike=assigns, others=others)

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, object],
        prefix: str,
        local_metadata: Mapping[str, object],
        *rest: Any,  # noqa: ANN401
    ) -> None:
        """Checks everything first. The state of an nn.Linear, which has no format, loads too."""
        assigns = bool(local_metadata.get("assign_to_params_buffers"))
        stored = self._checked_state(state_dict, prefix, assigns)
        state = {key: value for key, value in state_dict.items() if key != prefix + "format"}
        with setting_up():
            if assigns:
                state |= {prefix + k: self._arranged(k, v.detach()) for k, v in stored.items()}
            super()._load_from_state_dict(state, prefix, local_metadata, *rest)
        if stored:
            self.refresh()
