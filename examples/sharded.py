"""Smooths features over a graph that no rank holds whole.

torchrun --standalone --nproc-per-node 2 -m examples.sharded
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh

import torch_spmm

STEPS = torch.tensor([-100, -1, 0, 1, 100])


def ring_rows(first: int, end: int, nodes: int) -> Tensor:
    """Rows of a ring on which each node takes the mean of five near it."""
    col = (torch.arange(first, end)[:, None] + STEPS).flatten() % nodes
    crow, values = torch.arange(end - first + 1) * len(STEPS), torch.full(col.shape, 1 / len(STEPS))
    return torch.sparse_csr_tensor(crow, col, values, (end - first, nodes), check_invariants=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=100_000)
    nodes = parser.parse_args().nodes
    if "RANK" not in os.environ:
        parser.error("start this with torchrun")
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    device = "cuda" if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]) else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    mesh = init_device_mesh(device, (ranks,))

    own = ring_rows(nodes * rank // ranks, nodes * (rank + 1) // ranks, nodes)
    a = torch_spmm.distributed.shard_rows(own, mesh, local=True)
    x = torch.randn(nodes, 16, generator=torch.Generator().manual_seed(0))
    h = x[a.b_rows].to(device)
    for _ in range(3):
        h = a(h, sharded=True)
        x = torch.stack([x.roll(-step, 0) for step in STEPS.tolist()]).mean(0)

    torch.testing.assert_close(a.gather(h).cpu(), x)
    print(f"{a} receives {a.traffic()[1]} rows in each product; the result is right")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
