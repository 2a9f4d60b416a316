"""Whole converted models: PyG's helpers, sharing the graph, training, storing and compiling."""

import copy
import pickle
import pickletools
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from gnn_support import (
    LAYERS,
    NODES,
    WIDTH,
    Two,
    assert_same,
    calls_of_pyg,
    check,
    converted,
    edges,
    layer,
    random,
    report_of,
    two,
    weights_for,
)
from torch import nn
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg
from torch_geometric.explain import Explainer, GNNExplainer

import torch_spmm
from examples import gnn
from torch_spmm._convert.graph import adjacency, sharing

every_layer = pytest.mark.parametrize("name", LAYERS)


@pytest.fixture
def conversions(monkeypatch):
    """A weak reference to each conversion of a graph."""
    made, make = [], adjacency.Pattern

    def counted(*arguments):
        made.append(weakref.ref(pattern := make(*arguments)))
        return pattern

    monkeypatch.setattr(adjacency, "Pattern", counted)
    return made


@pytest.fixture
def by_versions(monkeypatch):
    """Makes the CPU share as a GPU does."""
    monkeypatch.setattr(sharing, "_compares_on_host", lambda index: False)


def test_the_report():
    class Mine(pyg.SAGEConv):
        pass

    replaced = pyg.GCNConv(4, 4)
    replaced.forward = lambda x, edge_index: x
    model = nn.ModuleDict(
        {
            "sage": pyg.SAGEConv(4, 4),
            "gin": pyg.GINConv(nn.Linear(4, 4)),
            "mine": Mine(4, 4),
            "replaced": replaced,
            "appnp": pyg.APPNP(2, 0.1),
        }
    )
    gain = "converted: faster and smaller, as it stores no message for each edge"
    assert report_of(model) == [
        f"sage: {gain}",
        f"gin: {gain}",
        "gin.nn: left: no rule converts its class, Linear",
        "mine: left: what its subclass of SAGEConv does is not known",
        "replaced: left: its forward was replaced",
        "appnp: left: no rule converts its class, APPNP",
        "in all: left 4 of 6 layers, with 66.7% of the weights",
    ]
    assert report_of(model)[0] == f"sage: {gain}"
    with pytest.raises(TypeError, match="convert_gnn: expected a module, but got int"):
        torch_spmm.convert_gnn(3)


def test_an_older_pyg_is_left(monkeypatch):
    monkeypatch.setattr("torch_geometric.__version__", "2.5.3")
    assert report_of(pyg.GCNConv(4, 4))[0] == "model: left: what it does in PyG 2.5.3 is not known"


def test_pyg_is_optional(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch_geometric")
    assert "left 1 of 1" in report_of(nn.Linear(2, 2))[-1]
    assert "torch_geometric" not in sys.modules


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (pyg.GCN, {"norm": "batch_norm"}),
        (pyg.GraphSAGE, {"jk": "cat"}),
        (pyg.GIN, {}),
        (pyg.GAT, {"heads": 2, "dropout": 0.5}),
        (pyg.GAT, {"heads": 2, "v2": True}),
    ],
)
def test_the_models_of_pyg_convert_their_graph_once(device, kind, options, conversions):
    original = kind(WIDTH, 6, 3, 4, **options).to(device, torch.float64).eval()
    x, index = random(device), edges(device)
    ours = check(original, x, index)
    assert len(conversions) == 1
    check(original, x, index, weights_for(index), ours=ours)
    assert len(conversions) == 2
    assert not any(each() for each in conversions)
    assert repr(ours) == repr(original)


def test_sequential_and_a_call_of_an_inner_module(device, conversions):
    steps = [(layer("gcn", device), "x, edge_index -> x") for _ in range(2)]
    original = pyg.Sequential("x, edge_index", [steps[0], nn.ReLU(inplace=True), steps[1]]).eval()
    x, index = random(device), edges(device)
    check(original, x, index)
    assert_same(converted(pyg.GAE(original)).encode(x, index), original(x, index))
    assert len(conversions) == 2


def heterogeneous(device):
    x = {"user": random(device, 9, WIDTH), "item": random(device, 6, 5)}
    sizes = {name: len(each) for name, each in x.items()}
    kinds = [("user", "knows", "user"), ("user", "buys", "item"), ("item", "suits", "user")]
    return x, {kind: edges(device, sizes[kind[0]], sizes[kind[2]]) for kind in kinds}


@pytest.mark.parametrize("name", ["sage", "graph", "gat", "gatv2", "transformer"])
def test_to_hetero_before_and_after(device, name, conversions):
    options = {"add_self_loops": False} if name in ("gat", "gatv2") else {}
    model = two(name, device, inputs=(-1, -1), **options)
    x, index = heterogeneous(device)
    original, after = (
        pyg.to_hetero(each, (list(x), list(index))) for each in (model, converted(model))
    )
    before = check(original, x, index)
    assert len(conversions) == len(index)
    after.load_state_dict(original.state_dict())
    check(original, x, index, ours=after)
    check(original, x, index, ours=copy.deepcopy(before))


def test_hetero_conv(device):
    x, index = heterogeneous(device)
    layers = layer("gcn", device), layer("sage", device, (WIDTH, 5)), layer("graph", device, (5, 8))
    check(pyg.HeteroConv(dict(zip(index, layers, strict=True))), x, index)


class Meddling(Two):
    def __init__(self, device, between):
        super().__init__(layer("gcn", device), layer("gcn", device))
        self.between = between
        self.eval()

    def forward(self, x, edge_index):
        x = self.first(x, edge_index)
        self.between(edge_index)
        return self.second(x, edge_index)


WRITES = {
    "in place": lambda index: index.clamp_(max=7),
    "view": lambda index: index[0, :9].zero_(),
    "new data": lambda index: setattr(index, "data", index.data[:, 5:]),
    "data": lambda index: index.data[0, :9].zero_(),
    "numpy": lambda index: index.numpy().fill(3),
}


def check_write(device, write, mode=torch.no_grad, wrap=torch.clone):
    original, x, index = Meddling(device, WRITES[write]), random(device), edges(device)
    ours = converted(original)
    with mode():
        assert_same(ours(x, wrap(index)), original(x, index.clone()))


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_cpu_sees_any_write_between_layers(write, mode, conversions):
    check_write("cpu", write, mode)
    assert len(conversions) == 2


@pytest.mark.parametrize("write", ["in place", "view", "new data"])
def test_versions_show_ordinary_writes(device, write, by_versions):
    check_write(device, write)


def test_versions_show_writes_into_an_edge_index(device, by_versions):
    check_write(device, "in place", wrap=lambda index: EdgeIndex(index.clone()))


def test_tensors_without_versions_are_not_shared(device, by_versions):
    check_write(device, "data", torch.inference_mode)


def test_a_write_that_versions_miss_raises(by_versions, conversions):
    check(two("gcn", "cpu"), random("cpu"), edges("cpu"))
    assert len(conversions) == 1
    with pytest.raises(RuntimeError, match="changed between two layers"):
        check_write("cpu", "data")


@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_sharing_ends_with_the_forward(device, error, by_versions, conversions):
    def between(index):
        if error is not None:
            raise error

    original, x, index = Meddling(device, between), random(device), edges(device)
    ours = converted(original)
    if error is None:
        ours(x, index)
    else:
        with pytest.raises(error):
            ours(x, index)
    index.data[0, :9] = 0
    check(original.second, x, index, ours=ours.second)
    assert len(conversions) == 2
    assert not any(each() for each in conversions)


def test_threads(device, conversions):
    original, x = two("gat", device).requires_grad_(False), random(device)
    ours, graphs = converted(original), [edges(device) for _ in range(4)] * 8
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda index: ours(x, index), graphs))
    assert len(conversions) == len(graphs)
    assert_same(results, [original(x, index) for index in graphs])


@every_layer
def test_it_trains_in_training_mode_alone(device, name):
    original, x, index = two(name, device).train(), random(device), edges(device)
    ours = converted(original)
    for model in (original, ours):
        model(x, index).square().sum().backward()
    assert_same(*([each.grad for each in model.parameters()] for model in (ours, original)))
    check(original, x, index, ours=ours)
    with calls_of_pyg() as calls:
        result = ours.eval()(x, index)
    assert not calls
    assert_same(result, original(x, index))
    with pytest.raises(RuntimeError, match=r"forward only.*call train\(\)"):
        (result if name == "gin" else result.relu_()).sum().backward()


def test_function_transforms_are_left(device):
    original, x, index = layer("sage", device), random(device), edges(device)
    gradients = (
        torch.func.grad(lambda x, model=model: model(x, index).square().sum())(x)
        for model in (converted(original), original)
    )
    assert_same(*gradients)


def test_explaining(device):
    original, x, index = two("gcn", device).float(), random(device).float(), edges(device)
    ours, masks = converted(original), []
    task = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    for model in (ours, original):
        torch.manual_seed(0)
        explainer = Explainer(model, GNNExplainer(2), "model", task, edge_mask_type="object")
        masks.append(explainer(x, index).edge_mask)
    torch.testing.assert_close(*masks, rtol=0, atol=0.02)
    assert masks[0].any()
    check(original, x, index, ours=ours)


@every_layer
def test_storing(device, name, conversions):
    original, x, index = two(name, device), random(device), edges(device)
    ours = converted(two(name, device))
    ours.load_state_dict(original.state_dict())
    data = pickle.dumps(check(original, x, index, ours=ours))
    texts = {text for _, text, _ in pickletools.genops(data) if isinstance(text, str)}
    assert {each for each in texts if "torch_spmm" in each} == {"torch_spmm._stored.converted"}
    check(original, x, index, ours=pickle.loads(data))
    assert len(conversions) == 2
    plain = two(name, device)
    plain.load_state_dict(ours.state_dict())
    check(plain, x, index, ours=ours)


@every_layer
def test_other_weights_are_seen(device, name):
    original, x, index = layer(name, device), random(device), edges(device)
    ours, other = check(original, x, index), layer(name, device)
    assert_same(torch.func.functional_call(ours, other.state_dict(), (x, index)), other(x, index))
    for own, new in zip(ours.parameters(), other.parameters(), strict=True):
        own.data.copy_(new)
    check(other, x, index, ours=ours)


class Every(nn.ModuleList):
    def __init__(self, device):
        super().__init__([layer(name, device) for name in LAYERS])
        self.eval()

    def forward(self, x, edge_index, edge_weight):
        x = self[0](x, edge_index, edge_weight)
        for each in self:
            x = each(x, edge_index).tanh()
        return x


def test_compile_and_export(device):
    original, index = Every(device), edges(device)
    ours, graphs = converted(original), []
    arguments = random(device), index, weights_for(index)

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    with torch.no_grad():
        expected = original(*arguments)
        assert_same(torch.compile(ours, fullgraph=True, backend=backend)(*arguments), expected)
        exported = torch.export.export(ours, arguments)
        assert_same(exported.module()(*arguments), expected)
    for graph in (*graphs, exported.graph_module):
        assert graph.code.count("spmm.csr_attention_arrays") == 3
        assert graph.code.count("spmm._csr_product") == 5


def test_compile_with_a_sparse_tensor():
    original, x, index = layer("sage", "cpu"), random("cpu"), edges("cpu")
    a = torch_spmm.from_edge_index(index, NODES, weights_for(index))
    with torch.no_grad():
        assert_same(torch.compile(converted(original), backend="eager")(x, a), original(x, a))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_torchscript_names_the_remedy():
    with pytest.raises(RuntimeError, match="Script the original"):
        torch.jit.script(converted(two("gcn", "cpu")))


@pytest.mark.cuda
@pytest.mark.parametrize("form", ["edges", "sorted", "csr"])
def test_a_cuda_graph_replays_on_other_edges(form):
    original, x = Every("cuda"), random("cuda")
    ours = converted(original)
    first, second = (each[:, each[1].argsort()] for each in (edges("cuda"), edges("cuda")))
    weights, given = weights_for(first), first
    if form == "sorted":
        given = EdgeIndex(first, sparse_size=(NODES, NODES), sort_order="col")
    if form == "csr":
        given, weights = torch_spmm.from_edge_index(first, NODES, weights), None
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.no_grad():
        with torch.cuda.stream(stream):
            ours(x, given, weights)
        with torch.cuda.graph(graph, stream=stream):
            result = ours(x, given, weights)
        if form == "csr":
            other = torch_spmm.from_edge_index(second, NODES, weights_for(second))
            for part in ("crow_indices", "col_indices", "values"):
                getattr(given, part)().copy_(getattr(other, part)())
            expected = original.cpu()(x.cpu(), other.cpu(), None).cuda()
        else:
            first.copy_(second)
            weights.copy_(weights_for(second))
            expected = original(x, second, weights)
        graph.replay()
    assert_same(result, expected)


def test_the_example(device, capsys):
    gnn.main(["--nodes", "300", "--device", device])
    printed = capsys.readouterr().out
    assert "The outputs match" in printed
    theirs, ours = (float(line.split()[-2]) for line in printed.splitlines()[-2:])
    assert 0 < ours < theirs / 2
