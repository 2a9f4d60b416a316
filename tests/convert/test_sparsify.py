"""sparsify, and its example."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import torch_spmm
from examples import pruned_bert
from torch_spmm.nn import SparseLinear


def _pruned(amount=0.99, size=512):
    linear = nn.Linear(size, size)
    return prune.l1_unstructured(linear, "weight", amount)


def _sparsify(model, x):
    with torch.no_grad():
        expected, lines = model(x), []
        model = torch_spmm.sparsify(model, report=lines.append)
        torch.testing.assert_close(model(x), expected)
    return model, dict(line.split(": ", 1) for line in lines)


def test_converts_what_gains_and_says_why_not_the_rest():
    class Doubling(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    hooked = _pruned()
    hooked.register_forward_hook(lambda module, args, result: result + 1)
    model = nn.Sequential(
        _pruned(), _pruned(0.1), hooked, prune.l1_unstructured(Doubling(512, 4), "weight", 0.99)
    )
    model, report = _sparsify(model, torch.randn(3, 512))
    assert [isinstance(layer, SparseLinear) for layer in model] == [True, False, False, False]
    assert report["0"].startswith("converted: 1.0% kept")
    assert report["1"] == "left: with 90.0% kept, the dense layer is the best"
    assert report["2"] == "left: it has forward hooks"
    assert "Doubling" in report["3"]
    assert report["in all"].startswith("left 3 of 4 layers, with 66.8% of the weights; the model")


def test_tied_weights_stay_tied():
    first, second = prune.remove(_pruned(), "weight"), nn.Linear(512, 512)
    second.weight = first.weight
    model, _ = _sparsify(nn.Sequential(first, second, first), torch.randn(3, 512))
    assert model[0] is model[2]
    assert model[0].weight is model[1].weight
    twin = copy.deepcopy(model).half()
    assert twin[0].weight is twin[1].weight


def test_a_weight_tied_to_an_embedding_stays():
    embedding, head = nn.Embedding(512, 512), prune.remove(_pruned(), "weight")
    embedding.weight = head.weight
    model, report = _sparsify(nn.Sequential(embedding, head), torch.arange(5))
    assert model[1].weight is model[0].weight
    assert "tied" in report["1"]
    assert report["0"] == "left: no rule converts its class, Embedding"


def test_weights_of_other_kinds():
    class Quantised(torch.Tensor): ...

    kinds = (torch.Tensor.to_sparse_csr, lambda w: w.to(torch.float8_e4m3fn), Quantised)
    model, lines = nn.ModuleList(prune.remove(_pruned(), "weight") for _ in kinds), []
    expected = model[0](x := torch.randn(3, 512))
    for layer, kind in zip(model, kinds, strict=True):
        layer.weight = nn.Parameter(kind(layer.weight.detach()), requires_grad=False)
    torch_spmm.sparsify(model, report=lines.append)
    assert [isinstance(layer, SparseLinear) for layer in model] == [True, False, False]
    assert lines[1:3] == [
        "1: left: its weight is of torch.float8_e4m3fn",
        "2: left: its weight is a Quantised",
    ]
    torch.testing.assert_close(model[0](x), expected)


def test_a_bare_layer_is_returned_converted():
    assert isinstance(_sparsify(_pruned(), torch.randn(512))[0], SparseLinear)


def test_pytorch_transformer_layers_keep_working():
    block = nn.TransformerEncoderLayer(256, 4, 512, batch_first=True).eval()
    for linear in (block.linear1, block.self_attn.out_proj):
        prune.remove(prune.l1_unstructured(linear, "weight", 0.99), "weight")
    _, report = _sparsify(block, torch.randn(2, 5, 256))
    assert all(line.startswith("left") for line in report.values())


@pytest.mark.cuda
def test_a_faster_dense_product_is_no_gain_from_sparsity():
    layer = _pruned(0.55, 2048).cuda()
    assert torch_spmm.sparsify(layer, batch=4096, allow_dense=False, report=None) is layer


def test_the_example_matches_its_original(device, capsys):
    pruned_bert.main(["--layers", "1", "--tokens", "8", "--kept", "0.01", "--device", device])
    assert "The outputs match" in capsys.readouterr().out
