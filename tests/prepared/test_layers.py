"""SparseLinear and GraphAggregate compute what they should."""

import pytest
import scipy.sparse
import torch
from support import Y, assert_equal, csr, random_dense, random_pruned, small_a, small_x
from torch.nn.utils import prune
from torch_geometric import EdgeIndex
from torch_geometric.nn import GCNConv, SimpleConv

import torch_spmm
from torch_spmm.nn import GraphAggregate, SparseLinear


@pytest.mark.parametrize("shape", [(), (1,), (0,), (16,), (3, 5), (700,)])
@pytest.mark.parametrize("density", [0, 0.003, 0.1, 0.6])
@pytest.mark.parametrize("activation", [None, "relu", "gelu"])
def test_linear_matches_nn_linear(device, dtype, shape, density, activation):
    weight = random_pruned(90, 136, density, device, dtype)
    bias, x = (random_dense(*each, device=device, dtype=dtype) for each in ((90,), (*shape, 136)))
    expected = torch.nn.functional.linear(x.double(), weight.to_dense().double(), bias.double())
    expected = getattr(torch.nn.functional, activation)(expected) if activation else expected
    result = SparseLinear(weight, bias, activation=activation)(x)
    slack = 16 * torch.finfo(dtype).eps
    torch.testing.assert_close(result, expected.to(dtype), rtol=slack, atol=4 * slack)
    assert result.is_contiguous()


@pytest.mark.parametrize("allow_dense", [False, True])
def test_linear_takes_any_strides_and_autocast(device, allow_dense):
    layer = SparseLinear(small_a(device), allow_dense=allow_dense)
    assert_equal(layer(small_x(device).t()), torch.tensor(Y).t())
    with torch.autocast(device, dtype=torch.bfloat16):
        result = layer(small_x(device).t())
    assert result.dtype == torch.bfloat16
    assert_equal(result, torch.tensor(Y).t())


def test_linear_holds_canonical_arrays():
    layer = SparseLinear(csr([0, 3], [1, 0, 1], [2, 3, 5], (1, 200)))
    assert (layer.matrix.col.tolist(), layer.state_dict()["weight"].tolist()) == ([0, 1], [3, 7])
    assert_equal(layer.weight[:, :3], [[3, 7, 0]])


def test_from_dense_sees_masks_and_changes_since_the_last_forward(device):
    linear = torch.nn.Linear(20, 10, device=device)
    prune.l1_unstructured(linear, "weight", 0.9)
    prune.l1_unstructured(linear, "bias", 0.5)
    with torch.no_grad():
        linear.weight_orig.mul_(3)
    layer, x = SparseLinear.from_dense(linear), random_dense(4, 20, device=device)
    assert layer.weight.count_nonzero() == 20
    torch.testing.assert_close(layer(x), linear(x).detach())


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_aggregation_matches_pyg(device, reduce):
    edges, weights = torch.randint(40, (2, 300), device=device), torch.rand(300, device=device)
    x, bias = random_dense(45, 12, device=device), random_dense(12, device=device)
    layer = GraphAggregate.from_edge_index(
        edges, 45, weights, reduce=reduce, bias=bias, activation="relu"
    )
    expected = (SimpleConv(aggr=reduce)(x, edges, weights) + bias).relu()
    torch.testing.assert_close(layer(x), expected)
    torch.testing.assert_close(layer(torch.stack([x, x]))[1], expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_gcn_normalisation_matches_pyg(device, weighted):
    """With repeated edges, self loops and isolated nodes."""
    edges = torch.randint(15, (2, 200))
    weights = torch.rand(200) if weighted else None
    convolution, x = GCNConv(6, 6, bias=False), torch.randn(18, 6)
    expected = convolution(x, edges, weights).detach()
    layer = GraphAggregate.from_edge_index(
        edges.to(device), 18, weights.to(device) if weighted else None, normalize="gcn"
    )
    torch.testing.assert_close(layer(convolution.lin(x).detach().to(device)).cpu(), expected)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
def test_gcn_normalisation_of_a_sparse_tensor_adds_to_its_loops(device, layout):
    a = (torch.rand(12, 12) * (torch.rand(12, 12) < 0.5)).to_sparse(layout=layout)
    convolution, x = GCNConv(6, 6, bias=False).requires_grad_(False), torch.randn(12, 6)
    layer = GraphAggregate(a.to(device), normalize="gcn")
    torch.testing.assert_close(layer(convolution.lin(x).to(device)).cpu(), convolution(x, a))


@pytest.mark.parametrize(
    ("size", "shape"),
    [((5, 5), (5, 5)), ((3, 7), (7, 3)), ((5, None), (5, 5)), ((None, None), (3, 3))],
)
def test_an_edge_index_brings_its_size(device, size, shape):
    edges = EdgeIndex([[0, 1], [1, 2]], sparse_size=size, device=device)
    a = torch_spmm.from_edge_index(edges)
    assert a.shape == GraphAggregate.from_edge_index(edges).matrix.shape == shape
    assert a.to_dense().nonzero().tolist() == [[1, 0], [2, 1]]
    assert torch_spmm.from_edge_index(edges, 9).shape == (9, 9)


@pytest.mark.parametrize("first", [570_000_000, 1_200_000_000_000_000_001])
def test_huge_ids_are_refused_or_renumbered(device, first):
    edges = torch.tensor([[2, 0, 7], [0, 7, 2]], device=device) + first
    with pytest.raises(ValueError, match=rf"the id {first + 7} among 3 edges.*renumber=True"):
        torch_spmm.from_edge_index(edges)
    a, ids = torch_spmm.from_edge_index(edges, renumber=True)
    assert (ids - first).tolist() == [0, 2, 7]
    assert_equal(a.to_dense(), [[0, 1, 0], [0, 0, 1], [1, 0, 0]])


@pytest.mark.parametrize("kind", [scipy.sparse.coo_array, scipy.sparse.csr_array])
def test_true_stored_twice_is_one(device, kind):
    places = ([0, 0, 0], [1, 1, 0]) if kind is scipy.sparse.coo_array else None
    data = [True, True, False]
    matrix = kind((data, places) if places else (data, [1, 1, 0], [0, 3]), shape=(1, 2))
    assert_equal(torch_spmm.from_scipy(matrix, device=device).to_dense(), [[0, 1]])
    assert matrix.nnz == 3


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil"])
def test_from_scipy(form):
    matrix = scipy.sparse.csr_array(small_a().to_dense().long().numpy()).asformat(form)
    assert_equal(GraphAggregate.from_scipy(matrix)(small_x()), Y)
    assert torch_spmm.from_scipy(matrix.astype("float64")).dtype == torch.float64


def test_a_bipartite_graph_and_one_without_edges():
    a = torch_spmm.from_edge_index(torch.tensor([[0, 2], [1, 1]]), (3, 2))
    assert_equal(a.to_dense(), [[0, 0, 0], [1, 0, 1]])
    lonely = GraphAggregate.from_edge_index(torch.zeros(2, 0, dtype=torch.long), 4, normalize="gcn")
    assert_equal(lonely(small_x()), small_x())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SparseLinear(small_a(), torch.ones(4)), "a bias of 3 elements, but got 4"),
        (lambda: SparseLinear(small_a(), activation="tanh"), "activation in .*'tanh'"),
        (lambda: SparseLinear(small_a())(small_x()), r"4 features, but got shape \[4, 2\]"),
        (
            lambda: SparseLinear(small_a())(small_x().t().double()),
            "dtype.*, Float, but got Double",
        ),
        (lambda: SparseLinear.from_dense(torch.nn.ReLU()), "an nn.Linear, but got ReLU"),
        (lambda: GraphAggregate(small_a(), reduce="prod"), "reduce in .*'prod'"),
        (lambda: GraphAggregate(small_a(), normalize="gcn"), "a square adjacency.*3 x 4"),
        (lambda: GraphAggregate(-2 * torch.eye(2), normalize="gcn"), "no negative degree"),
        (lambda: GraphAggregate(small_a(), bias=torch.ones(1))(small_x()), "the bias's 1 features"),
        (lambda: GraphAggregate.from_edge_index(torch.tensor([[0], [5]]), 3), "row 5, column 0"),
        (lambda: GraphAggregate.from_edge_index(torch.ones(5, 2).long()), r"shape \(2, E\)"),
        (lambda: GraphAggregate.from_scipy(small_x()), "a SciPy sparse matrix, but got Tensor"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=f"expected .*{message}"):
        call()


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize("norm", [torch.nn.utils.weight_norm, torch.nn.utils.spectral_norm])
def test_from_dense_sees_a_normalised_weight_as_the_next_forward_will(norm):
    linear, x = norm(torch.nn.Linear(5, 4)).eval(), torch.randn(3, 5)
    linear.load_state_dict(norm(torch.nn.Linear(5, 4)).state_dict())
    layer = SparseLinear.from_dense(linear)
    torch.testing.assert_close(layer(x), linear(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_weight": [1.0]}, "edge_weight to be a tensor"),
        ({"edge_weight": torch.tensor([1j])}, "a real weight for each of 1 edges.*complex"),
        ({"num_nodes": (2, -1)}, "num_nodes not to be negative"),
    ],
)
def test_bad_edges(options, message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=f"expected {message}"):
        torch_spmm.from_edge_index(torch.tensor([[0], [1]]), **options)


def test_explain_follows_autocast(device):
    a, x = random_pruned(256, 256, 0.1, device), torch.randn(256, 256, device=device)
    kinds = torch.clone, torch_spmm.prepare, lambda a: torch_spmm.nn.SpikeLinear(a.to_dense())
    for make in kinds:
        expected, matrix = torch_spmm.explain(make(a.bfloat16()), x.bfloat16()), make(a)
        with torch.autocast(device, torch.bfloat16):
            assert torch_spmm.explain(matrix, x.bfloat16()).kernel == expected.kernel
