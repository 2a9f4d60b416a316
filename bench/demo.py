"""Multiplies one matrix, checks the result, and compares the time with the peers'."""

import argparse
from pathlib import Path

import torch

from torch_spmm._cli import compare, reading

from . import matrices


def show(source: str, device: str, reading_options: argparse.Namespace) -> None:
    if Path(source).exists():
        a = reading.pattern(Path(source), reading_options).to(device)
    else:
        pattern = matrices.get(source, device)
        a = pattern.with_values(torch.ones(pattern.nnz, device=device))
    compare.show(Path(source).name, a, 64, torch.float32)
