"""Spiking models and inputs for the tests of convert_snn."""

import snntorch as snn
import torch
from support import assert_equal
from torch.utils._pytree import tree_map

import torch_spmm


def step(shifted):
    """snnTorch's own gives float32, whatever the model's dtype."""
    return (shifted > 0).to(shifted.dtype)


def leaky(kind=snn.Leaky, beta=0.875, **options):
    return kind(beta=beta, threshold=0.5, spike_grad=step, **options)


def currents(*shape, device="cpu"):
    return (3 * (torch.rand(25, 4, *shape) < 0.3)).double().to(device)


def by_steps(model, x):
    """The libraries' own loop."""
    return tree_map(lambda *steps: torch.stack(steps), *[model(now) for now in x])


def assert_same_spikes(result, expected):
    assert 0.005 < expected.mean() < 0.9
    assert_equal(result, expected)


def converted(model, **options):
    lines = []
    return torch_spmm.convert_snn(model, report=lines.append, **options), lines
