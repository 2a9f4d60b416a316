"""Counts the triangles of a random graph with a masked sparse product, and checks with SciPy."""

import argparse
import sys
from collections.abc import Sequence

import scipy.sparse
import torch
from torch import Tensor

import torch_spmm


def lower_triangle(edges: Tensor, nodes: int) -> Tensor:
    """Each undirected edge once, from its lower node to its higher, with a weight of 1."""
    low, high = edges.aminmax(dim=0)
    keys = (high * nodes + low)[low != high].unique()
    ones = torch.ones(len(keys), dtype=torch.float64, device=keys.device)
    return torch_spmm.from_edge_index(torch.stack([keys % nodes, keys // nodes]), nodes, ones)


def count_triangles(lower: Tensor) -> int:
    """Entry (i, j) of L @ L.T counts the neighbours that i and j share below both."""
    return int(torch.ops.spmm.spgemm(lower, lower.t(), mask=lower).values().sum())


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(arguments)
    nodes = options.nodes

    # A few nodes have many neighbours, as in social graphs.
    edges = (
        (torch.rand(2, 16 * nodes, device=options.device) ** 2 * nodes).long().clamp(max=nodes - 1)
    )
    lower = lower_triangle(edges, nodes)
    found = count_triangles(lower)

    arrays = (lower.values(), lower.col_indices(), lower.crow_indices())
    matrix = scipy.sparse.csr_array(tuple(each.cpu().numpy() for each in arrays), lower.shape)
    expected = int((matrix @ matrix).multiply(matrix).sum())
    print(f"{found} triangles among {lower._nnz()} edges; SciPy counts {expected}")
    if found != expected:
        sys.exit("the counts differ")


if __name__ == "__main__":
    main()
