"""sparsify and densify on whole models, and on each kind of layer and mask."""

import copy
import gc
import io
import re
import weakref
from unittest import mock

import pytest
import torch
import transformers
from layout_support import H100, every_holding, holding
from model_support import (
    assert_same,
    at_any_speed,
    converted,
    every_model,
    output,
    pruned,
    sparse_names,
    thinned,
)
from torch import nn
from torch.ao.pruning import WeightNormSparsifier
from torch.nn.utils import parametrizations, prune
from transformers.pytorch_utils import Conv1D

import torch_spmm
from examples import pruning
from torch_spmm._card import card_of
from torch_spmm._convert.pruned import gain, rule
from torch_spmm._prepared import plan
from torch_spmm._prepared.storage import Storage
from torch_spmm.nn import SparseLinear

pytestmark = pytest.mark.usefixtures("exact_inference")

# Square, so that a transposed weight would fit.
LAYERS = {
    "conv1d": (lambda: Conv1D(64, 64), (2, 3, 64)),
    "conv2d": (lambda: nn.Conv2d(64, 64, 1), (2, 64, 3, 5)),
}
every_layer = pytest.mark.parametrize("kind", LAYERS)


def _layer(kind, device):
    make, shape = LAYERS[kind]
    dense = thinned(make()).to(device)
    return dense, converted(copy.deepcopy(dense)), torch.randn(shape, device=device)


def _report(model, **options):
    lines = []
    converted(model, report=lines.append, **options)
    return dict(line.split(": ", 1) for line in lines)


@every_model
def test_there_and_back(name, device):
    model = pruned(name, device)
    original, expected = copy.deepcopy(model), output(model)
    report = _report(model)
    assert len(sparse_names(model)) >= 4
    owners = {key.rpartition(".")[0] for key, x in original.named_parameters() if x.dim() > 1}
    assert owners <= report.keys()
    with mock.patch.object(Storage, "rows", side_effect=AssertionError("a dense copy")):
        assert_same(output(model), expected)

    assert torch_spmm.densify(model) is model
    assert repr(model) == repr(original)
    assert model.config.to_dict() == original.config.to_dict()
    torch.testing.assert_close(model.state_dict(), original.state_dict(), rtol=0, atol=0)
    for (key, new), old in zip(model.named_parameters(), original.parameters(), strict=True):
        assert (type(new), new.requires_grad) == (nn.Parameter, old.requires_grad), key
    for new, old in zip(model.modules(), original.modules(), strict=True):
        assert vars(new).keys() == vars(old).keys()
    assert_same(output(model), expected)


@pytest.mark.parametrize("version", ["SwinTransformerBlock", "SwinTransformerBlockV2"])
def test_torchvision_swin_reads_weights_without_a_dense_copy(version, device):
    swin = pytest.importorskip("torchvision.models.swin_transformer")
    block = thinned(getattr(swin, version)(64, 2, [2, 2], [1, 1])).to(device).eval()
    expected = block(x := torch.randn(2, 4, 4, 64, device=device))
    assert {"attn.qkv", "attn.proj"} <= set(sparse_names(converted(block)))
    with mock.patch.object(Storage, "rows", side_effect=AssertionError("a dense copy")):
        assert_same(block(x), expected)


@pytest.mark.parametrize("stride", [1, (2, 3)])
@pytest.mark.parametrize("weights", ["contiguous", "last", "last afterwards"])
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_convolution_keeps_shape_and_memory_format(device, stride, weights, order):
    dense = thinned(nn.Conv2d(64, 40, 1, stride, bias=stride == 1)).to(device)
    if weights == "last":
        dense.to(memory_format=torch.channels_last)
    layer = converted(copy.deepcopy(dense))
    if weights == "last afterwards":
        for each in (dense, layer):
            each.to(memory_format=torch.channels_last)
    assert isinstance(layer, SparseLinear)
    x = torch.randn(2, 64, 5, 7, device=device).contiguous(memory_format=order)
    assert layer(x).stride() == dense(x).stride()
    assert_same(layer(x), dense(x))
    assert_same(layer(x[0]), dense(x[0]))
    assert layer(x[:0]).shape == dense(x[:0]).shape
    assert "expected microseconds" in torch_spmm.explain(layer, x).reason
    assert torch_spmm.densify(layer).weight.stride() == dense.weight.stride()
    with pytest.raises(RuntimeError, match=r"shape \[batch, 64, height, width\]"):
        layer(x[:, 1:])


@every_layer
def test_the_weight_has_the_originals_shape(kind, device):
    dense, layer, x = _layer(kind, device)
    assert torch.equal(layer.weight, dense.weight)
    change = torch.randn_like(dense.weight) * (torch.rand_like(dense.weight) < 0.05)
    for each in (dense, layer):
        each.weight.data += change
    assert_same(layer(x), dense(x))
    layer.weight.data = 2 * change
    dense.weight.data = 2 * change
    assert_same(layer(x), dense(x))
    layer.weight = dense.weight = nn.Parameter(3 * change)
    assert_same(layer(x), dense(x))
    layer.refresh()
    assert "PackedWeight" in repr(layer.weight)
    assert_same(layer.double()(x.double()), dense.double()(x.double()))
    swapped = torch.func.functional_call(layer, {"weight": change.double()}, x.double())
    dense.weight.data = change.double()
    assert_same(swapped, dense(x.double()))


@every_layer
@every_holding
def test_a_stand_in_is_stored(kind, layouts, device):
    dense, layer, x = _layer(kind, device)
    with holding(*layouts):
        layer.refresh()
    torch.save(layer, file := io.BytesIO())
    file.seek(0)
    loaded = [_layer(kind, device)[1] for _ in range(2)]
    loaded[0].load_state_dict(layer.state_dict())
    loaded[1].load_state_dict(dense.state_dict())
    for each in (layer, *loaded, copy.deepcopy(layer), torch.load(file, weights_only=False)):
        assert torch.equal(each.weight, dense.weight)
        assert_same(each(x), dense(x))
    with pytest.raises(RuntimeError, match="size mismatch for weight"):
        dense.load_state_dict(layer.state_dict(), strict=False)


@every_layer
def test_a_stand_in_compiles_and_exports(kind, device):
    dense, layer, x = _layer(kind, device)
    assert_same(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), dense(x))
    assert_same(torch.export.export(layer, (x,)).module()(x), dense(x))
    with torch.autocast(device, torch.bfloat16):
        assert_same(layer(x), dense(x), 3e-2)


def _by_hooks(model):
    for layer in model:
        prune.l1_unstructured(layer, "weight", 0.9)
    prune.l1_unstructured(model[0], "bias", 0.5)


def _by_parametrizations(model):
    sparsifier = WeightNormSparsifier(0.9, sparse_block_shape=(1, 1), zeros_per_block=1)
    sparsifier.prepare(model, [{"tensor_fqn": f"{i}.weight"} for i in range(len(model))])
    sparsifier.step()


@pytest.mark.parametrize("mask", [_by_hooks, _by_parametrizations])
def test_masks(mask, device):
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 32)).to(device)
    mask(model)
    expected = model(x := torch.randn(3, 64, device=device))
    assert list(_report(model)) == ["0", "1", "in all"]
    assert sparse_names(model) == ["0", "1"]
    assert_same(model(x), expected)
    assert list(torch_spmm.densify(model).state_dict()) == "0.weight 0.bias 1.weight 1.bias".split()  # noqa: SIM905
    assert_same(model(x), expected)


@pytest.mark.parametrize("mask", [_by_hooks, _by_parametrizations])
def test_a_masked_weight_that_is_tied_to_an_embedding_stays(mask):
    model = nn.ModuleList([nn.Embedding(64, 64), nn.Sequential(nn.Linear(64, 64))])
    model[1][0].weight = model[0].weight
    mask(model[1])
    assert "tied to a module of another kind, Embedding" in _report(model)["1.0"]


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
@pytest.mark.parametrize("kept", [0.01, 0.9])
def test_a_weight_that_is_a_sparse_tensor(layout, kept, device):
    layer = nn.Linear(512, 512, device=device)
    layer.weight *= torch.rand_like(layer.weight) < kept
    expected = layer(x := torch.randn(3, 512, device=device))
    blocks = {"blocksize": (2, 2)} if layout[0] == "b" else {}
    sparse = layer.weight.to_sparse(layout=getattr(torch, f"sparse_{layout}"), **blocks)
    layer.weight = nn.Parameter(sparse, requires_grad=False)
    layer = torch_spmm.sparsify(layer, report=None)
    assert isinstance(layer, SparseLinear)
    assert_same(layer(x), expected)


@pytest.mark.cuda
def test_a_semi_structured_weight():
    if not torch.backends.cusparselt.is_available():
        pytest.skip("needs cuSPARSELt")
    layer = thinned(nn.Linear(256, 256)).to("cuda", torch.half)
    weight = layer.weight.clone()
    layer.weight = nn.Parameter(torch.sparse.to_sparse_semi_structured(weight), False)
    assert "PyTorch's own 2:4" in _report(layer, batch=512)["model"]
    layer = converted(layer)
    assert isinstance(layer, SparseLinear)
    assert torch.equal(layer.weight, weight)


def test_the_report_names_all_that_it_leaves():
    geometric = pytest.importorskip("torch_geometric.nn")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.MixtralConfig(num_hidden_layers=1, num_key_value_heads=2, **sizes)
    named, hooked = thinned(nn.Linear(64, 64)), thinned(nn.Linear(64, 64))
    named.activation = "relu"
    hooked.register_state_dict_post_hook(lambda *args: None)
    layers = {
        "wide": (nn.Conv2d(8, 8, 3), "not a 1x1"),
        "padded": (nn.Conv2d(8, 8, 1, padding=1), "not a 1x1"),
        "grouped": (nn.Conv2d(8, 8, 1, groups=2), "not a 1x1"),
        "volume": (nn.Conv3d(8, 8, 1), "Conv3d"),
        "graph": (geometric.Linear(8, 8), "torch_geometric"),
        "experts": (transformers.MixtralModel(config).layers[0].mlp.experts, "MixtralExperts"),
        "normed": (parametrizations.weight_norm(nn.Linear(8, 8)), "not a pruning mask"),
        "lazy": (nn.LazyLinear(8), "LazyLinear"),
        "named": (named, "attribute 'activation'"),
        "hooked": (hooked, "hooks on its state dict"),
    }
    report = _report(nn.ModuleDict({name: layer for name, (layer, _) in layers.items()}))
    assert report.pop("in all").startswith("left 10 of 10 layers")
    for name, line in report.items():
        assert line.startswith("left: ")
        assert layers[name][1] in line


def test_the_report_gives_memory_and_speed(device):
    layer = nn.Linear(1024, 1024, bias=False, device=device)
    layer.weight *= torch.eye(1024, device=device)
    report = _report(model := nn.Sequential(layer))
    # CSR arrays of 1024 entries take 12292 bytes.
    speeds = ", ".join(rf"[\d.]+x at batch {batch}" for batch in (1, 16, 256, 4096))
    line = rf"converted: 0.1% kept, faster and smaller: 4 to 0.01172 MiB; expected speed {speeds}"
    assert re.fullmatch(line, report["0"])
    assert report["in all"].endswith("the model goes from 4 to 0.01172 MiB")
    assert _report(model)["0"] == "converted: it was sparse already"


@pytest.mark.parametrize(
    ("batch", "speed", "line"),
    [
        (None, 1.5, "converted: .* faster and smaller"),
        (None, 0.9, "converted: .* kept, smaller"),
        (None, 0.5, "left: .* gain too little"),
        (8, 1.5, "converted: .* faster and smaller"),
        (8, 1.0, "left: .* gain too little"),
    ],
)
def test_with_a_batch_only_speed_counts(batch, speed, line):
    lines = []
    with holding("csr"), mock.patch.object(gain, "speeds", return_value={"batch": speed}):
        torch_spmm.sparsify(thinned(nn.Linear(64, 64)), batch=batch, report=lines.append)
    assert re.match(f"model: {line}", lines[0])


def test_a_float32_convolution_is_judged_against_tf32():
    storage = converted(thinned(nn.Conv2d(512, 512, 1))).weight._storage
    use, speeds = gain.Use(32, is_convolution=True), []
    for allows_tf32 in (False, True):
        precision = torch.backends.cudnn.flags(enabled=True, allow_tf32=allows_tf32)
        with precision, mock.patch.object(gain, "card_of", return_value=H100):
            speeds.append(gain.speeds(storage, use)[f"{32 * 56 * 56} pixels"])
    assert speeds[1] < min(speeds[0] / 4, 1)


@pytest.mark.cuda
@pytest.mark.parametrize("sparsity", [0.5, 0.6, "2:4"])
def test_a_half_pruned_llama_block_is_converted(sparsity):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs sparse tensor cores")
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8}
    config = transformers.LlamaConfig(num_hidden_layers=1, vocab_size=96, **sizes)
    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(config).bfloat16().eval()
    pruning.prune(model, sparsity)
    expected, lines = output(model), []
    torch_spmm.sparsify(model, report=lines.append)
    # Without clusters, the keys and the values have too few bands of rows to fill a large card.
    least = 7 if card_of(torch.empty(0, device="cuda")).generation >= 90 else 5
    assert least <= len(sparse_names(model)) <= 7, "\n".join(lines)
    assert_same(output(model), expected, 5e-2)


def test_a_dense_layer_is_not_surveyed():
    with mock.patch.object(plan, "choose", side_effect=AssertionError):
        assert type(torch_spmm.sparsify(nn.Linear(64, 64), report=None)) is nn.Linear


@pytest.mark.parametrize("mask", [thinned, _by_hooks, _by_parametrizations])
def test_each_old_layer_is_freed_before_the_next_is_packed(mask):
    model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(3)))
    mask(model)
    weights = [weakref.ref(each) for each in model.parameters() if each.dim() == 2]
    alive, pack = [], plan.pack

    def counting(*arguments):
        alive.append(sum(each() is not None for each in weights))
        return pack(*arguments)

    gc.collect()
    with mock.patch.object(plan, "pack", counting), mock.patch.object(rule, "_MOST_GARBAGE", 0):
        converted(model)
    assert alive == [3, 2, 1]


def test_an_error_leaves_a_model_that_works():
    model = thinned(nn.Sequential(*(nn.Linear(64, 64) for _ in range(3))))
    expected = model(x := torch.randn(3, 64))
    failing = mock.patch.object(gain, "speeds", side_effect=[{"batch": 2}, MemoryError])
    with failing, pytest.raises(MemoryError):
        converted(model)
    assert sparse_names(model) == ["0"]
    assert_same(model(x), expected)
    assert sparse_names(converted(model)) == ["0", "1", "2"]


def test_densify_keeps_ties_hooks_and_what_was_frozen(device):
    model = thinned(nn.Sequential(*(nn.Linear(64, 64) for _ in range(3)))).to(device)
    model[1].weight = model[0].weight
    model[2].weight.requires_grad = False
    model[2].label = "last"
    model.append(model[0]).eval()
    converted(model)[2].register_forward_hook(lambda layer, args, result: 2 * result)
    model.append(SparseLinear(torch.eye(64, device=device), activation="gelu"))
    expected = model(x := torch.randn(3, 64, device=device))
    assert sparse_names(torch_spmm.densify(model)) == []
    assert model[0] is model[3]
    assert model[0].weight is model[1].weight
    assert (model[2].weight.requires_grad, model[2].bias.requires_grad) == (False, True)
    assert (model[2].label, model[2].training) == ("last", False)
    assert_same(model(x), expected)
    with torch.enable_grad():
        model(x).sum().backward()
    assert model[0].weight.grad.any()


def test_bad_arguments():
    with pytest.raises(TypeError, match="densify: expected a module, but got dict"):
        torch_spmm.densify({})
    for batch in (0, 1.5):
        with at_any_speed(), pytest.raises(ValueError, match="expected a positive batch"):
            torch_spmm.sparsify(nn.Linear(4, 4), batch=batch)
