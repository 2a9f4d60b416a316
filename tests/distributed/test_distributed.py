"""Sharded matrices, on processes that meet through a file."""

import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import torchrun
from support import arrays, assert_equal, assert_product, csr, random_csr, random_dense
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from torch_spmm.distributed import shard_rows

pytestmark = pytest.mark.whole_process

MATRICES = {
    "square": ([3, 0, 40, 1, 7] * 12, 60),
    "wide": ([5] * 20, 301),
    "one heavy row, so an empty shard": ([0, 500, 1], 9),
    "fewer rows and columns than ranks": ([4], 1),
    "no entries": ([0] * 7, 7),
}


def check_products(mesh):
    device = mesh.device_type
    for lengths, columns in MATRICES.values():
        for dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16):
            a = random_csr(lengths, columns, dtype=dtype)
            sharded, a = shard_rows(a, mesh), a.to(device)
            b = random_dense(5, columns, device=device, dtype=dtype).t()
            for result in (
                sharded @ b,
                sharded(b[sharded.b_rows], sharded=True),
                sharded @ distribute_tensor(b.contiguous(), mesh, [Shard(0)]),
                sharded @ distribute_tensor(b.contiguous(), mesh, [Replicate()]),
            ):
                assert_product(sharded.gather(result), a, b)
            vector = sharded(b[sharded.b_rows, 0], sharded=True)
            assert_product(sharded.gather(vector), a, b[:, 0])
        assert abs(sharded.to_local()._nnz() - sum(lengths) / mesh.size()) <= max(lengths) + 1


def check_own_rows_and_traffic(mesh):
    """The last of several ranks brings no rows; the others need one row of each neighbour."""
    device, rank, ranks = mesh.device_type, mesh.get_local_rank(), mesh.size()
    filled = max(ranks - 1, 1)
    band = torch.randn(10 * filled, 10 * filled).triu(-1).tril(1)
    sharded = shard_rows(band[10 * rank : 10 * rank + 10].to_sparse(), mesh, local=True)
    assert sharded.shape == band.shape
    neighbours = (rank < filled) * ((rank > 0) + (rank < filled - 1))
    assert sharded.traffic() == (neighbours, neighbours)
    x = torch.randn(len(band), 3)
    h = x[sharded.b_rows].to(device).requires_grad_()
    twice = sharded.gather(sharded(sharded(h, sharded=True), sharded=True))
    torch.testing.assert_close(twice.cpu(), band @ (band @ x))
    with pytest.raises(RuntimeError, match="forward only"):
        twice.sum().backward()
    with torch.autocast(device, torch.bfloat16):
        assert sharded(h, sharded=True).dtype == torch.bfloat16


def check_numerics(mesh):
    """The two parts would overflow float16 apart, and the NaN is in a row that no entry needs."""
    a = csr([0, 2], [0, 5], [300, -299], (1, 6), dtype=torch.float16)
    b = torch.tensor([300, torch.nan, 0, 0, torch.nan, 300], device=mesh.device_type).half()
    sharded = shard_rows(a, mesh)
    assert_equal(sharded.gather(sharded(b[sharded.b_rows], sharded=True)), [300])


def check_errors(mesh):
    rank, a = mesh.get_local_rank(), random_csr([2] * 6, 6)
    with pytest.raises(RuntimeError, match="expected b to be dense, with 6 rows"):
        shard_rows(a, mesh) @ torch.ones(5, 2, device=mesh.device_type)
    if mesh.size() > 1:
        with pytest.raises(RuntimeError, match=r"rank 1 has torch\.float32 2 x 7"):
            shard_rows(random_csr([1, 1], 6 + rank), mesh, local=True)
        with pytest.raises(RuntimeError, match="entries differ"):
            shard_rows(a * (rank + 1), mesh)
    arrays(a)[1][3] = 6 if rank == 0 else 0
    with pytest.raises(RuntimeError, match="rank 0 is invalid" if rank else "row 1 has column 6"):
        shard_rows(a, mesh)


def check_disagreements(mesh):
    """Every rank raises, so none waits, and the next call works."""
    rank, device = mesh.get_local_rank(), mesh.device_type
    a = random_csr([2] * 6, 6)
    sharded, other = shard_rows(a, mesh), shard_rows(a * 2, mesh)
    b = torch.ones(6, 4, device=device)
    own, y = b[sharded.b_rows], sharded @ b
    last = rank == mesh.size() - 1
    for wrong in (b[:0].t(), own.double(), own.to_sparse(), None):
        with pytest.raises((RuntimeError, TypeError), match="expected b" if last else "is invalid"):
            sharded(wrong if last else own, sharded=True)
    with pytest.raises(RuntimeError, match="rows of a result" if last else "is invalid"):
        sharded.gather(y.repeat(2, 1) if last else y)

    def under_autocast():
        with torch.autocast(device, torch.bfloat16, enabled=last):
            sharded(own, sharded=True)

    for call in (
        lambda: sharded(own[:, : 4 - last], sharded=True),
        lambda: sharded(own[:, 0] if last else own[:, :1], sharded=True),
        lambda: (other if last else sharded)(own, sharded=True),
        lambda: sharded.gather(y.double() if last else y),
        lambda: sharded.gather(y[:, last:]),
        lambda: sharded.traffic() if last else sharded(own, sharded=True),
        under_autocast,
    )[: 7 * (mesh.size() > 1)]:
        with pytest.raises(RuntimeError, match="expected all ranks to make the same call"):
            call()
    assert_product(sharded.gather(sharded(own, sharded=True)), a.to(device), b)


def check_one_matrix(mesh):
    rank = mesh.get_local_rank()
    for differing in (
        torch.eye(6).roll(rank, 1).to_sparse_csr(),
        csr(range(7), range(6), torch.arange(6).roll(rank), (6, 6)),
        csr([0, 1, 2 + rank, 6, 7], range(7), [1] * 7, (4, 7)),
    )[: 3 * (mesh.size() > 1)]:
        with pytest.raises(RuntimeError, match="entries differ"):
            shard_rows(differing, mesh)
    order = torch.arange(3).roll(rank)
    weights = (order + 1.0).requires_grad_()
    sharded = shard_rows(csr([0, 3], order, weights, (1, 3)), mesh)
    b = torch.tensor([1.0, 10, 100], device=mesh.device_type)
    for result in (sharded @ b, sharded(b[sharded.b_rows], sharded=True)):
        assert_equal(sharded.gather(result), [321])
        with pytest.raises(RuntimeError, match="forward only"):
            (result.sum() + weights.sum()).backward()


def one_rank(rank, ranks, device, meeting):
    backend, limit = "nccl" if device == "cuda" else "gloo", timedelta(seconds=120)
    dist.init_process_group(backend, f"file://{meeting}", limit, ranks, rank)
    mesh = init_device_mesh(device, (ranks,))
    torch.set_num_threads(1)
    checks = [check_products, check_own_rows_and_traffic, check_numerics, check_errors]
    for check in [*checks, check_disagreements, check_one_matrix]:
        torch.manual_seed(0)
        check(mesh)
    dist.barrier()
    dist.destroy_process_group()
    if backend == "gloo":
        # DTensor keeps the mesh, and so gloo's workers, which can abort Python as it shuts down.
        os._exit(0)


@pytest.mark.parametrize(
    ("ranks", "device"), [(2, "cpu"), (3, "cpu"), pytest.param(1, "cuda", marks=pytest.mark.cuda)]
)
def test_on_several_ranks(tmp_path, monkeypatch, ranks, device):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(one_rank, (ranks, device, tmp_path / "meeting"), ranks)


def test_the_example_under_torchrun():
    printed = torchrun("-m", "examples.sharded", "--nodes=1000")
    assert printed.count("receives 200 rows in each product; the result is right") == 2
