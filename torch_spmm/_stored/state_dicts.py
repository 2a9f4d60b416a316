"""What every layer's state dict holds, and the checks that come before any of it is loaded.

Beside its own tensors, a layer has `format`; and since format 2 `options`, the JSON of those that
change its results. matrices.py has the tensors of a sparse matrix.
"""

import json
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .._tensors import DTYPES, describe, setting_up

FORMAT = 2  # of state dicts and pickles alike
State = dict[str, Any]


def numbers(value: int | tuple[int, ...], like: Tensor, dtype: torch.dtype = torch.int64) -> Tensor:
    """Numbers are stored as tensors, on the weights' device unless that is the meta device."""
    return torch.tensor(value, dtype=dtype, device="cpu" if like.is_meta else like.device)


def fetch(state: Mapping[str, object], key: str) -> Tensor:
    value = state.get(key)
    if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_meta:
        found = "nothing" if key not in state else type(value).__name__
        raise RuntimeError(
            f"torch_spmm: expected the checkpoint's '{key}' to be a dense tensor with data, "
            f"but got {found}"
        )
    return value


def require(condition: bool, key: str, expected: str, found: object) -> None:
    if not condition:
        raise RuntimeError(
            f"torch_spmm: expected the checkpoint's '{key}' to be {expected}, but got {found}"
        )


def require_format(key: str, number: object) -> None:
    require(number in (1, FORMAT), key, f"1 or {FORMAT}, which this release reads", number)


def checked_tensors(
    state: Mapping[str, object],
    prefix: str,
    own: Mapping[str, Tensor | None],
    like: Tensor | None = None,
) -> dict[str, Tensor]:
    """What is stored of a layer's `own` tensors. With `like`, each needs its dtype and device."""
    stored = {}
    for name, tensor in own.items():
        if tensor is None or (key := prefix + name) not in state:
            continue
        found = stored[name] = fetch(state, key)
        expected = f"floating-point numbers of shape {tuple(tensor.shape)}"
        is_right = found.shape == tensor.shape and found.dtype in DTYPES
        require(is_right, key, expected, describe(found))
        if like is not None:
            wanted, kind = (f"{each.dtype} on {each.device}" for each in (like, found))
            require(kind == wanted, key, wanted, kind)
    return stored


class Saved(torch.nn.Module):
    """A module that checks its part of a checkpoint before it takes any of it.

    `format` and `options` are attributes, as `torch.distributed.checkpoint` expects of every key.
    Setting one, as `functional_call` may, only checks it.
    """

    def _like(self) -> Tensor:
        return next(iter([*self.parameters(), *self.buffers()]))

    def _result_options(self) -> dict[str, object]:
        return {}

    @property
    def format(self) -> Tensor:
        return numbers(FORMAT, self._like())

    @format.setter
    def format(self, stored: Tensor) -> None:
        require_format("format", stored.tolist())

    @property
    def options(self) -> Tensor:
        text = json.dumps(self._result_options(), default=float)
        return numbers(tuple(text.encode()), self._like(), torch.uint8)

    @options.setter
    def options(self, stored: Tensor) -> None:
        self._check_options("options", stored)

    def _check_options(self, key: str, stored: Tensor) -> None:
        own = json.loads(bytes(self.options.tolist()))
        try:
            found = json.loads(bytes(stored.tolist()))
        except (TypeError, ValueError):
            found = describe(stored)
        remedy = "Make the layer with those, or delete that key to keep its own"
        require(found == own, key, f"the layer's, {own}", f"{found}. {remedy}")

    def _load_own(self, state: State, prefix: str, assigns: bool, missing: list[str]) -> State:
        """Checks its part, loads what `Module` cannot, and gives the state for that to go on."""
        raise NotImplementedError

    def _load_from_state_dict(
        self,
        state_dict: State,
        prefix: str,
        local_metadata: State,
        strict: bool,
        missing_keys: list[str],
        *rest: Any,  # noqa: ANN401
    ) -> None:
        """The user's hooks come first, as they may rename keys."""
        arguments = prefix, local_metadata, strict, missing_keys, *rest
        hooks = self._load_state_dict_pre_hooks
        for hook in hooks.values():
            hook(state_dict, *arguments)
        if (key := prefix + "format") in state_dict:
            require_format(key, fetch(state_dict, key).tolist())
        if (key := prefix + "options") in state_dict:
            self._check_options(key, fetch(state_dict, key))
        assigns = bool(local_metadata.get("assign_to_params_buffers"))
        self._load_state_dict_pre_hooks = OrderedDict()
        try:
            with setting_up():
                state = self._load_own(state_dict, prefix, assigns, missing_keys)
                header = prefix + "format", prefix + "options"
                left = {key: value for key, value in state.items() if key not in header}
                super()._load_from_state_dict(left, *arguments)
        finally:
            self._load_state_dict_pre_hooks = hooks
