"""Prunes a language model in one pass, with no training."""

from typing import Literal

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

METHODS = ("magnitude", "wanda")
Sparsity = float | Literal["2:4"]


def _matrix(layer: torch.nn.Module) -> Tensor:
    """A view of its weight as [outputs, inputs]."""
    weight = layer.get_parameter("weight")
    return weight.t() if isinstance(layer, Conv1D) else weight


def _zero_lowest(matrix: Tensor, scores: Tensor, sparsity: Sparsity) -> None:
    """In each row, or for "2:4" in each four adjacent weights of a row."""
    rows, columns = matrix.shape
    if sparsity == "2:4" and columns % 4:
        raise ValueError(f"prune: expected a multiple of 4 inputs for 2:4, but got {columns}")
    size, count = (4, 2) if sparsity == "2:4" else (columns, round(sparsity * columns))
    groups = scores.reshape(rows, -1, size)
    lowest = groups.topk(count, largest=False, sorted=False).indices
    is_pruned = torch.zeros_like(groups, dtype=torch.bool).scatter_(2, lowest, True)
    matrix.masked_fill_(is_pruned.view(rows, columns), 0)


@torch.no_grad()
def prune(
    model: PreTrainedModel,
    sparsity: Sparsity,
    method: str = "magnitude",
    calibration_ids: Tensor | None = None,
) -> None:
    """Zeroes, in place, that share of each row of every linear layer but the output embedding.

    "magnitude" scores a weight by its size. "wanda" multiplies that by the norm of its input over
    `calibration_ids`, of shape [sequences, tokens], as Sun et al. propose in "A Simple and
    Effective Pruning Approach for Large Language Models". Each layer is pruned as the tokens reach
    it, so it sees what the pruned layers before it give. One they never reach goes by magnitude.
    """
    if method not in METHODS:
        raise ValueError(f"prune: expected a method in {METHODS}, but got {method!r}")
    if sparsity != "2:4" and not (isinstance(sparsity, int | float) and 0 <= sparsity <= 1):
        raise ValueError(f"prune: expected a sparsity from 0 to 1 or '2:4', but got {sparsity!r}")
    linear = (each for each in model.modules() if isinstance(each, torch.nn.Linear | Conv1D))
    waiting: set[torch.nn.Module] = {x for x in linear if x is not model.get_output_embeddings()}  # type: ignore[no-untyped-call]

    def on_arrival(layer: torch.nn.Module, args: tuple[Tensor, ...]) -> None:
        if layer in waiting:
            waiting.remove(layer)
            norms = torch.linalg.vector_norm(args[0].flatten(0, -2).float(), dim=0)
            _zero_lowest(_matrix(layer), _matrix(layer).abs() * norms, sparsity)

    if method == "wanda":
        if calibration_ids is None:
            raise ValueError("prune: expected calibration_ids for the method 'wanda'")
        hooks = [layer.register_forward_pre_hook(on_arrival) for layer in waiting]
        try:
            model.base_model(calibration_ids.to(model.device), use_cache=False)
        finally:
            for hook in hooks:
                hook.remove()
    for layer in waiting:
        _zero_lowest(_matrix(layer), _matrix(layer).abs(), sparsity)
