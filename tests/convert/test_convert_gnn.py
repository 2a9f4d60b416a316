"""Each converted convolution against PyG's, by option and by form of the graph."""

import copy

import pytest
import torch
from gnn_support import (
    LAYERS,
    NODES,
    WIDTH,
    assert_same,
    calls_of_pyg,
    check,
    converted,
    edges,
    layer,
    random,
    report_of,
    weights_for,
)
from torch.nn.utils import prune
from torch_geometric import EdgeIndex
from torch_geometric.nn import Linear, aggr

import torch_spmm

pytestmark = pytest.mark.filterwarnings("ignore:Converting sparse tensor to CSR")

ATTENTION = ("gat", "gatv2", "transformer")
BIPARTITE = [name for name in LAYERS if name != "gcn"]
every_layer = pytest.mark.parametrize("name", LAYERS)

_GAT_OPTIONS = [
    {"heads": 3},
    {"heads": 3, "concat": False},
    {"heads": 2, "add_self_loops": False},
    {"negative_slope": 0.7, "dropout": 0.5},
    {"heads": 2, "residual": True, "bias": False},
    {"heads": 2, "residual": True, "concat": False},
]
OPTIONS = {
    "gcn": [
        *({"improved": True}, {"add_self_loops": False}, {"normalize": False}, {"bias": False}),
        *({"normalize": False, "aggr": each} for each in ("mean", "max")),
        {"cached": True},
    ],
    "sage": [
        *({"aggr": each} for each in ("sum", "max", "min")),
        *({"normalize": True}, {"root_weight": False}, {"project": True}, {"bias": False}),
    ],
    "gin": [{"eps": 0.3}, {"eps": -1.0}, {"train_eps": True, "aggr": "mean"}, {"aggr": "max"}],
    "graph": [{"aggr": "mean"}, {"aggr": "max"}, {"bias": False}],
    "gat": _GAT_OPTIONS,
    "gatv2": [*_GAT_OPTIONS, {"heads": 2, "share_weights": True}],
    "transformer": [
        *({"heads": 3}, {"heads": 3, "concat": False}, {"root_weight": False}, {"bias": False}),
        *({"heads": 2, "beta": True}, {"heads": 2, "beta": True, "concat": False}),
        {"dropout": 0.5},
    ],
}
every_option = pytest.mark.parametrize(
    ("name", "options"),
    [
        pytest.param(name, each, id="-".join([name, *(f"{k}={v}" for k, v in each.items())]))
        for name, listed in OPTIONS.items()
        for each in ({}, *listed)
    ],
)


def matrix(device, sources=NODES, targets=NODES):
    """Coalesced COO, with a row for each target."""
    index = edges(device, sources, targets)
    return torch.sparse_coo_tensor(index.flip(0), weights_for(index), (targets, sources)).coalesce()


@every_option
def test_options_on_edges(device, name, options):
    x, index = random(device), edges(device)
    for outputs in (3, WIDTH, 12):  # the product goes before or after the linear layer
        original = layer(name, device, outputs=outputs, **options)
        check(original, x, index)
        if name in ("gcn", "graph"):
            original.reset_parameters()
            check(original, x, index, weights_for(index))
    check(layer(name, device, flow="target_to_source", **options), x, index)


@every_option
def test_options_on_matrices(device, name, options):
    """PyG runs on the CPU, as it lacks some reductions of a matrix on a GPU."""
    x, coo = random("cpu"), matrix("cpu")
    original = layer(name, "cpu", outputs=4, **options)
    csr = coo.to_sparse_csr()
    prepared = torch_spmm.prepare(csr.to(device))
    transposed = torch_spmm.prepare(coo.t().to(device)).T
    with torch.no_grad():
        for ours, theirs in [
            *((each.to(device), each) for each in (coo, csr)),
            *((each, csr) for each in (prepared, transposed)),
        ]:
            with calls_of_pyg() as calls:
                result = converted(original).to(device)(x.to(device), ours)
            assert not calls
            assert_same(result.cpu(), copy.deepcopy(original)(x, theirs))


@every_layer
def test_a_csr_matrix_with_repeats_and_unsorted_columns(device, name):
    index = edges("cpu")
    a = torch_spmm.from_edge_index(index, NODES, weights_for(index))
    original, x = layer(name, "cpu"), random("cpu")
    with torch.no_grad():
        with calls_of_pyg() as calls:
            result = converted(original).to(device)(x.to(device), a.to(device))
        assert not calls
        assert_same(result.cpu(), original(x, a))


@pytest.mark.parametrize("name", ["gcn", "gat", "gatv2"])
def test_coo_that_is_only_marked_as_coalesced(device, name):
    """PyG leaves an uncoalesced tensor so, for the next layer."""
    index = edges(device)
    a = torch.sparse_coo_tensor(index, weights_for(index), (NODES, NODES))._coalesced_(True)
    check(layer(name, device), random(device), a)


@pytest.mark.parametrize("name", ["sage", "gin", "graph"])
def test_csc(device, name):
    check(layer(name, device, aggr="sum"), random(device), matrix(device).to_sparse_csc())


def test_uncoalesced_coo_and_weights_beside_a_matrix_are_left(device):
    x, coo = random(device), matrix(device)
    unmarked = torch.sparse_coo_tensor(coo.indices(), coo.values(), coo.shape)
    check(layer("graph", device), x, unmarked, served=False)
    check(layer("graph", device), x, coo.to_sparse_csr(), 2 * coo.values(), served=False)


@every_layer
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_edge_index_objects(device, name, flow):
    original, x = layer(name, device, flow=flow), random(device)
    ours, index = converted(original), EdgeIndex(edges(device), sparse_size=(NODES, NODES))
    for each in (index, EdgeIndex(edges(device)), index.sort_by("row")[0], index.sort_by("col")[0]):
        is_fused = name == "graph" and each.is_sorted_by_col
        if is_fused and flow == "target_to_source":
            check(original.float(), x.float(), each, served=False)
            continue
        with torch.no_grad():
            with calls_of_pyg() as calls:
                result = ours(x, each)
            assert not calls
            assert_same(result, original(x, each.as_tensor()))
    check(layer(name, device).float(), x.float(), index.sort_by("col")[0])


def test_the_order_of_an_edge_index_is_used_and_checked():
    wrong = EdgeIndex(edges("cpu"), sparse_size=(NODES, NODES), sort_order="col")
    with pytest.raises(RuntimeError, match="marked as sorted is not"):
        converted(layer("sage", "cpu"))(random("cpu"), wrong)


@pytest.mark.parametrize("name", BIPARTITE)
@pytest.mark.parametrize(("sources", "targets"), [(13, 6), (6, 13)])
def test_bipartite(device, name, sources, targets):
    widths = (WIDTH, WIDTH) if name == "gin" else (WIDTH, 5)
    options = {"heads": 2} if name in ATTENTION else {"aggr": "sum"}
    original = layer(name, device, WIDTH if name == "gin" else widths, 3, **options)
    x = random(device, sources, widths[0]), random(device, targets, widths[1])
    index, size = edges(device, sources, targets), (sources, targets)
    check(original, x, index)
    check(original, x, EdgeIndex(index, sparse_size=size))
    if name not in ("gat", "gatv2") or sources > targets:  # else PyG fails to add the loops
        check(original, x, matrix(device, sources, targets).to_sparse_csr())
    check(layer(name, device, **options), (x[0], random(device, targets, WIDTH)), index)
    if name not in ("gatv2", "transformer"):
        check(original, x, index, size=size)
        if name != "gat" or sources > targets:  # else PyG's softmax fails
            check(original, (x[0], None), index, size=size)
        check(original, (x[0], None), edges(device, sources, sources))


@every_layer
def test_small_and_odd_inputs(device, name):
    original, x, index = layer(name, device), random(device), edges(device)
    ours = check(original, x, index[:, :0])
    check(original, random(device, WIDTH, NODES).t(), index.t().contiguous().t(), ours=ours)
    check(original, x[:1], index[:, :1] * 0, ours=ours)
    with torch.no_grad():
        assert_same(ours(x, index.int()), original(x, index))
        assert ours(x[:0], index[:, :0]).shape == (0, WIDTH)


@pytest.mark.parametrize("name", ["gcn", "sage", "gin", "graph"])
@pytest.mark.parametrize("outputs", [3, 12])
def test_batches_of_features(device, name, outputs):
    index, x = edges(device), random(device, 2, NODES, WIDTH)
    check(layer(name, device, outputs=outputs), x, index)
    check(layer(name, device, outputs=outputs, node_dim=0), x[0], index)
    if name != "gcn":
        check(layer(name, device, node_dim=0), x.transpose(0, 1), index, served=False)


@pytest.mark.parametrize("fill", ["mean", "add", 0.5, "max", torch.ones(3)], ids=str)
@pytest.mark.parametrize("loops", [True, False])
def test_edge_features_of_gat(device, fill, loops):
    original = layer("gat", device, heads=2, edge_dim=3, fill_value=fill, add_self_loops=loops)
    index = edges(device)
    attributes = random(device, index.shape[1], 3)
    if loops:  # PyG drops the given loops with their features
        attributes[index[0] == index[1]] = torch.nan
    served = not loops or isinstance(fill, float) or str(fill) in ("mean", "add")
    check(original, random(device), index, attributes, served=served)
    check(original, random(device), index)


def test_edge_features_that_are_numbers_or_ignored(device):
    x, index = random(device), edges(device)
    check(layer("gat", device, edge_dim=1), x, index, weights_for(index))
    check(layer("gat", device), x, index, weights_for(index))
    check(layer("transformer", device), x, index, random(device, 48, 1, WIDTH), served=False)


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("sage", {"aggr": ["mean", "max"]}, "its aggregation"),
        ("sage", {"aggr": "median"}, "its aggregation, median"),
        ("gcn", {"aggr": "mean"}, "it normalizes"),
        ("gcn", {"decomposed_layers": 2}, "decomposed_layers"),
        ("gat", {"aggr": "max"}, "is not a sum"),
        ("gatv2", {"edge_dim": 3}, "edge_dim"),
        ("transformer", {"edge_dim": 3}, "edge_dim"),
    ],
)
def test_options_that_leave_a_layer(device, name, options, reason):
    original, index = layer(name, device, **options), edges(device)
    line = report_of(copy.deepcopy(original))[0]
    assert line.startswith("model: left: ")
    assert reason in line
    attributes = [random(device, index.shape[1], 3)] if "edge_dim" in options else []
    assert type(check(original, random(device), index, *attributes, served=False)) is type(original)


def test_an_aggregation_given_as_a_module(device):
    check(layer("sage", device, aggr=aggr.MaxAggregation()), random(device), edges(device))


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_weights_and_dropout_are_left(device, name):
    original, x, index = layer(name, device, dropout=0.5), random(device), edges(device)
    check(original, x, index, return_attention_weights=True, served=False)
    check(original.train(), x, index, served=False)


def test_a_prepared_matrix_in_a_call_that_is_left(device):
    a, x = matrix(device).to_sparse_csr(), random(device)
    original = layer("graph", device).train()
    with calls_of_pyg() as calls:
        result = converted(original)(x, torch_spmm.prepare(a))
    assert calls
    assert_same(result, original(x, a))


@pytest.mark.parametrize("loops", [True, False])
def test_cached_keeps_the_first_graph_until_a_reset(device, loops):
    original, x = layer("gcn", device, cached=True, add_self_loops=loops), random(device)
    first, second = edges(device), edges(device)
    ours = check(original, x, first, weights_for(first))
    check(original, x, second, ours=ours)
    first[0, :9] = 0  # without new loops, PyG's cache holds this very tensor
    check(original, x, second, ours=ours)
    check(original, x, second, ours=copy.deepcopy(ours))
    assert_same(ours.train()(x, second), original(x, second))
    for each in (original, ours.eval()):
        torch.manual_seed(2)
        each.reset_parameters()
    check(original, x, second, ours=ours)
    ours._cached_edge_index = original._cached_edge_index = None
    check(original, x, first, ours=ours)


@pytest.mark.parametrize("name", [name for name in LAYERS if name != "gin"])
def test_lazy_channels_start_as_in_pyg(device, name):
    options = {"residual": True} if name in ("gat", "gatv2") else {}
    original = layer(name, device, -1 if name == "gcn" else (-1, -1), **options)
    x, index = random(device), edges(device)
    check(original, x, index, ours=check(original, x, index))


@pytest.mark.parametrize("name", [name for name in LAYERS if name != "gin"])
def test_inner_layers_with_hooks_see_what_they_would_in_pyg(device, name):
    options = {"sage": {"project": True}, "transformer": {"beta": True}}.get(name, {})
    original = layer(name, device, outputs=4, **options)
    ours, seen = converted(original), ([], [])
    for model, calls in zip((ours, original), seen, strict=True):
        for inner in model.children():
            if isinstance(inner, Linear):
                prune.l1_unstructured(inner, "weight", 0.5)
                inner.register_forward_hook(lambda _, x, y, calls=calls: calls.append((x, y)))
    check(original, random(device), edges(device), ours=ours)
    assert_same(*seen)


@pytest.mark.parametrize(
    ("name", "step"),
    [("sage", "propagate"), ("gcn", "message"), ("gin", "aggregate"), ("gat", "edge_update")],
)
@pytest.mark.parametrize("kind", ["pre_hook", "hook"])
def test_hooks_on_message_passing(device, name, step, kind):
    original, x, index = layer(name, device), random(device), edges(device)
    ours, calls = converted(original), []
    with getattr(ours, f"register_{step}_forward_{kind}")(lambda *_: calls.append(step)):
        check(original, x, index, ours=ours, served=False)
        assert report_of(ours)[0] == "model: left: it has hooks on its message passing"
    assert calls == [step]
    check(original, x, index, ours=ours)


def test_later_changes_are_seen(device):
    original, x, index = layer("sage", device), random(device), edges(device)
    ours = check(original, x, index)

    def change(apply, served=True):
        apply(original)
        apply(ours)
        check(original, x, index, ours=ours, served=served)

    change(lambda each: each.lin_l.weight.data.mul_(2))
    change(lambda each: setattr(each, "normalize", True))
    change(lambda each: setattr(each, "flow", "target_to_source"))
    change(lambda each: setattr(each, "lin_r", torch.nn.Identity()))
    change(lambda each: each.register_forward_hook(lambda _, x, y: y + 1))
    change(lambda each: setattr(each, "message", lambda x_j: -x_j), served=False)
    change(lambda each: delattr(each, "message"))
    with torch.nn.modules.module.register_module_forward_hook(lambda _, x, y: 2 * y):
        check(original, x, index, ours=ours, served=False)
    change(lambda each: setattr(each, "aggr_module", aggr.MaxAggregation()), served=False)


@every_layer
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 1e-2), (torch.bfloat16, 8e-2)]
)
def test_lower_precision(device, name, dtype, tolerance):
    original = layer(name, device).to(dtype)
    x, index = random(device).to(dtype), edges(device)
    with torch.no_grad():
        with calls_of_pyg() as calls:
            result = converted(original)(x, index)
        expected = original.double()(x.double(), index)
    assert not calls
    assert result.dtype == dtype
    assert (result - expected).abs().max() <= tolerance * expected.abs().max()


def test_autocast_is_left(device):
    original, x, index = layer("gcn", device).float(), random(device).float(), edges(device)
    with torch.autocast(device, torch.bfloat16):
        check(original, x, index, served=False)


@every_layer
def test_bad_calls_raise(name):
    ours, x, index = converted(layer(name, "cpu")), random("cpu"), edges("cpu")
    for bad in (NODES, -1):
        with pytest.raises(RuntimeError, match="not below the number of nodes"):
            ours(x, torch.cat([index, torch.tensor([[bad], [0]])], 1))
    if name in ("sage", "gin", "graph"):
        with pytest.raises(ValueError, match="expected size"):
            ours(x, index, size=(NODES + 1, NODES))
        with pytest.raises(ValueError, match="integer type"):
            ours(x, index.float())


@pytest.mark.parametrize("weighted", [False, True])
def test_an_infinity_survives_a_replaced_self_loop(device, weighted):
    original, x = layer("gcn", device), random(device, NODES, WIDTH)
    x[1, 0] = torch.inf
    edge_index = torch.tensor([[1, 1, 0], [1, 1, 1]], device=device)
    arguments = x, edge_index, x.new_tensor([2, 2, 3]) if weighted else None
    with torch.no_grad():
        expected, result = original(*arguments), converted(original)(*arguments)
    assert expected[1].isinf().all()
    torch.testing.assert_close(result, expected)
