"""Saving, loading and moving for layers whose state is a few dense tensors."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from .. import _checkpoint
from .._prepared import setting_up

FORMAT = 1


class PlainLayer(torch.nn.Module):
    """Its ``state_dict`` is its persistent buffers and a format number."""

    def refresh(self) -> None:
        """Rebuilds what is derived from the weights. A write straight into them needs this."""

    def _arranged(self, name: str, tensor: Tensor) -> Tensor:
        """A copy of a buffer's contents, in the order that the kernels like."""
        return tensor.clone(memory_format=torch.contiguous_format)

    def _own(self) -> dict[str, Tensor]:
        derived = self._non_persistent_buffers_set
        return {k: v for k, v in self._buffers.items() if v is not None and k not in derived}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "PlainLayer":
        before = self._own()
        derived = {name: self._buffers.pop(name) for name in self._non_persistent_buffers_set}
        try:
            with setting_up():
                super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            self._buffers.update(derived)
        if any(self._buffers[name] is not tensor for name, tensor in before.items()):
            self.refresh()
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Tensor], prefix: str, keep_vars: bool
    ) -> None:
        own = self._own()
        like = next(iter(own.values()))
        destination[prefix + "format"] = torch.tensor(
            FORMAT, device="cpu" if like.is_meta else like.device
        )
        destination.update({prefix + name: tensor.contiguous() for name, tensor in own.items()})

    def _checked_state(
        self, state: Mapping[str, object], prefix: str, assigns: bool
    ) -> dict[str, Tensor]:
        return _checkpoint.checked_tensors(
            state, prefix, self._own(), FORMAT, alike=assigns, children=self._modules
        )

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, object],
        prefix: str,
        local_metadata: Mapping[str, object],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Checks everything first. The state of an nn.Linear, which has no format, loads too."""
        assigns = bool(local_metadata.get("assign_to_params_buffers"))
        stored = self._checked_state(state_dict, prefix, assigns)
        if not stored:
            missing_keys += [prefix + name for name in self._own()]
            return
        with setting_up():
            for name, tensor in stored.items():
                if assigns:
                    setattr(self, name, self._arranged(name, tensor.detach()))
                else:
                    self.get_buffer(name).copy_(tensor)
        self.refresh()
