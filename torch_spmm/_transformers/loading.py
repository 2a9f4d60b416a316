"""`from_pretrained` for files with sparse layers, as a quantizer.

Before Transformers loads anything, those layers lose their parameters, so it passes them by. When
it is done they are read and replaced, one at a time. The result is a model as `sparsify` gives it,
with no trace of the quantizer: it can be cast, moved and compiled.
"""

import re
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from transformers.core_model_loading import WeightConverter, WeightTransform, build_glob_alternation
from transformers.integrations.accelerate import get_device
from transformers.modeling_utils import PreTrainedModel
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from .._convert.pruned import kinds
from .._convert.walker import Survey
from .._prepared import Options
from .._prepared.weight import PackedWeight, as_matrix
from .._stored import matrices, state_dicts
from .._tensors import DTYPES, setting_up
from ..nn import SparseLinear
from ..nn._layer import checked_activation
from . import METHOD, checkpoint, placement

_SIZE = "_sparse_size"  # a buffer of one element, which a device map counts as the whole layer


class Config(QuantizationConfigMixin):
    """`original_format` is the argument `save_original_format` that the files were written with."""

    def __init__(
        self,
        original_format: bool = True,
        batch: int | None = None,
        allow_dense: bool = True,
        quant_method: str = METHOD,
        **unknown: object,
    ) -> None:
        if unknown or not (batch is None or (isinstance(batch, int) and batch > 0)):
            raise ValueError(
                f"torch_spmm: cannot read {unknown or {'batch': batch}} in the model's "
                f"quantization_config. It is damaged, or from a later release"
            )
        self.quant_method = quant_method  # type: ignore[assignment]
        self.original_format, self.batch, self.allow_dense = original_format, batch, allow_dense


def _hollow(layer: Module) -> Tensor:
    """Gives its `_SIZE`. The model's own code may still look at its tensors, or initialise them."""
    for name, parameter in list(layer._parameters.items()):
        if parameter is not None and name in ("weight", "bias"):
            del layer._parameters[name]
            setattr(layer, name, parameter.detach())
    layer.register_buffer(_SIZE, torch.empty(1, device="meta"), persistent=False)
    return layer.get_buffer(_SIZE)


class Quantizer(HfQuantizer):
    quantization_config: Config

    def __init__(self, quantization_config: Config, **options: Any) -> None:  # noqa: ANN401
        # As it loads no sparse layer, Transformers is to treat all else as in a dense model. It
        # does not always cast the tensors of one that is `pre_quantized`.
        super().__init__(quantization_config, **options | {"pre_quantized": False})
        self._device_map: dict[str, Any] | None = None

    def validate_environment(self, *args: object, **options: Any) -> None:  # noqa: ANN401
        """It is called again once a device map such as "auto" has been worked out."""
        if isinstance(options.get("device_map"), dict):
            self._device_map = options["device_map"]

    def preprocess_model(self, model: PreTrainedModel, dtype: Any = None, **options: Any) -> None:  # noqa: ANN401
        self._model, self._dtype, self._files = model, dtype, options.get("checkpoint_files")
        if not self._files:
            raise ValueError(
                "torch_spmm: expected from_pretrained to get the files of a sparse model, but got "
                "a state_dict. Convert a model, and call its load_state_dict"
            )
        if getattr(model.config, "distributed_config", None) is not None:
            raise ValueError(
                "torch_spmm: cannot load a sparse model in parallel. Pass a device_map, or save "
                "it again after torch_spmm.densify"
            )

    def update_weight_conversions(
        self, weight_conversions: list[WeightTransform], *args: object
    ) -> list[WeightTransform]:
        """This is the first call that knows how keys are renamed, and comes before a device map."""
        model, steps = self._model, weight_conversions
        if not self.quantization_config.original_format:
            steps = [each for each in steps if not isinstance(each, WeightConverter)]
        self._layers, present = checkpoint.sparse_layers(model, self._files or [], steps)
        self._ties = self._untie(present)
        distinct = {model.get_submodule(name): name for name in self._layers}
        self._placeholders = {_hollow(layer): name for layer, name in distinct.items()}
        tied = model.all_tied_weights_keys  # these take the shape of their source
        self._shapes = {key: x.shape for key, x in model.state_dict().items() if key not in tied}
        self._ignored = model._keys_to_ignore_on_load_unexpected
        ours = (entry.renamed for layer in self._layers.values() for entry in layer.values())
        patterns = {*(self._ignored or ()), *(f"^{re.escape(key)}$" for key in ours)}
        model._keys_to_ignore_on_load_unexpected = patterns
        return steps

    def _untie(self, present: Collection[str]) -> dict[str, str]:
        """Takes the sparse layers out of the model's ties, and gives those among them."""
        declared, ties = self._model.all_tied_weights_keys, {}
        for pair in list(declared.items()):
            target, source = (key.rpartition(".")[0] for key in pair)
            if target in self._layers or source in self._layers:
                for key in pair:
                    state_dicts.require(key in present, key, "there, beside its sparse tie", None)
                del declared[pair[0]]
                if pair[0].endswith(".weight") and {target, source} <= self._layers.keys():
                    ties[target] = source
        return ties

    def param_element_size(self, model: PreTrainedModel, param_name: str, param: Tensor) -> float:
        """`model` may be any part of the whole, so the name does not tell the layer."""
        name = self._placeholders.get(param)
        if name is None:
            return param.element_size()
        return checkpoint.bytes_of(self._layers[name], self._dtype)

    def postprocess_model(self, model: PreTrainedModel, **options: object) -> PreTrainedModel:
        self._check_shapes()
        survey, weights = Survey(model), dict[str, PackedWeight]()
        for name in sorted(self._layers, key=self._ties.__contains__):  # sources come first
            dense = model.get_submodule(name)
            if not isinstance(dense, SparseLinear):  # it may be in several places
                with setting_up():
                    layer = self._read(name, dense, weights.get(self._ties.get(name, "")))
                weights[name] = layer.weight  # type: ignore[assignment]
                survey.replace(dense, layer)
        model._keys_to_ignore_on_load_unexpected = self._ignored
        del model.hf_quantizer
        for config in (model.config, model.config.get_text_config(decoder=True)):
            vars(config).pop("quantization_config", None)
        return model

    def _check_shapes(self) -> None:
        """With any quantizer, earlier versions of Transformers take a tensor of any shape."""
        for key, tensor in self._model.state_dict().items():
            shape = self._shapes.get(key, tensor.shape)
            expected = f"of shape {tuple(shape)}, as in this configuration"
            state_dicts.require(tensor.shape == shape, key, expected, tuple(tensor.shape))

    def _dtype_of(self, key: str, blank: Tensor) -> torch.dtype:
        """Some layers stay in float32, as T5's `wo` does among float16."""
        if exceptions := self._model._get_dtype_plan(self._dtype):
            pattern, by_group, _ = build_glob_alternation(list(exceptions))
            if (found := pattern.search(key)) and found.lastgroup:
                dtype: torch.dtype = exceptions[by_group[found.lastgroup]]
                return dtype
        return blank.dtype

    def _read(self, name: str, dense: Any, tied: PackedWeight | None) -> SparseLinear:  # noqa: ANN401
        stand_in, prefix, config = kinds.stand_in_for(dense), name + ".", self.quantization_config
        assert stand_in is not None
        place = get_device(self._device_map, prefix + "weight")
        device = placement.holder(place)
        state = {prefix + key: entry.read(device) for key, entry in self._layers[name].items()}
        rows, columns = as_matrix(dense.weight, stand_in._pose).shape
        stored = matrices.checked_weight(state, prefix, (rows, columns))
        values = stored.values.to(self._dtype_of(prefix + "weight", dense.weight))
        if values.dtype not in DTYPES:
            raise ValueError(f"torch_spmm: cannot hold the sparse '{name}' in {values.dtype}")
        options = Options(True, config.allow_dense, config.batch, is_weight=True)
        storage = matrices.adopted(stored.with_values(values), options)
        weight = PackedWeight.parameter(storage, pose=stand_in._pose)
        if tied is not None and tied.device == weight.device and tied.equal(weight):
            weight = tied
        key, has_bias = prefix + "bias", dense.bias is not None
        wanted, found = ("there" if each else "absent" for each in (has_bias, key in state))
        state_dicts.require(wanted == found, key, f"{wanted}, as in this configuration", found)
        bias = state_dicts.checked_tensors(state, prefix, {"bias": dense.bias}).get("bias")
        delattr(dense, _SIZE)
        placement.release(dense)
        layer = kinds.sparse_twin(dense, weight, bias)
        activation = checkpoint.activation_of(state_dicts.fetch(state, prefix + "options"))
        layer.activation = checked_activation(f"torch_spmm: the checkpoint's '{name}'", activation)  # type: ignore[arg-type]
        placement.connect(layer, place, self._model)
        return layer

    def is_serializable(self) -> bool:
        return True

    @property
    def is_trainable(self) -> bool:
        return False


def register() -> None:
    register_quantization_config(METHOD)(Config)
    register_quantizer(METHOD)(Quantizer)
