"""PageRank of a random graph, as one CUDA graph where there is a GPU, beside torch.sparse."""

import argparse
from collections.abc import Sequence

import torch
from torch import Tensor

import torch_spmm

from .compare import compare

DAMPING = 0.85


def random_links(nodes: int, device: str) -> tuple[Tensor, Tensor]:
    """The chances of following each link, in the row of its target; and 1 for each dead end."""
    edges = (torch.rand(2, 8 * nodes, device=device) ** 2 * nodes).long().clamp(max=nodes - 1)
    keys = (edges[1] * nodes + edges[0]).unique()
    sources, targets = keys % nodes, keys // nodes
    degrees = sources.bincount(minlength=nodes)
    links = torch_spmm.from_edge_index(torch.stack([sources, targets]), nodes, 1 / degrees[sources])
    return links, (degrees == 0).float()


def ranks_by_torch(links: Tensor, dead_ends: Tensor, steps: int) -> Tensor:
    ranks = torch.ones_like(dead_ends)
    for _ in range(steps):
        jumps = 1 - DAMPING + DAMPING * dead_ends.dot(ranks) / len(ranks)
        ranks = jumps.add(links @ ranks, alpha=DAMPING)
    return ranks


class Solver:
    """The ranks have a mean of 1. A step allocates no result, and no number leaves the device."""

    def __init__(self, links: Tensor, dead_ends: Tensor, steps: int) -> None:
        self.links, self.steps = torch_spmm.prepare(links, n=1), steps
        self.stranded = DAMPING / len(dead_ends) * dead_ends[None]
        self.one, self.jumps = dead_ends.new_ones(1), dead_ends.new_empty(1)
        self.vectors = torch.empty_like(dead_ends), torch.empty_like(dead_ends)
        self.graph = torch.cuda.CUDAGraph() if links.is_cuda else None
        if self.graph is not None:
            self.iterate()  # cuBLAS sets itself up in its first call, which cannot be captured
            with torch.cuda.graph(self.graph):
                self.iterate()

    def iterate(self) -> None:
        ranks, following = self.vectors
        ranks.fill_(1)
        for _ in range(self.steps):
            torch.addmv(self.one, self.stranded, ranks, beta=1 - DAMPING, out=self.jumps)
            torch_spmm.addmm(
                self.one, self.links, ranks, beta=self.jumps, alpha=DAMPING, out=following
            )
            ranks, following = following, ranks

    def __call__(self) -> Tensor:
        if self.graph is None:
            self.iterate()
        else:
            self.graph.replay()
        return self.vectors[self.steps % 2]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(arguments)
    problem = *random_links(options.nodes, options.device), options.steps
    compare("torch.sparse", lambda: ranks_by_torch(*problem), Solver(*problem))


if __name__ == "__main__":
    main()
