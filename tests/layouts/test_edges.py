"""From an edge_index to CSR arrays and their weights."""

import pytest
import torch
from support import arrays, assert_equal, captured
from torch_geometric import EdgeIndex

import torch_spmm

ops = torch.ops.spmm


def _edges(count, sources, targets, device):
    return torch.stack([torch.randint(sources, (count,)), torch.randint(targets, (count,))]).to(
        device
    )


def _assert_graph(found, edges, rows, loops):
    every = torch.cat([edges.long(), torch.arange(loops, device=edges.device).expand(2, -1)], 1)
    row, order = every[1].sort(stable=True)
    crow = torch.searchsorted(row, torch.arange(rows + 1, device=row.device))
    for own, expected in zip(found, (crow, every[0, order], row, order), strict=True):
        assert_equal(own, expected)


@pytest.mark.parametrize("index", [torch.int32, torch.int64])
@pytest.mark.parametrize("loops", [0, 1])
@pytest.mark.parametrize(
    ("count", "sources", "targets"),
    [(0, 3, 5), (9, 1, 1), (50, 900, 257), (30_000, 40, 256), (30_000, 9000, 70_000)],
)
def test_rows_keep_the_order_of_their_edges(device, index, loops, count, sources, targets):
    edges, loops = _edges(count, sources, targets, device).to(index), loops * min(sources, targets)
    sizes = targets, sources, loops
    for given, reverses in (edges, False), (edges.flip(0).t().contiguous().t(), True):
        _assert_graph(ops._edges_as_csr(given, *sizes, reverses, False), edges, targets, loops)
    edges = edges[:, edges[1].argsort()]
    _assert_graph(ops._edges_as_csr(edges, *sizes, False, True), edges, targets, loops)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_parked_loops(device, is_sorted):
    edges = torch.tensor([[0, 1, 1, 1], [0, 0, 1, 1]], device=device)
    crow, col, _, order = ops._edges_as_csr(edges, 2, 2, 2, False, is_sorted, True)
    assert (crow.tolist(), col.tolist()) == ([0, 2, 3, 6], [1, 0, 1, 0, 1, 1])
    assert order.tolist() == [1, 4, 5, 0, 2, 3]


def test_columns_past_32_bits(device):
    edges = torch.tensor([[1 << 33, 5, 7], [2, 0, 2]], device=device)
    found = ops._edges_as_csr(edges, 3, 1 << 34, 0, False, False)
    assert [each.tolist() for each in found] == [
        [0, 1, 1, 3],
        [5, 1 << 33, 7],
        [0, 2, 2],
        [1, 0, 2],
    ]


def test_the_order_sets_weights_as_the_edges_have_them(device):
    edges, weights = _edges(500, 30, 30, device), torch.randn(500, device=device)
    a, order = torch_spmm.from_edge_index(edges, 30, weights, return_order=True)
    assert torch.equal(a.values(), weights[order])
    assert torch.equal(a.col_indices(), edges[0, order])
    _, ids, same = torch_spmm.from_edge_index(edges * 1000, renumber=True, return_order=True)
    assert torch.equal(ids, edges.unique() * 1000)
    assert torch.equal(same, order)


@pytest.mark.parametrize("by", ["row", "col"])
def test_a_sorted_edge_index(device, by):
    edges, _ = EdgeIndex(_edges(500, 30, 40, device), sparse_size=(31, 42)).sort_by(by)
    a, plain = (torch_spmm.from_edge_index(*x) for x in ([edges], [edges.as_tensor(), (31, 42)]))
    assert a.shape == (42, 31)
    assert all(torch.equal(*pair) for pair in zip(arrays(a), arrays(plain), strict=True))


@pytest.mark.parametrize(
    ("edges", "is_sorted", "message"),
    [
        ([[0, 3], [1, 1]], False, "an index in edge_index is negative, or not below"),
        ([[0, 1], [1, -1]], False, "an index in edge_index is negative, or not below"),
        ([[0, 1], [2, 1]], True, "marked as sorted is not"),
        ([0, 1], False, r"shape \(2, E\)"),
    ],
)
def test_bad_edges(device, edges, is_sorted, message):
    with torch.sparse.check_sparse_tensor_invariants(), pytest.raises(RuntimeError, match=message):
        ops._edges_as_csr(torch.tensor(edges, device=device), 3, 3, 0, False, is_sorted)


@pytest.mark.parametrize("in_float64", [False, True])
def test_weights_and_their_scaling(device, in_float64):
    """The rows hold the edges (1, 0) and (0, 0); (0, 1); and none. Each then gets a loop."""
    edges = torch.tensor([[1, 0, 0], [0, 1, 0]], device=device)
    crow, col, row, order = ops._edges_as_csr(edges, 3, 3, 3, False, False)
    plain = ops._entry_weights(row, col, order, None, 3, 1, 2, -7, in_float64)
    assert_equal(plain, [1, -7, 2, 1, 2, 2])
    given = torch.tensor([1, 15, 2, 1, 1, 0], device=device).half()
    weights = ops._entry_weights(row, col, order, given, 3, 0, 0, None, in_float64)
    assert weights.dtype == (torch.float64 if in_float64 else torch.float32)
    assert_equal(weights, [1, 2, 1, 15, 1, 0])
    with torch.autocast(device):
        scaled = ops._scaled_by_degree(crow, row, col, weights)
    assert_equal(scaled, [1 / 8, 2 / 4, 1 / 4, 15 / 8, 1 / 16, 0])


def test_fakes(device):
    arguments = _edges(20, 5, 5, device), 5, 5, 5, False, False
    crow, col, row, order = ops._edges_as_csr(*arguments)
    weights = torch.rand(25, device=device)
    for op, given in (
        (ops._edges_as_csr, arguments),
        (ops._edges_as_csr, (*arguments, True)),
        (ops._entry_weights, (row, col, order, weights, 5, 1, 1, 0, True)),
        (ops._scaled_by_degree, (crow, row, col, weights)),
    ):
        torch.library.opcheck(op, given, test_utils=("test_schema", "test_faketensor"))


@pytest.mark.cuda
def test_it_does_not_wait_for_the_device():
    edges = _edges(100_000, 5000, 5000, "cuda")
    replay = captured(lambda: ops._edges_as_csr(edges, 5000, 5000, 5000, False, False))
    edges.copy_(_edges(100_000, 5000, 300, "cuda"))
    _assert_graph(replay(), edges, 5000, 5000)
