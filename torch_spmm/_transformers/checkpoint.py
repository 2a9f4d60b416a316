"""Finds the sparse layers in a model's files, and reads them one at a time."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor
from transformers.core_model_loading import WeightRenaming, WeightTransform, rename_source_key
from transformers.modeling_utils import PreTrainedModel, load_state_dict

from .._convert.pruned import kinds
from .._stored import matrices

_KEYS = ("weight", "bias", "options", *(f"matrix.{key}" for key in matrices.KEYS))


class Entry(NamedTuple):
    """A tensor in a file."""

    file: str
    key: str
    renamed: str  # as Transformers names it, when the model has no place for it
    blank: Tensor  # on the meta device

    def read(self, device: torch.device) -> Tensor:
        with safe_open(self.file, framework="pt") as opened:
            tensor: Tensor = opened.get_tensor(self.key).to(device, copy=True)
        return tensor


Layer = dict[str, Entry]  # by the keys of its state dict


def sparse_layers(
    model: PreTrainedModel, files: Sequence[str], steps: Sequence[WeightTransform]
) -> tuple[dict[str, Layer], Collection[str]]:
    """By the name of the model's dense layer; and the model's names of all that the files hold.

    Keys are renamed as Transformers does it, which also adds or drops the base model's prefix.
    """
    named = model.named_modules(remove_duplicate=False)
    dense = (
        name for name, each in named if kinds.stand_in_for(each) and not kinds.difference(each)
    )
    places = {f"{name}.{key}": (name, key) for name in dense for key in _KEYS}
    known = dict.fromkeys((*model.state_dict(), *places), True)
    renamings = [each for each in steps if isinstance(each, WeightRenaming)]
    layers, present = defaultdict[str, Layer](dict), set()
    for file in filter(lambda each: each.endswith(".safetensors"), map(str, files)):
        for key, blank in load_state_dict(file, map_location="meta").items():
            renamed = rename_source_key(key, renamings, [])[0]
            target = rename_source_key(renamed, [], [], model.base_model_prefix, known)[0]
            target = key if target not in known and key in known else target
            present.add(target)
            if target in places:
                name, own_key = places[target]
                layers[name][own_key] = Entry(file, key, renamed, blank)
    is_sparse = {name: any("matrix." in key for key in each) for name, each in layers.items()}
    return {name: each for name, each in layers.items() if is_sparse[name]}, present


def bytes_of(layer: Layer, dtype: torch.dtype) -> int:
    """About what it will take in that dtype."""
    blanks = (entry.blank for entry in layer.values())
    return sum(x.numel() * (dtype if x.is_floating_point() else x.dtype).itemsize for x in blanks)


def activation_of(options: Tensor) -> object:
    try:
        return json.loads(bytes(options.tolist()))["activation"]
    except (KeyError, TypeError, ValueError):
        return "unreadable options"
