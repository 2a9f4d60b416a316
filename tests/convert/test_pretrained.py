"""Converted models through Transformers: saving, loading and generating."""

import copy
import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import transformers as hf
from layout_support import every_holding, holding
from model_support import assert_same, converted, every_model, output, pruned, sparse_names, thinned
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.nn.utils import prune

import torch_spmm
from examples import pruned_lm, pruning
from torch_spmm._prepared.storage import Storage

pytestmark = pytest.mark.usefixtures("exact_inference")


def _load(kind, folder, **options):
    model, info = kind.from_pretrained(folder, output_loading_info=True, **options)
    assert not any(info.values())
    return model


def _saved(name, folder, device="cpu", **settings):
    """A converted model that has been saved, and its dense twin."""
    dense = pruned(name, device, **settings)
    model = converted(copy.deepcopy(dense))
    model.save_pretrained(folder)
    return model, dense


def _size(folder):
    return sum(each.stat().st_size for each in folder.glob("*.safetensors"))


@every_model
def test_saved_loaded_and_saved_again(name, device, tmp_path):
    model, dense = _saved(name, tmp_path / "first", device)
    dense.save_pretrained(tmp_path / "dense")
    assert _size(tmp_path / "first") < _size(tmp_path / "dense")
    assert model.config.to_dict() == dense.config.to_dict()
    with holding("csr"), mock.patch.object(Storage, "write", side_effect=AssertionError):
        loaded = _load(type(model), tmp_path / "first")
    loaded.to(device).save_pretrained(tmp_path / "second", max_shard_size="4KB")
    assert len(list(tmp_path.glob("second/*.safetensors"))) > 2
    loaded = _load(type(model), tmp_path / "second").to(device)
    assert sparse_names(loaded) == sparse_names(model)
    assert_same(output(loaded), output(dense))

    torch_spmm.densify(loaded).save_pretrained(tmp_path / "third")
    for file in ("config.json", "model.safetensors"):
        assert (tmp_path / "third" / file).read_bytes() == (tmp_path / "dense" / file).read_bytes()


@every_holding
@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_any_layout_loads_in_any_dtype(name, layouts, device, tmp_path):
    dense = pruned(name).half()
    model = converted(copy.deepcopy(dense))
    with holding(*layouts):
        for each in sparse_names(model):
            model.get_submodule(each).refresh()
    model.save_pretrained(tmp_path)
    expected = output(dense.float())
    assert_same(output(_load(type(model), tmp_path, dtype=torch.float32).to(device)), expected)
    loaded = _load(type(model), tmp_path).to(device)
    assert {each.dtype for each in loaded.parameters()} == {torch.half}
    assert_same(output(loaded), expected, 2e-2)
    assert_same(output(loaded.float()), expected)
    assert_same(output(loaded.half().to(torch.float64).cpu()), expected)


@pytest.mark.parametrize("name", ["t5", "vit"])
def test_dtypes_are_those_of_the_dense_model(name, tmp_path):
    """T5 keeps some layers in float32, and the keys of ViT are renamed."""
    model, dense = _saved(name, tmp_path / "sparse")
    dense.save_pretrained(tmp_path / "dense")
    loaded = (_load(type(model), tmp_path / x, dtype=torch.half) for x in ("sparse", "dense"))
    ours, theirs = ({key: x.dtype for key, x in each.named_parameters()} for each in loaded)
    assert ours == theirs


def test_loading_makes_no_dense_weight(tmp_path):
    pruning.prune(model := pruned("llama", intermediate_size=1024), 0.98)
    converted(model).save_pretrained(tmp_path)
    with holding("csr"), torch.profiler.profile(profile_memory=True) as profile:
        _load(type(model), tmp_path)
    assert 0 < max(each.self_cpu_memory_usage for each in profile.events()) < 64 * 1024 * 4 / 2


@pytest.mark.parametrize("places", ["one", "auto", "disk", "cpu"])
def test_device_maps(places, device, tmp_path):
    pytest.importorskip("accelerate")
    model, dense = _saved("llama", tmp_path, num_hidden_layers=2)
    first = 0 if device == "cuda" else "cpu"
    parts = ("model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head")
    split = dict.fromkeys(parts, first) | {"model.layers.1": places}
    device_map = {"one": device, "auto": "auto"}.get(places, split)
    loaded = _load(type(model), tmp_path, device_map=device_map, offload_folder=tmp_path / "disk")
    assert sparse_names(loaded) == sparse_names(model)
    assert places == "auto" or loaded.lm_head.weight.device.type == device
    assert_same(output(loaded), output(dense))
    loaded.save_pretrained(tmp_path / "again")
    assert_same(output(_load(type(model), tmp_path / "again")), output(dense))


def test_a_device_map_counts_the_compact_size(tmp_path):
    pytest.importorskip("accelerate")
    model, _ = _saved("llama", tmp_path, intermediate_size=1024, num_hidden_layers=4)
    for share, is_offloaded in ((1.6, False), (0.6, True)):
        memory = {"max_memory": {"cpu": int(share * _size(tmp_path))}, "offload_folder": tmp_path}
        loaded = _load(type(model), tmp_path, device_map="auto", **memory)
        assert ("disk" in getattr(loaded, "hf_device_map", {}).values()) == is_offloaded


@pytest.mark.parametrize(
    ("name", "saved", "loaded"),
    [
        ("bert", "BertModel", "BertForSequenceClassification"),
        ("bert", "BertForSequenceClassification", "BertModel"),
        ("gpt2", "GPT2Model", "GPT2LMHeadModel"),
        ("vit", "ViTModel", "ViTForImageClassification"),
        ("vit", "ViTForImageClassification", "ViTModel"),
    ],
)
def test_into_another_class(name, saved, loaded, tmp_path):
    _, dense = _saved(name, tmp_path, kind=saved)
    model, info = getattr(hf, loaded).from_pretrained(tmp_path, output_loading_info=True)
    assert all("classifier" in key or "pooler" in key for key in info["missing_keys"])
    assert len(sparse_names(model)) >= 4
    assert_same(output(model.base_model), output(dense.base_model))


def test_a_tied_head(tmp_path):
    model, _ = _saved("llama", tmp_path / "tied", tie_word_embeddings=True)
    loaded = _load(type(model), tmp_path / "tied")
    assert loaded.lm_head.weight is loaded.model.embed_tokens.weight

    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    converted(thinned(model)).save_pretrained(tmp_path / "untied")
    loaded = _load(type(model), tmp_path / "untied")
    assert "lm_head" in sparse_names(loaded)
    assert_same(output(loaded), output(model))


def test_tied_sparse_layers(tmp_path):
    ties = {"model.layers.0.mlp.up_proj.weight": "model.layers.0.mlp.gate_proj.weight"}
    with mock.patch.object(hf.LlamaForCausalLM, "_tied_weights_keys", ties):
        model, dense = _saved("llama", tmp_path, tie_word_embeddings=True, intermediate_size=512)
        loaded = _load(type(model), tmp_path)
    for each in (model, loaded):
        mlp = each.model.layers[0].mlp
        assert mlp.up_proj.weight is mlp.gate_proj.weight
        assert "model.layers.0.mlp.up_proj" in sparse_names(each)
    assert_same(output(loaded), output(dense))


def test_a_part_converted_alone_and_masks_that_were_left(tmp_path):
    model = pruned("bert")
    converted(model.bert.encoder.layer[0].output)
    prune.l1_unstructured(model.bert.encoder.layer[0].intermediate.dense, "weight", 0.95)
    prune.l1_unstructured(model.cls.predictions.decoder, "weight", 0.5)
    model.save_pretrained(tmp_path)
    loaded = _load(type(model), tmp_path)
    assert sparse_names(loaded) == ["bert.encoder.layer.0.output.dense"]
    assert_same(output(loaded), output(model))


def test_a_layer_that_was_given_a_dense_parameter(tmp_path):
    model = converted(pruned("llama"))
    model.lm_head.weight = torch.nn.Parameter(torch.randn(96, 64))
    model.save_pretrained(tmp_path)
    assert_same(output(_load(type(model), tmp_path)), output(model))
    model.lm_head.activation = "relu"
    with pytest.raises(ValueError, match=r"Call its refresh\(\) first"):
        model.save_pretrained(tmp_path)
    model.lm_head.refresh()
    model.save_pretrained(tmp_path)
    assert_same(output(_load(type(model), tmp_path)), output(model))


def test_weights_that_the_published_format_joins(tmp_path):
    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 96}
    dense = thinned(hf.NomicBertModel(hf.NomicBertConfig(intermediate_size=128, **sizes))).eval()
    converted(copy.deepcopy(dense)).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    assert not config["quantization_config"]["original_format"]
    assert_same(output(_load(type(dense), tmp_path)), output(dense))


def test_experts_beside_sparse_layers(tmp_path):
    model, dense = _saved("llama", tmp_path, kind="MixtralForCausalLM", num_key_value_heads=2)
    assert_same(output(_load(type(model), tmp_path)), output(dense))


def test_the_options_of_sparsify_come_back(tmp_path):
    model = converted(pruned("llama"), allow_dense=False)
    model.save_pretrained(tmp_path)
    assert not _load(type(model), tmp_path).lm_head.weight._storage.form.options.allow_dense


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("lm_head.matrix.col", lambda col: col + 64, r"lm_head\.matrix"),
        ("lm_head.matrix.col", None, r"lm_head\.matrix\.col"),
        ("lm_head.weight", None, r"lm_head\.matrix\.values"),
        ("lm_head.matrix.format", lambda number: number + 1, "which this release reads"),
        ("lm_head.options", lambda text: text[1:], "unreadable options"),
        ("model.norm.weight", lambda scale: scale[1:], "ignore_mismatched_sizes|model.norm"),
    ],
)
def test_damaged_files_raise(key, change, message, tmp_path):
    model, _ = _saved("llama", tmp_path)
    state = {k: v.clone() for k, v in load_file(tmp_path / "model.safetensors").items()}
    old = state.pop(key)
    state |= {key: change(old).clone()} if change else {}
    save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises((RuntimeError, ValueError), match=message):
        type(model).from_pretrained(tmp_path)


def test_another_configuration_raises(tmp_path):
    model, _ = _saved("llama", tmp_path)
    kind, config = type(model), hf.AutoConfig.from_pretrained(tmp_path)
    with pytest.raises(RuntimeError, match=r"_proj\.matrix\.shape"):
        kind.from_pretrained(tmp_path, intermediate_size=256)
    with pytest.raises(RuntimeError, match=r"_proj\.bias"):
        kind.from_pretrained(tmp_path, mlp_bias=True)
    with pytest.raises(ValueError, match="but got a state_dict"):
        kind.from_pretrained(None, config=config, state_dict=model.state_dict())
    config.quantization_config["later"] = 1
    with pytest.raises(ValueError, match="from a later release"):
        kind.from_pretrained(tmp_path, config=config)


def _generated(model, **options):
    prompt = torch.tensor([[5, 9, 2, 7]], device=model.device)
    options |= {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
    return torch.stack(model.generate(prompt, min_new_tokens=4, max_new_tokens=4, **options).logits)


@pytest.mark.parametrize("name", ["llama", "gpt2", "t5"])
def test_generate(name, device, tmp_path):
    model, dense = _saved(name, tmp_path)
    with holding("csr"):
        loaded = _load(type(model), tmp_path).to(device)
    expected = _generated(dense.to(device))
    assert_same(_generated(loaded), expected)
    if name != "t5":
        # On a GPU, as Transformers does it by default: with Inductor and CUDA graphs.
        config = hf.CompileConfig(fullgraph=True)
        if device == "cpu":
            config = hf.CompileConfig(fullgraph=True, backend="aot_eager", mode=None)
            config._compile_all_devices = True
        static = {"cache_implementation": "static", "compile_config": config}
        assert_same(_generated(loaded, **static), expected)
        assert hasattr(loaded, "_compiled_call")


def _tokenizer():
    words = Tokenizer(
        models.WordLevel({word: i for i, word in enumerate(["?", ".", "a", "the", "to"])}, "?")
    )
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return hf.PreTrainedTokenizerFast(tokenizer_object=words)


def test_a_pipeline(device, tmp_path):
    _, dense = _saved("bert", tmp_path, kind="BertModel")
    _tokenizer().save_pretrained(tmp_path)
    pipeline = hf.pipeline("feature-extraction", str(tmp_path), device=device)
    assert sparse_names(pipeline.model)
    assert_same(torch.tensor(pipeline("a to the")), dense(torch.tensor([[2, 4, 3]]))[0])


_WITHOUT_AND_AFTER = """
import sys, pytest, transformers
with pytest.raises(RuntimeError, match="ignore_mismatched_sizes"):
    transformers.AutoModel.from_pretrained(sys.argv[1])
import torch_spmm
"""
_BEFORE = """
import sys, torch_spmm
assert "transformers" not in sys.modules
import transformers
"""


@pytest.mark.whole_process
@pytest.mark.parametrize("imports", [_WITHOUT_AND_AFTER, _BEFORE], ids=["after", "before"])
def test_either_order_of_imports(imports, tmp_path):
    _saved("gpt2", tmp_path)
    script = imports + "print(transformers.AutoModel.from_pretrained(sys.argv[1]))"
    command, root = [sys.executable, "-c", script, tmp_path], Path(__file__).parents[2]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert "SparseConv1D" in result.stdout, result.stderr


@pytest.mark.parametrize("method", pruning.METHODS)
@pytest.mark.parametrize(("sparsity", "group", "kept"), [(0.75, 64, 16), ("2:4", 4, 2)])
def test_pruning(method, sparsity, group, kept, device):
    model = pruned("gpt2", device)
    layer, norm = model.transformer.h[0].attn.c_attn, model.transformer.h[0].ln_1
    before, embeddings = layer.weight.normal_().t().clone(), model.lm_head.weight.clone()
    norm.weight[0] = 0  # so the first input is idle
    pruning.prune(model, sparsity, method, torch.randint(96, (2, 16)))
    is_kept = layer.weight.t() != 0
    assert (is_kept.reshape(-1, group).sum(1) == kept).all()
    assert torch.equal(layer.weight.t(), before * is_kept)
    assert torch.equal(model.lm_head.weight, embeddings)
    assert is_kept[:, 0].any() == (method == "magnitude")
    assert before[is_kept].abs().mean() > 1.5 * before[~is_kept].abs().mean()


def test_the_example(device, tmp_path, capsys):
    model = pruned("llama", hidden_size=256, intermediate_size=2048)
    for each in (model, _tokenizer()):
        each.save_pretrained(tmp_path / "in")
    arguments = f"--sparsity 0.99 --tokens 3 --dtype float32 --device {device}".split()
    with mock.patch("torch_spmm._convert.pruned.gain.LEAST_SPEED", 0):
        pruned_lm.main([*arguments, "--model", f"{tmp_path}/in", "--out", f"{tmp_path}/out"])
    printed = capsys.readouterr().out
    assert printed.count("tokens/s") == 2
    assert float(printed.partition("differ by up to ")[2].split()[0]) < 1e-4
    assert _size(tmp_path / "out") < _size(tmp_path / "in") / 2
