"""A two-layer GCN on a random graph, beside PyTorch Geometric's GCNConv."""

import argparse
from collections.abc import Sequence

import torch
from torch_geometric.nn import GCNConv

from torch_spmm.nn import GraphAggregate

from .compare import compare


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(arguments)
    nodes = options.nodes

    with torch.device(options.device):
        edges = torch.randint(nodes, (2, 16 * nodes))
        x = torch.randn(nodes, 128)
        first, second = GCNConv(128, 64, cached=True), GCNConv(64, 16, cached=True)
    for convolution in (first, second):
        torch.nn.init.normal_(convolution.bias)  # it starts at zero, which would check nothing

    model = torch.nn.Sequential(
        first.lin,
        GraphAggregate.from_edge_index(
            edges, nodes, normalize="gcn", bias=first.bias, activation="relu"
        ),
        second.lin,
        GraphAggregate.from_edge_index(edges, nodes, normalize="gcn", bias=second.bias),
    )
    compare("GCNConv (cached)", lambda: second(first(x, edges).relu(), edges), lambda: model(x))


if __name__ == "__main__":
    main()
