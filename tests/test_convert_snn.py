"""convert_snn against the installed snnTorch and SpikingJelly.

In float64 no membrane comes within rounding of its threshold, so the spikes must be the same.
"""

import pickle
import re
from collections import OrderedDict

import pytest
import snntorch as snn
import torch
from snntorch import utils
from spikingjelly.activation_based import functional, layer, neuron
from support import assert_equal
from torch import nn

import torch_spmm
from examples import spiking_digits
from torch_spmm.nn import LIF, RecurrentLIF, SpikeLinear


@pytest.fixture(autouse=True)
def _float64():
    torch.set_default_dtype(torch.float64)
    with torch.no_grad():
        yield
    torch.set_default_dtype(torch.float32)


def _step(shifted):
    """snnTorch's own gives float32, whatever the model's dtype."""
    return (shifted > 0).to(shifted.dtype)


def _leaky(kind=snn.Leaky, beta=0.875, **options):
    return kind(beta=beta, threshold=0.5, spike_grad=_step, **options)


def _input(*shape, device):
    return (3 * (torch.rand(25, 4, *shape) < 0.3)).double().to(device)


def _by_steps(model, x):
    outputs = (model(step) for step in x)
    return torch.stack([each[0] if isinstance(each, tuple) else each for each in outputs])


def _assert_same_spikes(result, expected):
    assert 0.005 < expected.mean() < 0.9
    assert_equal(result, expected)


def _converted(model):
    lines = []
    return torch_spmm.convert_snn(model, report=lines.append), lines


@pytest.mark.parametrize("delay", [True, False])
@pytest.mark.parametrize("reset", ["subtract", "zero", "none"])
def test_a_snntorch_sequential_takes_the_whole_sequence(device, reset, delay):
    rule = {"reset_mechanism": reset, "reset_delay": delay, "init_hidden": True}
    model = nn.Sequential(
        nn.Flatten(),
        nn.Sequential(
            nn.Linear(30, 40), _leaky(beta=1.2 * torch.rand(40), learn_beta=True, **rule)
        ),
        nn.Linear(40, 40),
        _leaky(snn.RLeaky, linear_features=40, **rule),
        nn.Linear(40, 20),
        _leaky(output=True, **rule),
    ).to(device)
    x = _input(5, 6, device=device)
    expected = _by_steps(model, x)
    converted, lines = _converted(model)
    assert all(line.endswith("converted") for line in lines)
    kinds = [type(each) for each in converted.children()][1:]
    assert kinds == [SpikeLinear, LIF, SpikeLinear, RecurrentLIF, SpikeLinear, LIF]
    for each in (converted, converted, pickle.loads(pickle.dumps(converted))):
        _assert_same_spikes(each(x), expected)
    first, state = converted.stream(x[:10])
    _assert_same_spikes(torch.cat([first, converted.stream(x[10:], state)[0]]), expected)


class _OwnLoop(nn.Module):
    def __init__(self, reset):
        super().__init__()
        self.first, self.second = nn.Linear(30, 40), nn.Linear(40, 20)
        self.leaky = _leaky(reset_mechanism=reset)
        self.recurrent = _leaky(snn.RLeaky, linear_features=20, reset_mechanism=reset)
        self.hidden = _leaky(snn.RLeaky, all_to_all=False, V=0.25, init_hidden=True)

    def forward(self, x):
        utils.reset(self)
        mem, (spk, other), outputs = self.leaky.init_leaky(), self.recurrent.init_rleaky(), []
        for step in x:
            spikes, mem = self.leaky(self.first(step), mem)
            spk, other = self.recurrent(self.second(spikes), spk, other)
            outputs.append(self.hidden(0.3 * spk))
        return torch.stack(outputs), other


@pytest.mark.parametrize("reset", ["subtract", "zero"])
def test_snntorch_layers_in_a_loop_keep_their_calling_convention(device, reset):
    model, x = _OwnLoop(reset).to(device), _input(30, device=device)
    spikes, mem = model(x)
    converted, lines = _converted(model)
    assert converted is model
    assert len(lines) == 6
    assert type(model.first) is SpikeLinear
    assert type(model.leaky) is not snn.Leaky
    for _ in range(2):
        _assert_same_spikes(model(x)[0], spikes)
    torch.testing.assert_close(model(x)[1], mem)


NODES = {
    "lif": lambda: neuron.LIFNode(v_threshold=0.3),
    "soft": lambda: neuron.LIFNode(tau=3.0, v_reset=None, v_threshold=0.3),
    "undecayed": lambda: neuron.LIFNode(tau=4.0, decay_input=False, v_reset=-0.2, v_threshold=0.3),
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
    x = _input(3, 5, 6, device="cpu")

    def run(net, x):
        return net(x) if mode == "m" else _by_steps(net, x)

    expected, x = run(model, x), x.to(device)
    functional.reset_net(model.to(device))
    converted, lines = _converted(model)
    assert [line for line in lines if "left" in line] == [
        "3: left: it is not a plain 1x1 convolution"
    ]
    _assert_same_spikes(converted(x), expected)

    holder = nn.ModuleList([model])
    _converted(holder)
    assert type(model[5]) is SpikeLinear
    _assert_same_spikes(torch.cat([run(model, x[:9]), run(model, x[9:])]), expected)
    functional.reset_net(holder)
    _assert_same_spikes(run(model, x), expected)


def test_what_cannot_be_converted_is_named_and_still_runs(device):
    model = nn.Sequential(
        nn.Linear(30, 30),
        snn.Synaptic(0.5, 0.5, spike_grad=_step, init_hidden=True),
        _leaky(graded_spikes_factor=2.0, init_hidden=True),
        nn.Linear(30, 30),
        neuron.ParametricLIFNode(v_threshold=0.2),
    ).to(device)
    model[3].register_forward_hook(lambda module, inputs, output: 2 * output)
    x = _input(30, device=device)
    expected = _by_steps(model, x)
    converted, lines = _converted(model)
    assert lines == [
        "0: converted",
        "1: left: Synaptic is neither Leaky nor RLeaky",
        "2: left: it has inhibition, a quantised state or graded spikes",
        "3: left: it has forward hooks",
        "4: left: ParametricLIFNode is neither LIFNode nor IFNode",
    ]
    for _ in range(2):
        _assert_same_spikes(converted(x), expected)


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
    model, x = nn.Sequential(*layers()).eval(), _input(3, 8, device="cpu")
    expected = model(x)
    _assert_same_spikes(_converted(model)[0](x), expected)


def test_a_neuron_that_is_used_twice_keeps_one_membrane():
    shared, x = _leaky(init_hidden=True), _input(8, device="cpu")
    model = nn.Sequential(nn.Linear(8, 8), shared, nn.Linear(8, 8), shared)
    expected = _by_steps(model, x)
    _assert_same_spikes(_converted(model)[0](x), expected)


def test_half_precision_keeps_the_decay_and_takes_bool_input():
    model = nn.Sequential(nn.Conv1d(1, 1, 3), neuron.LIFNode(tau=100.0))
    model[0].weight.fill_(0.375)
    model[0].bias.zero_()
    converted, x = _converted(model)[0], torch.ones(2000, 1, 1, 3, dtype=torch.bool)
    assert converted(x).sum() == converted.bfloat16()(x).sum() == 9


def test_fused_neurons_stay_as_they_were_and_old_checkpoints_load():
    model = nn.Sequential(nn.Conv1d(3, 8, 1), _leaky(snn.RLeaky, linear_features=4))
    state = model.state_dict()
    assert type(_converted(model)[0][1]) is RecurrentLIF
    assert type(model[1].recurrent) is nn.Linear
    _converted(nn.ModuleList([model]))
    model.load_state_dict(state | {"0.weight": torch.ones(8, 3, 1)})
    assert_equal(model[0].weight, torch.ones(8, 3, 1))


def test_float32_rounds_as_snntorch_does(device):
    torch.set_default_dtype(torch.float32)
    model = nn.Sequential(snn.Leaky(beta=0.9, init_hidden=True)).to(device)
    x = torch.randn(200, 8, 500, device=device)
    expected = _by_steps(model, x)
    _assert_same_spikes(_converted(model)[0](x), expected)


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
    model, x = nn.Sequential(OrderedDict(names)).to(device), _input(6, device=device)
    expected = model(x)
    fast, _ = _converted(model)
    assert len(fast) == 3
    torch.testing.assert_close(fast.stream(x)[0], expected)


def test_our_own_layers_and_converted_models_keep_their_meaning(device):
    first, _ = _converted(nn.Sequential(nn.Linear(6, 6), _leaky(init_hidden=True)).to(device))
    last, x = LIF(0.9, 1.5).to(device), _input(6, device=device)
    expected = last(first(x))[0]
    fast, _ = _converted(nn.Sequential(first, last))
    head, state = fast.stream(x[:10])
    _assert_same_spikes(torch.cat([head, fast.stream(x[10:], state)[0]]), expected)


def test_no_steps_for_a_layer_that_runs_step_by_step():
    fast, _ = _converted(nn.Sequential(nn.Softmax(0)))
    with pytest.raises(ValueError, match="at least one step for Softmax"):
        fast(torch.empty(0, 4, 6))
