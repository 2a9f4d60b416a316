"""`save_pretrained` for a model with sparse layers.

The files hold each such layer's state dict, and the configuration names our quantizer. That is
settled while saving, from the layers that the model then has: a part of it may have been converted
on its own, and other models may share its configuration.
"""

import inspect
from collections import Counter
from functools import wraps
from typing import Any

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter
from transformers.modeling_utils import PreTrainedModel

from .._convert.pruned import masks
from .._prepared import Options
from .._stored.state_dicts import State
from ..nn import SparseLinear
from ..nn._layer import current
from . import METHOD


def _sparse_layers(model: PreTrainedModel) -> dict[str, SparseLinear]:
    named = model.named_modules(remove_duplicate=False)
    return {name: each for name, each in named if isinstance(each, SparseLinear) and name}


@torch.no_grad()
def _apply_masks(model: PreTrainedModel, state: State) -> None:
    """To the layers that were left. Transformers would start a masked weight at random."""
    for path, layer in model.named_modules(remove_duplicate=False):
        prefix = path and path + "."
        for name, keys in masks.masked(layer).items():
            if prefix + keys[0] in state:
                for key in keys:
                    state.pop(prefix + key, None)
                value = current(layer, name)
                assert value is not None
                state[prefix + name] = value.cpu()


def _separate(state: State, keys: list[str]) -> None:
    """Tied sparse layers are stored twice, as Transformers knows of no ties between indices."""
    seen = set()
    for key in keys:
        place = state[key].device, state[key].data_ptr()
        if place in seen:
            state[key] = state[key].clone()
        seen.add(place)


def _would_rearrange(model: PreTrainedModel, keys: list[str]) -> bool:
    """Whether the model's first published format joins, splits or permutes one of these."""
    steps = getattr(model, "_weight_conversions", None)
    steps = get_model_conversion_mapping(model, add_legacy=False) if steps is None else steps
    backward = [each.reverse_transform() for each in steps if isinstance(each, WeightConverter)]
    return any(each.rename_source_key(key)[1] is not None for each in backward for key in keys)


def _prepare(
    model: PreTrainedModel, layers: dict[str, SparseLinear], arguments: dict[str, Any]
) -> dict[str, object]:
    """Changes the arguments of `save_pretrained`, and gives the quantizer's configuration."""
    state = dict(model.state_dict() if arguments["state_dict"] is None else arguments["state_dict"])
    _apply_masks(model, state)
    hints = Counter[Options]()
    for name, layer in layers.items():
        if (packed := layer._packed()) is not None:
            hints[packed._storage.form.options] += 1
        elif layer.activation is None:  # it was given a dense parameter, and comes back dense
            state.pop(f"{name}.options", None)
        else:
            raise ValueError(
                f"torch_spmm: cannot save the activation of '{name}' beside a dense weight. "
                f"Call its refresh() first"
            )
    keys = [key for key in state if key.rpartition(".")[0].removesuffix(".matrix") in layers]
    _separate(state, keys)
    is_original = arguments["save_original_format"] and not _would_rearrange(model, keys)
    arguments |= {"state_dict": state, "save_original_format": is_original}
    config = {"quant_method": METHOD, "original_format": is_original}
    for options, _ in hints.most_common(1):
        config |= {"batch": options.width, "allow_dense": options.allow_dense}
    return config


def register() -> None:
    plain = PreTrainedModel.save_pretrained

    @wraps(plain)
    def save_pretrained(self: PreTrainedModel, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        layers = _sparse_layers(self)
        if not layers or getattr(self, "_hf_peft_config_loaded", False):  # it saves only adapters
            return plain(self, *args, **kwargs)
        if getattr(self.config, "quantization_config", None) is not None:
            raise ValueError(
                "torch_spmm: cannot save a model that has both sparse and quantised layers. "
                "Call torch_spmm.densify on it first"
            )
        call = inspect.signature(plain).bind(self, *args, **kwargs)
        call.apply_defaults()
        self.config.quantization_config = _prepare(self, layers, call.arguments)
        try:
            return plain(*call.args, **call.kwargs)
        finally:
            del self.config.quantization_config

    PreTrainedModel.save_pretrained = save_pretrained  # type: ignore[method-assign]
