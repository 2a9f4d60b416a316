"""An unchanged PyTorch Geometric model on a random graph, before and after convert_gnn."""

import argparse
import copy
from collections.abc import Sequence

import torch
from torch_geometric.nn import GAT, GCN, GIN, GraphSAGE

import torch_spmm

from .compare import compare

MODELS = {"gat": GAT, "gcn": GCN, "gin": GIN, "sage": GraphSAGE}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="gat")
    parser.add_argument("--nodes", type=int, default=50_000)
    parser.add_argument("--degree", type=int, default=20, help="edges for each node")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(arguments)

    heads = {"heads": 8} if options.model == "gat" else {}
    original = MODELS[options.model](128, 128, num_layers=3, **heads).to(options.device).eval()
    converted = torch_spmm.convert_gnn(copy.deepcopy(original))

    x = torch.randn(options.nodes, 128, device=options.device)
    edges = torch.randint(options.nodes, (2, options.degree * options.nodes), device=x.device)
    compare("PyG", lambda: original(x, edges), lambda: converted(x, edges), memory_on=x.device)


if __name__ == "__main__":
    main()
