"""Spiking models that were converted and stored in format 1 still open.

data/spiking_format1.pt was written by release 82cbf54. For each of `models(seed=1)` it holds the
converted model's pickle and state dict, an input, and the output.
"""

import io
from collections import OrderedDict
from functools import partial
from pathlib import Path

import pytest
import snntorch as snn
import torch
from spikingjelly.activation_based import layer, neuron
from torch import nn
from torch.nn.utils import prune

import torch_spmm


class OwnLoop(nn.Sequential):
    def forward(self, x):
        return torch.stack([super(OwnLoop, self).forward(step) for step in x])


def models(seed):
    torch.manual_seed(seed)
    options = {"threshold": 0.2 + seed / 10, "init_hidden": True, "surrogate_disable": True}
    leaky = partial(snn.Leaky, torch.rand(6), **options)
    recurrent = partial(snn.RLeaky, 0.9, linear_features=6, **options)
    node = partial(neuron.LIFNode, v_threshold=0.1 * seed)
    linear, shared = partial(nn.Linear, 6, 6), leaky()
    pruned = prune.l1_unstructured(linear(), "weight", 0.5)
    nested = {"a": nn.Sequential(linear(), leaky()), "a_0": pruned, "stream": recurrent()}
    return {
        "nested": nn.Sequential(OrderedDict(nested)),
        "left": nn.Sequential(
            nn.Conv1d(3, 3, 1),
            nn.BatchNorm1d(3).eval(),
            snn.RSynaptic(0.5, 0.5, linear_features=6, **options),
        ),
        "shared": nn.Sequential(linear(), shared, linear(), shared),
        "multi-step": nn.Sequential(
            layer.Conv1d(3, 3, 3, padding=1, step_mode="m"), node(step_mode="m")
        ),
        "in place": OwnLoop(
            layer.Conv1d(3, 3, 1), leaky(), linear(), recurrent(), linear(), neuron.IFNode()
        ),
    }


@pytest.mark.parametrize("kind", ["pickle", "state"])
@pytest.mark.parametrize("name", ["nested", "left", "shared", "multi-step", "in place"])
def test_format_1(device, name, kind):
    stored = torch.load(Path(__file__).with_name("data") / "spiking_format1.pt")[name]
    if kind == "pickle":
        model = torch.load(io.BytesIO(stored["pickle"]), weights_only=False)
    else:
        model = torch_spmm.convert_snn(models(2)[name], report=None)
        model.load_state_dict(stored["state"])
    with torch.no_grad():
        result = model.to(device)(stored["input"].to(device))
    assert 0.01 < stored["output"].mean() < 0.99
    assert torch.equal(result.cpu(), stored["output"])
