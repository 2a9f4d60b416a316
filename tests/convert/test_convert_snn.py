"""convert_snn against the installed snnTorch and SpikingJelly."""

import pickle
import re
from collections import OrderedDict

import pytest
import snntorch as snn
import torch
from snn_support import assert_same_spikes, by_steps, converted, currents, leaky, step
from snntorch import utils
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn
from torch.nn.utils import prune

import torch_spmm
from examples import spiking_digits
from torch_spmm.nn import LIF

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize("delay", [True, False])
@pytest.mark.parametrize("reset", ["subtract", "zero", "none"])
def test_a_snntorch_sequential_takes_the_whole_sequence(device, reset, delay):
    rule = {"reset_mechanism": reset, "reset_delay": delay, "init_hidden": True}
    model = nn.Sequential(
        nn.Flatten(),
        nn.Sequential(nn.Linear(30, 40), leaky(beta=1.2 * torch.rand(40), learn_beta=True, **rule)),
        nn.Linear(40, 40),
        leaky(snn.RLeaky, linear_features=40, **rule),
        nn.Linear(40, 20),
        leaky(output=True, **rule),
    ).to(device)
    x = currents(5, 6, device=device)
    spikes, membranes = by_steps(model, x)
    fast, lines = converted(model)
    assert lines[-1] == "in all: left 0 of 7 layers, with 0.0% of the weights"
    for each in (fast, fast, pickle.loads(pickle.dumps(fast))):
        assert_same_spikes(each(x)[0], spikes)
        torch.testing.assert_close(each(x)[1], membranes)
    torch.testing.assert_close(fast[-1].mem, membranes[-1])
    (first, _), state = fast.stream(x[:10])
    assert_same_spikes(torch.cat([first, fast.stream(x[10:], state)[0][0]]), spikes)


OTHERS = {
    "Synaptic": lambda **rule: leaky(snn.Synaptic, alpha=torch.rand(20), **rule),
    "Synaptic, not delayed": lambda **rule: leaky(
        snn.Synaptic, alpha=0.6, reset_delay=False, **rule
    ),
    "RSynaptic": lambda **rule: leaky(snn.RSynaptic, alpha=0.6, linear_features=20, **rule),
    "Lapicque": lambda **rule: leaky(
        snn.Lapicque, beta=False, R=2.0, C=1.5, time_step=0.75, **rule
    ),
    "Lapicque that overshoots": lambda **rule: leaky(snn.Lapicque, beta=0.3, **rule),
}


@pytest.mark.parametrize("reset", ["subtract", "zero", "none"])
@pytest.mark.parametrize("make", OTHERS.values(), ids=OTHERS)
def test_snntorchs_other_neurons(device, make, reset):
    rule = {"reset_mechanism": reset, "init_hidden": True}
    layers = nn.Linear(30, 20), make(**rule), nn.Linear(20, 20), make(output=True, **rule)
    model, x = nn.Sequential(*layers).to(device), currents(30, device=device)
    model[2].weight *= 4
    expected = by_steps(model, x)
    fast, lines = converted(model)
    assert lines[-1].startswith("in all: left 0 of")
    head, state = fast.stream(x[:10])
    chunks = tuple(map(torch.cat, zip(head, fast.stream(x[10:], state)[0], strict=True)))
    for neuron_layer in converted(model, inplace=True)[0][1::2]:
        neuron_layer.reset_mem()
    for result in (pickle.loads(pickle.dumps(fast))(x), chunks, by_steps(model, x)):
        assert_same_spikes(result[0], expected[0])
        torch.testing.assert_close(result, expected)


def test_synaptic_neurons_take_their_state_as_arguments(device):
    plain, recurrent = OTHERS["Synaptic"]().to(device), OTHERS["RSynaptic"]().to(device)
    x, spk, syn, mem = currents(20, device=device)[:4] / 3

    def calls():
        plain.reset_mem()
        return plain(x, mem=mem), plain(x, syn, mem), recurrent(x, spk, syn, mem), recurrent(x)

    expected = calls()
    converted(nn.ModuleList([plain, recurrent]))
    assert type(plain) is not snn.Synaptic
    torch.testing.assert_close(calls(), expected)


class _OwnLoop(nn.Module):
    def __init__(self, reset):
        super().__init__()
        self.first, self.second = nn.Linear(30, 40), nn.Linear(40, 20)
        self.leaky = leaky(reset_mechanism=reset)
        self.recurrent = leaky(snn.RLeaky, linear_features=20, reset_mechanism=reset)
        self.hidden = leaky(snn.RLeaky, all_to_all=False, V=0.25, init_hidden=True)

    def forward(self, x):
        utils.reset(self)
        mem, (spk, other), outputs = self.leaky.init_leaky(), self.recurrent.init_rleaky(), []
        for now in x:
            spikes, mem = self.leaky(self.first(now), mem)
            spk, other = self.recurrent(self.second(spikes), spk, other)
            outputs.append(self.hidden(0.3 * spk))
        return torch.stack(outputs), other


@pytest.mark.parametrize("reset", ["subtract", "zero"])
def test_snntorch_layers_in_a_loop_keep_their_calling_convention(device, reset):
    model, x = _OwnLoop(reset).to(device), currents(30, device=device)
    spikes, mem = model(x)
    fast, lines = converted(model)
    assert fast is model
    assert sum(": converted" in line for line in lines) == 6
    assert model.first.path == "auto"
    assert type(model.leaky) is not snn.Leaky
    for _ in range(2):
        assert_same_spikes(model(x)[0], spikes)
    torch.testing.assert_close(model(x)[1], mem)


NODES = {
    "lif": lambda: neuron.LIFNode(v_threshold=0.3),
    "soft": lambda: neuron.LIFNode(tau=3.0, v_reset=None, v_threshold=0.3),
    "undecayed": lambda: neuron.LIFNode(tau=4.0, decay_input=False, v_reset=-0.2, v_threshold=0.3),
    "parametric": lambda: neuron.ParametricLIFNode(3.0, v_reset=-0.1, v_threshold=0.3),
    "parametric undecayed": lambda: neuron.ParametricLIFNode(decay_input=False, v_threshold=0.3),
    "if": lambda: neuron.IFNode(v_reset=0.1),
    "soft if": lambda: neuron.IFNode(v_reset=None),
}


@pytest.mark.parametrize("mode", "sm")
@pytest.mark.parametrize("node", NODES.values(), ids=NODES)
def test_spikingjelly(device, node, mode):
    model = nn.Sequential(
        layer.Conv2d(3, 8, 1, stride=2),
        layer.BatchNorm2d(8),
        node(),
        layer.Conv2d(8, 8, 3, padding=1),
        layer.Flatten(),
        layer.Linear(72, 20),
        node(),
    )
    model[5].weight *= 6
    functional.set_step_mode(model.eval(), mode)
    x = currents(3, 5, 6, device="cpu")

    def run(net, x):
        return net(x) if mode == "m" else by_steps(net, x)

    expected, x = run(model, x), x.to(device)
    functional.reset_net(model.to(device))
    fast, lines = converted(model)
    assert lines[-1] == "in all: left 0 of 5 layers, with 0.0% of the weights"
    assert_same_spikes(fast(x), expected)

    assert converted(model, inplace=True)[0] is model
    assert model[5].path == "auto"
    assert_same_spikes(torch.cat([run(model, x[:9]), run(model, x[9:])]), expected)
    functional.reset_net(model)
    assert_same_spikes(run(model, x), expected)


def test_what_cannot_be_converted_is_named_and_still_runs(device):
    model = nn.Sequential(
        nn.Linear(30, 30),
        snn.Alpha(0.9, 0.5, threshold=0.1, spike_grad=step, init_hidden=True),
        leaky(state_quant=torch.round, init_hidden=True),
        nn.Linear(30, 30),
        neuron.QIFNode(v_threshold=0.2, v_reset=0.0),
    ).to(device)
    model[3].forward = lambda x: 2 * x
    x = currents(30, device=device)
    expected = by_steps(model, x)
    fast, lines = converted(model)
    assert lines == [
        "0: converted: faster on many spikes at once",
        "1: left: no rule converts its class, Alpha",
        "2: left: it has inhibition or a quantised state",
        "3: left: its forward was replaced",
        "4: left: no rule converts its class, QIFNode",
        "in all: left 4 of 5 layers, with 50.0% of the weights",
    ]
    for _ in range(2):
        assert_same_spikes(fast(x), expected)


class _MeanOverTime(nn.Module):
    def forward(self, x):
        return x.mean(0)


MODELS = {
    "containers": lambda: [
        layer.SeqToANNContainer(nn.Conv1d(3, 3, 1), nn.BatchNorm1d(3)),
        layer.MultiStepContainer(nn.Linear(8, 8), NODES["lif"]()),
    ],
    "plain layers": lambda: [nn.Flatten(2), neuron.IFNode(step_mode="m"), _MeanOverTime()],
    "readout": lambda: [neuron.IFNode(v_threshold=torch.inf, step_mode="m"), nn.Sigmoid()],
}


@pytest.mark.parametrize("layers", MODELS.values(), ids=MODELS)
def test_a_multi_step_model_keeps_its_meaning(layers):
    model, x = nn.Sequential(*layers()).eval(), currents(3, 8, device="cpu")
    expected = model(x)
    assert_same_spikes(converted(model)[0](x), expected)


def test_a_neuron_that_is_used_twice_keeps_one_membrane():
    shared, x = leaky(init_hidden=True), currents(8, device="cpu")
    model = nn.Sequential(nn.Linear(8, 8), shared, nn.Linear(8, 8), shared)
    expected = by_steps(model, x)
    assert_same_spikes(converted(model)[0](x), expected)


def test_half_precision_keeps_the_decay_and_takes_bool_input():
    model = nn.Sequential(nn.Conv1d(1, 1, 3), neuron.LIFNode(tau=100.0))
    model[0].weight.fill_(0.375)
    model[0].bias.zero_()
    fast, x = converted(model)[0], torch.ones(2000, 1, 1, 3, dtype=torch.bool)
    assert fast(x).sum() == fast.bfloat16()(x).sum() == 9


def test_pruned_and_tied_weights_stay_so(device):
    model = nn.Sequential(
        nn.Linear(8, 8), leaky(init_hidden=True), nn.Linear(8, 8), nn.Linear(8, 8)
    )
    model[3].weight = model[2].weight
    with torch.enable_grad():
        prune.l1_unstructured(model.to(device)[0], "weight", 0.5)
    x = currents(8, device=device)
    fast, expected = converted(model)[0], by_steps(model, x)
    torch.testing.assert_close(fast(x), expected)
    assert fast[3].weight is fast[2].weight


def test_it_compiles_exports_and_calibrates(device):
    recurrent = leaky(snn.RLeaky, linear_features=8, init_hidden=True)
    layers = nn.Flatten(), nn.Linear(6, 8), recurrent, layer.Linear(8, 8), NODES["soft"]()
    model, x = nn.Sequential(*layers).to(device), currents(2, 3, device=device)
    fast, expected = converted(model)[0], by_steps(model, x)
    assert torch_spmm.calibrate(fast, x).keys() == {"1", "3"}
    assert torch_spmm.explain(fast[1], x.flatten(2)).kernel == fast[1].path
    compiled = torch.compile(fast, fullgraph=True, backend="aot_eager")
    for each in (compiled, compiled, torch.export.export(fast, (x,)).module()):
        assert_same_spikes(each(x), expected)


def test_float32_rounds_as_snntorch_does(device):
    torch.set_default_dtype(torch.float32)
    model = nn.Sequential(snn.Leaky(beta=0.9, init_hidden=True)).to(device)
    x = torch.randn(200, 8, 500, device=device)
    expected = by_steps(model, x)
    assert_same_spikes(converted(model)[0](x), expected)


def test_the_example_keeps_its_accuracy_and_draws(tmp_path, capsys):
    torch.set_default_dtype(torch.float32)
    with torch.enable_grad():
        spiking_digits.main(["--epochs", "2", "--raster", str(tmp_path / "raster.png")])
    original, converted = map(int, re.findall(r"gets (\d+) of", capsys.readouterr().out))
    assert original > 200
    assert abs(converted - original) <= 1
    assert (tmp_path / "raster.png").stat().st_size > 5000


def test_names_that_would_collide_stay_apart(device):
    inner = nn.Sequential(nn.Linear(6, 6))
    names = {"a": inner, "a_0": nn.Linear(6, 6), "stream": nn.Linear(6, 3)}
    model, x = nn.Sequential(OrderedDict(names)).to(device), currents(6, device=device)
    expected = model(x)
    fast, _ = converted(model)
    assert fast.state_dict().keys() == model.state_dict().keys()
    torch.testing.assert_close(fast.stream(x)[0], expected)


def test_our_own_layers_and_converted_models_keep_their_meaning(device):
    first, _ = converted(nn.Sequential(nn.Linear(6, 6), leaky(init_hidden=True)).to(device))
    last, x = LIF(0.9, 1.5).to(device), currents(6, device=device)
    expected = last(first(x))[0]
    fast, _ = converted(nn.Sequential(first, last))
    head, state = fast.stream(x[:10])
    assert_same_spikes(torch.cat([head, fast.stream(x[10:], state)[0]]), expected)


def test_no_steps_for_a_layer_that_runs_step_by_step():
    fast, _ = converted(nn.Sequential(nn.Softmax(0)))
    with pytest.raises(ValueError, match="at least one step for Softmax"):
        fast(torch.empty(0, 4, 6))
