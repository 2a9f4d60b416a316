"""from_nir, against the equations of NIR taken step by step in NumPy."""

import pickle
from collections import defaultdict

import nir
import numpy as np
import pytest
import torch
import torch.nn.functional as F

import torch_spmm
from torch_spmm._convert.spiking import convolution

pytestmark = pytest.mark.usefixtures("float64")
DT = 1e-3
random = np.random.default_rng(0)


def between(low, high, *shape):
    return random.uniform(low, high, shape)


def neurons(kind, *shape):
    fields = {"r": between(1, 3, *shape) * (100 if kind in (nir.I, nir.IF) else 1)}
    if kind not in (nir.I, nir.IF):
        names = ("tau_mem", "tau_syn") if kind in (nir.CubaLI, nir.CubaLIF) else ("tau",)
        fields |= {name: between(DT, 6 * DT, *shape) for name in names}
        fields |= {"v_leak": between(-0.1, 0.1, *shape)}
        fields |= {"w_in": between(1, 2, *shape)} if len(names) == 2 else {}
    if kind in (nir.IF, nir.LIF, nir.CubaLIF):
        fields |= {"v_threshold": between(0.2, 0.5, *shape), "v_reset": between(-0.2, 0.1, *shape)}
    return kind(**fields)


def affine(outputs, inputs):
    return nir.Affine(between(-0.4, 0.6, outputs, inputs), between(-0.1, 0.2, outputs))


def stepper(node):
    """A function that takes the node through one step."""
    v, current, queue = getattr(node, "v_leak", 0), 0, []

    def step(x):
        nonlocal v, current
        if isinstance(node, nir.Affine | nir.Linear):
            return x @ node.weight.T + getattr(node, "bias", 0)
        if isinstance(node, nir.Delay):
            queue.append(x)
            ages = np.rint(node.delay / DT).astype(int)
            return np.stack(
                [
                    queue[-1 - a][:, i] if a < len(queue) else 0 * x[:, i]
                    for i, a in enumerate(ages)
                ],
                1,
            )
        if hasattr(node, "tau_syn"):
            x = current = current + DT / node.tau_syn * (node.w_in * x - current)
        if hasattr(node, "v_leak"):
            v = v + DT / getattr(node, "tau", getattr(node, "tau_mem", 0)) * (
                node.v_leak - v + node.r * x
            )
        else:
            v = v + DT * node.r * x
        if not hasattr(node, "v_threshold"):
            return v
        fired = v > node.v_threshold
        v = np.where(fired, node.v_reset, v)
        return fired.astype(float)

    return step


def steps(*shape):
    return (random.random((30, 3, *shape)) < 0.4).astype(float)


def check(graph, x, expected, device, tmp_path):
    expected, x = torch.tensor(np.array(expected), device=device), torch.tensor(x, device=device)
    assert expected.std() > 0.01
    nir.write(tmp_path / "graph.nir", graph)
    network = torch_spmm.from_nir(tmp_path / "graph.nir", dt=DT).to(device)
    other = pickle.loads(pickle.dumps(torch_spmm.from_nir(graph, dt=DT))).to(device)
    other.load_state_dict(network.state_dict())
    state, parts = None, []
    for chunk in x.split([1, 12, 0, 17]):
        part, state = network.stream(chunk, state)
        parts.append(part)
    for result in (network(x), other(x.bool()), network(x.to_sparse()), torch.cat(parts)):
        torch.testing.assert_close(result, expected)


@pytest.mark.parametrize("kind", [nir.I, nir.IF, nir.LI, nir.LIF, nir.CubaLI, nir.CubaLIF])
def test_every_neuron(device, kind, tmp_path):
    first, node, x = affine(7, 5), neurons(kind, 7), steps(5)
    expected = map(stepper(node), map(stepper(first), x))
    check(nir.NIRGraph.from_list(first, node), x, [*expected], device, tmp_path)


def graph_of(nodes, edges, inputs, outputs):
    ends = {"in": nir.Input(np.array(inputs)), "out": nir.Output(np.array(outputs))}
    return nir.NIRGraph(nodes | ends, [tuple(each.split(">")) for each in edges.split()])


@pytest.mark.parametrize("kind", [nir.LIF, nir.CubaLIF, nir.LI])
def test_a_recurrent_layer_within_a_graph(device, kind, tmp_path):
    first, node, back, x = affine(7, 5), neurons(kind, 7), affine(7, 7), steps(5)
    back.weight *= 0.3
    inner = graph_of({"node": node, "back": back}, "in>node node>back back>node node>out", [7], [7])
    graph = graph_of({"first": first, "inner": inner}, "in>first first>inner inner>out", [5], [7])
    step, expected = stepper(node), [np.zeros((3, 7))]
    for now in x:
        expected.append(step(stepper(first)(now) + stepper(back)(expected[-1])))
    check(graph, x, expected[1:], device, tmp_path)


def test_a_longer_loop_with_delays_and_a_branch(device, tmp_path):
    nodes = {"a": neurons(nir.LIF, 5), "up": affine(6, 5), "b": neurons(nir.CubaLIF, 6)}
    nodes |= {"wait": nir.Delay(DT * np.arange(6.0)), "down": nir.Linear(between(-0.5, 0.2, 5, 6))}
    nodes |= {"scale": nir.Scale(between(1, 2, 5)), "step": nir.Threshold(between(0, 1.5, 5))}
    edges = "in>a a>up up>b b>wait wait>down down>a down>out in>scale scale>step step>out"
    run = {name: stepper(nodes[name]) for name in ("a", "up", "b", "wait", "down")}
    x, last, expected = steps(5), defaultdict(float), []
    for now in x:
        last["down"] = run["down"](run["wait"](run["b"](run["up"](run["a"](now + last["down"])))))
        expected.append(last["down"] + (now * nodes["scale"].scale > nodes["step"].threshold))
    check(graph_of(nodes, edges, [5], [5]), x, expected, device, tmp_path)


@pytest.mark.parametrize(
    "node", [nir.Scale(np.ones(1)), nir.IF(np.full(1, 1 / DT), np.full(1, 0.5))]
)
def test_a_loop_takes_as_long_as_its_delay(node):
    nodes, x = (
        {"node": node, "wait": nir.Delay(np.full(1, 3 * DT))},
        torch.eye(10)[0].view(10, 1, 1),
    )
    network = torch_spmm.from_nir(
        graph_of(nodes, "in>node node>wait wait>node node>out", [1], [1]), dt=DT
    )
    head, state = network.stream(x[:4])
    for result in (network(x), torch.cat([head, network.stream(x[4:], state)[0]])):
        assert result.flatten().nonzero().flatten().tolist() == [0, 3, 6, 9]


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_neurons_that_the_input_reaches_together_get_each_others_last_spikes(names):
    (a, b), first, second, x = names, neurons(nir.LIF, 5), neurons(nir.LIF, 5), 0.3 * steps(5)
    one, other, spikes, expected = stepper(first), stepper(second), (0, 0), []
    for now in x:
        spikes = one(now + spikes[1]), other(now + spikes[0])
        expected.append(spikes[1])
    graph = graph_of({a: first, b: second}, f"in>a in>b a>b b>a {b}>out", [5], [5])
    result = torch_spmm.from_nir(graph, dt=DT)(torch.tensor(x))
    assert result.std() > 0.01
    assert result.tolist() == np.array(expected).tolist()


@pytest.mark.parametrize("pool", [nir.SumPool2d, nir.AvgPool2d])
@pytest.mark.parametrize("least", [1, 1 << 40], ids=["deferred", "at once"])
def test_convolutions(device, pool, least, tmp_path, monkeypatch):
    monkeypatch.setattr(convolution, "OUTPUTS_FOR_EACH", {"cpu": least, "cuda": least})
    monkeypatch.setattr(convolution, "prefers_channels_last", lambda device, dtype: True)
    weight, bias, x = between(-0.3, 0.5, 4, 2, 3, 3), between(0, 0.1, 4), steps(2, 11, 11)
    node = nir.IF(np.full((4, 6, 6), 1 / DT), np.full((4, 6, 6), 1.5))
    two, last = np.array([2, 2]), affine(3, 36)
    conv = nir.Conv2d((11, 11), weight, 2, 1, 1, 1, bias)
    nodes = {"conv": conv, "node": node, "pool": pool(two, two, 0 * two), "last": last}
    nodes["flat"] = nir.Flatten(np.array([4, 3, 3]), 0)
    graph = graph_of(
        nodes, "in>conv conv>node node>pool pool>flat flat>last last>out", [2, 11, 11], [3]
    )
    step, expected = stepper(node), []
    for now in x:
        spikes = step(F.conv2d(*map(torch.tensor, (now, weight, bias)), 2, 1).numpy())
        pooled = spikes.reshape(3, 4, 3, 2, 3, 2).sum((3, 5)) / (4 if pool is nir.AvgPool2d else 1)
        expected.append(stepper(last)(pooled.reshape(3, -1)))
    check(graph, x, expected, device, tmp_path)


def test_a_convolution_in_one_dimension(device, tmp_path):
    weight, bias, x = between(-1, 1, 4, 2, 3), between(0, 1, 4), steps(2, 9)
    expected = [
        F.conv1d(*map(torch.tensor, (now, weight, bias)), padding="same").numpy() for now in x
    ]
    check(
        nir.NIRGraph.from_list(nir.Conv1d(9, weight, 1, "same", 1, 1, bias)),
        x,
        expected,
        device,
        tmp_path,
    )


@pytest.mark.parametrize("padding", [1, "same"])
def test_float32_convolutions_keep_their_accuracy(device, padding):
    node = nir.Conv2d((16, 16), between(-1, 1, 32, 32, 3, 3), 1, padding, 1, 1, between(0, 1, 32))
    network = torch_spmm.from_nir(nir.NIRGraph.from_list(node), dt=DT).to(device)
    x = torch.tensor(steps(32, 16, 16), device=device)
    expected = network(x)
    torch.testing.assert_close(network.float()(x).double(), expected, rtol=0, atol=1e-4)


def test_several_ends_a_changed_weight_and_the_compiler():
    size, x = np.array([4]), torch.tensor(steps(4))
    nodes = {"a": nir.Input(size), "b": nir.Input(size), "w": nir.Linear(np.eye(4))}
    nodes |= {"sum": nir.Output(size), "node": neurons(nir.LIF, 4), "spikes": nir.Output(size)}
    edges = [("a", "w"), ("w", "sum"), ("b", "sum"), ("b", "node"), ("node", "spikes")]
    network, given = torch_spmm.from_nir(nir.NIRGraph(nodes, edges), dt=DT), {"a": x, "b": 2 * x}
    network["w"].weight.mul_(3)
    torch.testing.assert_close(network(given)["sum"], 5 * x)
    compiled = torch.compile(network, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(given), network(given))
    with pytest.raises(TypeError, match=r"a tensor for each of the inputs \['a', 'b'\]"):
        network(x)
    with pytest.raises(ValueError, match=r"'b' to have shape \[T, B, 4\], but got \[3, 4\]"):
        network(given | {"b": x[0]})


class Izhikevich(nir.LIF): ...


def test_what_it_refuses(tmp_path):
    chain = nir.NIRGraph.from_list
    scale = {"s": nir.Scale(np.ones(2)), "t": nir.Scale(np.ones(2))}
    (tmp_path / "text.nir").write_text("not HDF5")
    for graph, dt, message in [
        (chain(Izhikevich(*np.ones((4, 2)))), DT, "node 'izhikevich' is a Izhikevich"),
        (chain(neurons(nir.LIF, 2)), 1, "node 'lif', a LIF: expected dt to be at most tau"),
        (chain(nir.Linear(np.ones((2, 2, 2)))), DT, "node 'linear', a Linear: .* a matrix"),
        (chain(nir.Scale(np.array([np.nan]))), DT, "scale to be numbers"),
        (graph_of(scale, "in>s s>t t>s t>out", [2], [2]), DT, "neurons or a delay in every loop"),
        (chain(affine(2, 2)), 0, "dt to be a positive number"),
        (tmp_path / "text.nir", DT, "cannot read .*text.nir"),
    ]:
        with pytest.raises(ValueError, match=message):
            torch_spmm.from_nir(graph, dt=dt)
    with pytest.raises(FileNotFoundError):
        torch_spmm.from_nir(tmp_path / "absent.nir", dt=DT)
