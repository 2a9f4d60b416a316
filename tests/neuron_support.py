"""The neuron model as a loop in float64, and inputs on which its arithmetic is exact.

Inputs are small multiples of 1/8 and decays are 1/2, so for a few steps nothing is rounded, and
membranes often land right on the threshold.
"""

from types import SimpleNamespace

import torch
from support import assert_equal

_DEFAULTS = {
    "bias": 0, "alpha": 1, "offset": 0, "v_reset": 0, "reset": "subtract", "timing": "delayed",
    "inclusive": False, "resistance": 1, "synapse": 0, "threshold_decay": 1, "threshold_jump": 0,
    "adaptation_decay": 1, "adaptation_coupling": 0, "adaptation_jump": 0, "refractory": 0,
    "delay": 1,
}  # fmt: skip


def eighths(*shape, low=-4, high=12, device="cpu", dtype=torch.float32):
    return (torch.randint(low, high, shape) / 8).to(device, dtype)


def weights(width, device, dtype=torch.float32):
    kept = torch.rand(width, width) < 20 / width
    return (eighths(width, width, low=-3, high=3) * kept).to(device, dtype)


def _feedback(spikes, weight, delay):
    """`delay` is a number, or a matrix like `weight`."""
    if isinstance(delay, int):
        return spikes[-delay] @ weight if len(spikes) >= delay else 0
    ages = range(1, min(len(spikes), int(delay.max())) + 1)
    return sum(spikes[-age] @ (weight * (delay == age)) for age in ages)


def loop(x, beta, threshold, weight=None, **options):
    """The spikes, the last membranes, and those of every step."""
    o = SimpleNamespace(**_DEFAULTS | options)

    def fires(v, shift):
        return (v >= threshold + shift if o.inclusive else v > threshold + shift).double()

    sets = o.reset in ("zero", "refractory")
    current = shift = adaptation = held = torch.zeros_like(x[0].double())
    v, spikes, trace = current + o.v_reset * sets, [], []
    due = fires(v, 0) * (o.timing != "immediate")
    for step in x.double():
        feedback = 0 if weight is None else _feedback(spikes, weight.double(), o.delay)
        current = o.synapse * current + step + o.bias + feedback
        kept = v - (o.reset == "zero") * due * (v - o.v_reset)
        h = beta * kept + o.alpha * o.resistance * (current - adaptation) + o.offset
        h = torch.where(held > 0, kept, h)
        h = h - due * {"subtract": threshold, "refractory": h - o.v_reset}.get(o.reset, 0)
        s = fires(h, shift) * (held == 0)
        drop = h - o.v_reset if sets else threshold * (o.reset == "subtract")
        v = h - (o.timing != "delayed") * (s - due) * drop
        due = fires(v, shift) * (held == 0) * (o.timing != "immediate")
        shift = o.threshold_decay * shift + o.threshold_jump * s
        adaptation = o.adaptation_decay * adaptation + o.adaptation_coupling * h
        adaptation = adaptation + o.adaptation_jump * s
        held = s * o.refractory + (held - 1).clamp_min(0)
        spikes.append(s)
        trace.append(v)
    return torch.stack(spikes), v, torch.stack(trace)


def check(result, expected):
    assert 0.01 < expected[0].mean() < 0.9
    assert_equal(result[0], expected[0])
    assert_equal(result[1][0], expected[1])
