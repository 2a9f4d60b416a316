"""Small pruned models of the kinds that `sparsify` meets, and a way to convert them at any size."""

from contextlib import contextmanager
from unittest import mock

import pytest
import torch
import transformers as hf
from layout_support import holding
from transformers.pytorch_utils import Conv1D

import torch_spmm
from torch_spmm._convert.pruned import gain
from torch_spmm.nn import SparseLinear

_BLOCKS = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
_TEXT = _BLOCKS | {"intermediate_size": 128, "vocab_size": 96}
_T5 = {"d_model": 64, "d_kv": 32, "d_ff": 128, "num_layers": 1, "num_heads": 2}
_GPT2 = {"n_embd": 64, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 1}
_IMAGE = {"image_size": 16, "patch_size": 4}
_SWIN = {"embed_dim": 32, "depths": [1, 1], "num_heads": [2, 2], "window_size": 2}
_RESNET = {"embedding_size": 32, "hidden_sizes": [128, 256], "depths": [1, 1]}
MODELS = {
    "llama": ("LlamaForCausalLM", _TEXT),
    "bert": ("BertForMaskedLM", _TEXT),
    "t5": ("T5ForConditionalGeneration", _T5 | {"vocab_size": 96, "decoder_start_token_id": 0}),
    "gpt2": ("GPT2LMHeadModel", _GPT2 | {"vocab_size": 96}),
    "vit": ("ViTForImageClassification", _BLOCKS | _IMAGE | {"intermediate_size": 128}),
    "swin": ("SwinForImageClassification", _IMAGE | _SWIN),
    "resnet": ("ResNetForImageClassification", _RESNET),
}
every_model = pytest.mark.parametrize("name", MODELS)


def thinned(model):
    """Keeps one weight in eight of each row, and so at most two in four. Biases become random."""
    embeddings = {id(x.weight) for x in model.modules() if isinstance(x, torch.nn.Embedding)}
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d | Conv1D):
            weight = layer.weight.data.t() if isinstance(layer, Conv1D) else layer.weight.data
            if id(layer.weight) not in embeddings and weight.shape[1] % 8 == 0:
                kept = torch.rand(len(weight), weight.shape[1] // 8, 8).argsort(2) == 0
                weight *= 3 * kept.view(*weight.shape[:2], *[1] * (weight.dim() - 2)).to(weight)
                weight += 0  # no zero stays negative
            if layer.bias is not None:
                layer.bias.data.normal_(std=0.1)
    return model


def pruned(name, device="cpu", kind=None, **settings):
    default, sizes = MODELS[name]
    kind = getattr(hf, kind or default)
    return thinned(kind(kind.config_class(**sizes | settings))).to(device).eval()


@contextmanager
def at_any_speed():
    """Layers this small would not pay."""
    with holding("csr"), mock.patch.object(gain, "LEAST_SPEED", 0):
        yield


def converted(model, **options):
    with at_any_speed():
        return torch_spmm.sparsify(model, **{"report": None} | options)


def sparse_names(model):
    return [name for name, each in model.named_modules() if isinstance(each, SparseLinear)]


def output(model):
    """On a fixed input, in float32 on the CPU."""
    random, device = torch.Generator().manual_seed(1), next(model.parameters()).device
    device = "cpu" if device.type == "meta" else device
    if model.main_input_name == "pixel_values":
        inputs = {"pixel_values": torch.randn(2, 3, 16, 16, generator=random).to(model.dtype)}
    else:
        inputs = {"input_ids": torch.randint(2, 96, (2, 5), generator=random)}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"]
    return model(**{key: each.to(device) for key, each in inputs.items()})[0].float().cpu()


def assert_same(result, expected, tolerance=1e-4):
    torch.testing.assert_close(
        result, expected, rtol=0, atol=tolerance * float(expected.abs().max())
    )
