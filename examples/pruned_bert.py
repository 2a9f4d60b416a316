"""A magnitude-pruned Hugging Face BERT, beside its own dense forward."""

import argparse
import copy
from collections.abc import Sequence

import torch
from torch.nn.utils import prune
from transformers import AutoModel, BertConfig

import torch_spmm

from .compare import compare


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a pretrained model's name; by default, random weights")
    parser.add_argument("--layers", type=int, default=12, help="of the model with random weights")
    parser.add_argument("--kept", type=float, default=0.05, help="the share of weights to keep")
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(arguments)

    if options.model:
        dense = AutoModel.from_pretrained(options.model)
    else:
        dense = AutoModel.from_config(BertConfig(num_hidden_layers=options.layers))  # type: ignore[no-untyped-call]
    dense = dense.to(options.device).eval()
    for module in dense.modules():
        if isinstance(module, torch.nn.Linear):
            prune.l1_unstructured(module, "weight", amount=1 - options.kept)
            prune.remove(module, "weight")  # or the dense model would pay for its masks

    length = min(options.tokens, 128)
    tokens = torch.randint(1000, (options.tokens // length, length), device=options.device)
    report: list[str] = []
    sparse = torch_spmm.sparsify(copy.deepcopy(dense), batch=tokens.numel(), report=report.append)
    print(f"Converted {sum(': converted' in line for line in report)} layers; {report[-1]}.")
    compare(
        "dense", lambda: dense(tokens).last_hidden_state, lambda: sparse(tokens).last_hidden_state
    )


if __name__ == "__main__":
    main()
