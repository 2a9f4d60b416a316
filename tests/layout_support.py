"""Prepared matrices with layouts that the policy would not build, and cards to pretend."""

from unittest import mock

import torch_spmm
from torch_spmm._card import Card
from torch_spmm._prepared import plan
from torch_spmm._prepared.layouts import LAYOUTS

CPU = Card(None, 0)
H100 = Card((132, 232_448), 90)
A100 = Card((108, 166_912), 80)
T4 = Card((40, 65_536), 75)


def _every_packing(source):
    allowed = (name for name in plan.parts() if LAYOUTS[name].is_allowed(source))
    return {name: packing for name in allowed if (packing := LAYOUTS[name].pack(source))}


def with_every_layout(a):
    """So that a test can force any path on a matrix that is too small for it to pay."""
    with mock.patch.object(plan, "pack", _every_packing):
        return torch_spmm.prepare(a, assume_finite=True)
