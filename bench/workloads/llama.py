"""Pruned Llama models through `sparsify`, beside the dense ones. `width` is the batch.

`size` is the hidden size, of which the intermediate size is 3.5 times and the keys' a quarter.
"""

import copy
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

import torch_spmm
from torch_spmm import _timing
from torch_spmm._compare.peers import Entrant
from torch_spmm.nn import SparseLinear

from .. import dense, memory
from .. import registry as keys
from ..dense import CHECKED_ROWS
from ..precision import PRECISIONS
from ..registry import OURS, Point, Workload, register

KEYS = keys.SIZE, keys.SPARSITY, keys.WIDTH, keys.DTYPE
PATTERN = keys.choice("pattern", "rows", ("rows", "2:4"))
_PROMPT = 128  # tokens


def _prune(weight: Tensor, sparsity: float, pattern: str) -> Tensor:
    """Zeroes the smallest of each row, or of each four adjacent weights."""
    groups = weight.view(len(weight), -1, 4 if pattern == "2:4" else weight.shape[1])
    smallest = groups.abs().topk(round(sparsity * groups.shape[2]), largest=False, sorted=False)
    return groups.scatter_(2, smallest.indices, 0).view_as(weight)


def _sustained(calls: Sequence[_timing.Call]) -> list[float]:
    """The card slows its clock under load, so each side is timed after a load of its own."""
    timer = _timing.timer_for("cuda")
    return [timer(calls) for _ in range(3)][-1]


@lru_cache(maxsize=1)  # for the next batch of a sweep
def _blocks(
    matrix: str, size: int, sparsity: float, pattern: str, dtype: torch.dtype, device: str
) -> tuple[nn.ModuleList, nn.ModuleList]:
    """The dense layers and the converted ones."""
    if matrix:
        weights = list(safetensors.torch.load_file(matrix, device).values())
    else:
        narrow, inner = size // 4, size * 7 // 2
        shapes = [(rows, size) for rows in (size, narrow, narrow, size, inner, inner)] + [
            (size, inner)
        ]
        weights = [_prune(torch.randn(each, device=device), sparsity, pattern) for each in shapes]
    layers = nn.ModuleList(nn.Linear(each.shape[1], len(each), False, "meta") for each in weights)
    for layer, weight in zip(layers, weights, strict=True):
        layer.weight = nn.Parameter(weight.to(dtype), requires_grad=False)
    converted = copy.deepcopy(layers)
    torch_spmm.sparsify(converted, report=None)
    return layers, converted


@register("llama_block", keys.MATRIX, *KEYS, PATTERN)
def block(point: Point, device: str) -> Workload:
    """The seven linear layers of one block; or those whose weights a safetensors file holds."""
    dtype = PRECISIONS[point.dtype]
    layers, converted = _blocks(
        point.matrix, point.size, point.sparsity, point.pattern, dtype, device
    )
    weights = [layer.get_parameter("weight") for layer in layers]
    torch.manual_seed(1)  # the inputs are the same whether or not the layers were cached
    sizes = {weight.shape[1] for weight in weights}
    inputs = {size: torch.randn(point.width, size, device=device, dtype=dtype) for size in sizes}
    xs = [inputs[weight.shape[1]] for weight in weights]

    def run(model: nn.ModuleList) -> list[Tensor]:
        return [layer(x) for layer, x in zip(model, xs, strict=True)]

    def entrant(name: str, model: nn.ModuleList) -> Entrant:
        paths = [
            torch_spmm.explain(layer, x).kernel if isinstance(layer, SparseLinear) else "dense"
            for layer, x in zip(model, xs, strict=True)
        ]

        def check(results: Tensor) -> None:
            for result, x, weight, path in zip(results, xs, weights, paths, strict=True):
                if path == "dense":  # which may sum in half precision
                    dense.rough_layer_checker(x, weight, None)(result)
                else:
                    dense.checker(x[:CHECKED_ROWS], weight.t(), point.dtype)(result[:CHECKED_ROWS])

        def calls() -> list[Any]:
            count = _timing.copies_needed(sum(each.nbytes for each in model.state_dict().values()))
            return [partial(run, copy.deepcopy(model)) for _ in range(count)]

        return Entrant(name, calls, check, "+".join(sorted(set(paths))))

    kept = sum(int(weight.count_nonzero()) for weight in weights)
    return Workload(
        2 * kept * point.width,
        kept * dtype.itemsize,
        entrant(OURS, converted),
        [entrant("dense", layers)],
        timers=dict.fromkeys((OURS, "dense"), _sustained) if device == "cuda" else {},
        figures=partial(memory.of_model, converted, layers),
    )


@lru_cache(maxsize=1)  # for the next batch of a sweep
def _models(
    size: int, depth: int, sparsity: float, pattern: str, dtype: torch.dtype, device: str
) -> tuple[nn.Module, nn.Module]:
    """Llama 3's proportions. Every block has the same random weights, in memory of its own."""
    from transformers import LlamaConfig, LlamaForCausalLM

    heads = max(size // 128, 4)
    config = LlamaConfig(
        vocab_size=128_256 * size // 4096,
        hidden_size=size,
        intermediate_size=size * 7 // 2,
        num_hidden_layers=1,
        num_attention_heads=heads,
        num_key_value_heads=heads // 4,
    )
    with torch.device(device):
        original = LlamaForCausalLM(config).to(dtype).eval().requires_grad_(False)
    for layer in original.model.layers.modules():
        if isinstance(layer, nn.Linear):
            _prune(layer.weight, sparsity, pattern)
    converted = copy.deepcopy(original)
    torch_spmm.sparsify(converted, report=None)
    for model in (original, converted):
        model.config.num_hidden_layers, blocks = depth, model.model.layers
        for number in range(1, depth):
            blocks.append(copy.deepcopy(blocks[0]))
            blocks[-1].self_attn.layer_idx = number
    return original, converted


@register("llama_decode", *KEYS, PATTERN, keys.count("blocks", 32))
def decode(point: Point, device: str) -> Workload:
    """One token for each of `width` sequences, by Transformers' own forward with a static cache."""
    from transformers import StaticCache

    dtype = PRECISIONS[point.dtype]
    original, converted = _models(
        point.size, point.blocks, point.sparsity, point.pattern, dtype, device
    )
    torch.manual_seed(1)
    tokens = torch.randint(point.size, (point.width, _PROMPT + 1), device=device)
    position = torch.full((point.width, 1), _PROMPT, device=device)
    mask = (torch.arange(2 * _PROMPT, device=device) <= _PROMPT).expand(point.width, 1, 1, -1)

    def calls(model: nn.Module) -> list[Callable[[], Tensor]]:
        cache = StaticCache(model.config, 2 * _PROMPT)  # type: ignore[arg-type]
        model(tokens[:, :-1], past_key_values=cache, logits_to_keep=1)
        lengths = [vars(layer)["cumulative_length"] for layer in cache.layers]

        def step() -> Tensor:
            torch._foreach_zero_(lengths)
            torch._foreach_add_(lengths, _PROMPT)  # so that every call decodes the same token
            logits: Tensor = model(tokens[:, -1:], mask, position, cache).logits
            return logits[:, 0]

        return [step]

    expected = calls(original)[0]()

    def check(logits: Tensor) -> None:
        if not (logits - expected).float().norm() <= 0.1 * expected.float().norm():
            raise ArithmeticError("its logits differ from the dense model's")

    kept = sum(
        int(each.count_nonzero()) for each in original.get_submodule("model.layers.0").parameters()
    )
    return Workload(
        2 * kept * point.blocks * point.width,
        kept * point.blocks * dtype.itemsize,
        Entrant(OURS, partial(calls, converted), check, "sparsify"),
        [Entrant("dense", partial(calls, original), check)],
        figures=partial(memory.of_model, converted, original),
    )
