"""A converted spiking model gives its original's result, or raises with the remedy."""

import copy
import io
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import safetensors.torch
import snntorch as snn
import torch
from snn_support import assert_same_spikes, by_steps, converted, currents, leaky, step
from snntorch import utils
from spikingjelly.activation_based import functional, layer, monitor, neuron, surrogate
from support import assert_equal
from torch import nn
from torch.nn.utils import prune

pytestmark = pytest.mark.usefixtures("float64")
both_ways = pytest.mark.parametrize("inplace", [False, True], ids=["sequence", "inplace"])
hidden = partial(leaky, init_hidden=True)
OLDER = Path(sys.prefix, "older")


def pair(layers, device, **options):
    """A model, and a function that runs a converted copy of it from rest on a whole sequence."""
    model = nn.Sequential(*layers).to(device)
    fast, _ = converted(copy.deepcopy(model), **options)
    return model, fast, partial(by_steps, fast) if options.get("inplace") else fast


class OwnLoop(nn.Module):
    def forward(self, x):
        return (x.cumsum(0) > 1).to(x.dtype)


class Custom(nn.Module):
    """A neuron with a reset of a name that no library knows."""

    v = 0.0

    def forward(self, x):
        self.v = 0.5 * self.v + x
        return (self.v > 0.5).to(x.dtype)

    def reset_state(self):
        self.v = 0.0


class InBuffer(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(8))

    def forward(self, x):
        self.total.data += x.mean(0)
        return x + self.total


class InList(nn.Module):
    def __init__(self):
        super().__init__()
        self.queue = []

    def forward(self, x):
        self.queue.append(x)
        return self.queue[0]


class Adaptive(snn.Leaky):
    """The `reset_mem` that it inherits misses its own state."""

    drift = 0.0

    def forward(self, x):
        self.drift = self.drift + 0.1 * x
        return super().forward(x - self.drift)


class Resettable(Custom):
    reset = Custom.reset_state


class Scale(nn.Module):
    def forward(self, x):
        return x / x.amax(0).clamp_min(1)


@pytest.mark.parametrize("name", ["LeakyParallel", "StateLeaky"])
def test_snntorchs_layers_over_time_get_the_whole_sequence(device, name):
    if not hasattr(snn, name):
        pytest.skip(f"this snnTorch has no {name}")
    torch.set_default_dtype(torch.float32)
    last = snn.LeakyParallel(8, 8, beta=0.5) if name == "LeakyParallel" else snn.StateLeaky(0.5, 8)
    model, x = nn.Sequential(nn.Linear(8, 8), last).to(device), currents(8, device=device).float()
    fast, lines = converted(model)
    assert any(line.startswith("1: left") and name in line for line in lines)
    torch.testing.assert_close(fast(x), model(x), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("unknown", [OwnLoop, Resettable, partial(nn.GRU, 8, 8)])
def test_a_layer_whose_time_is_unknown_is_not_guessed_at(unknown):
    with pytest.raises(ValueError, match=r"cannot tell whether a \w+ takes one.*stepwise=True"):
        converted(nn.Sequential(nn.Linear(8, 8), unknown()))


@pytest.mark.parametrize("options", [{"stepwise": False}, {"inplace": True}])
def test_its_own_loop_once_the_user_says_so(device, options):
    model, fast, _ = pair([nn.Linear(8, 8), OwnLoop()], device, **options)
    x = currents(8, device=device)
    assert_same_spikes(fast(x), model(x))


@pytest.mark.parametrize(
    ("layers", "options"),
    [(lambda: [Resettable()], {"stepwise": True}), (lambda: [Scale(), hidden(), Resettable()], {})],
)
def test_unknown_layers_of_a_stepwise_model_are_stepped(device, layers, options):
    model, fast, _ = pair([nn.Linear(8, 8), *layers()], device, **options)
    x = currents(8, device=device)
    expected = by_steps(model, x)
    for _ in range(2):
        assert_same_spikes(fast(x), expected)


@pytest.mark.parametrize(
    "stateful", [Custom, InBuffer, InList, partial(hidden, Adaptive)], ids=range(4)
)
def test_state_that_no_reset_reaches_raises(device, stateful):
    fast = pair([nn.Linear(8, 8), hidden(), stateful()], device)[1]
    with pytest.raises(RuntimeError, match=r"keeps state in '\w+'.*reset\(\).*inplace=True"):
        fast(currents(8, device=device))


def test_unknown_layers_under_the_compiler():
    x = currents(8)[:3]
    model, fast, _ = pair([hidden(), Scale(), nn.Softmax(0)], "cpu")
    expected = by_steps(model, x)
    for each in (fast, torch.compile(fast, fullgraph=True, backend="eager")):
        assert_equal(each(x), expected)
    with pytest.raises(RuntimeError, match="keeps state in 'v'"):
        torch.compile(pair([hidden(), Custom()], "cpu")[1], backend="eager")(x)


STEPS = {
    "linear": (lambda: [nn.Linear(8, 8)], (8,)),
    "tokens": (lambda: [nn.Linear(8, 8)], (5, 8)),
    "one channel": (lambda: [nn.Flatten(), nn.Linear(9, 8)], (1, 3, 3)),
    "three channels": (lambda: [nn.Flatten(), nn.Linear(12, 8)], (3, 2, 2)),
    "1x1": (lambda: [nn.Conv2d(4, 4, 1)], (4, 4, 4)),
    "3x3": (lambda: [nn.Conv2d(1, 2, 3)], (1, 5, 5)),
    "neuron alone": (list, (8,)),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(("layers", "shape"), STEPS.values(), ids=STEPS)
def test_the_librarys_loop_raises_or_is_right_in_place(device, layers, shape, mode):
    model, fast, _ = pair([*layers(), hidden()], device)
    with mode():
        x = currents(*shape, device=device)
        with pytest.raises((ValueError, RuntimeError), match="inplace=True"):
            by_steps(fast, x)
        expected = by_steps(model, x)
    utils.reset(converted(model, inplace=True)[0]) if mode is torch.no_grad else model[
        -1
    ].reset_mem()
    assert_same_spikes(by_steps(model, x), expected)


def test_one_image_at_every_step_is_not_taken_for_a_sequence():
    layers = [nn.Flatten(), nn.Linear(9, 8), hidden()]
    (model, fast, _), images = pair(layers, "cpu"), currents(3, 3)[:, :1].clone()
    fast(images)
    with pytest.raises(RuntimeError, match="from_rest=True"):
        fast(images)
    fast.from_rest = True
    assert_same_spikes(fast(images), by_steps(model, images))


def test_parts_of_a_batch_and_of_time_are_sequences():
    (model, fast, _), x = pair([nn.Linear(8, 8), hidden()], "cpu"), currents(8)
    assert_same_spikes(torch.cat([fast(part) for part in x.split(2, 1)], 1), by_steps(model, x))
    assert_equal([fast(part) for part in x.split(5)][1], fast(x[5:10].clone()))


@pytest.mark.parametrize("node", [neuron.LIFNode, neuron.ParametricLIFNode, neuron.KLIFNode])
def test_a_multi_step_model_is_not_continued_or_reset_unasked(device, node):
    layers = [layer.Linear(8, 8, step_mode="m"), node(v_threshold=0.3, step_mode="m")]
    (model, fast, _), x = pair(layers, device), currents(8, device=device)
    expected = model(x)
    fast(x[:10])
    with pytest.raises(RuntimeError, match=r"reset_net.*from_rest=True.*stream"):
        fast(x[10:])
    functional.reset_net(fast)
    assert_same_spikes(fast(x), expected)
    head, state = fast.stream(x[:10])
    assert_same_spikes(torch.cat([head, fast.stream(x[10:], state)[0]]), expected)
    resting, _ = converted(model, from_rest=True)
    for _ in range(2):
        assert_same_spikes(resting(x), expected)


@both_ways
@pytest.mark.parametrize("rest", [0.5, torch.full((1, 1), 0.5)], ids=["number", "tensor"])
def test_a_reset_value_of_the_users(device, inplace, rest):
    node = neuron.IFNode()
    node.set_reset_value("v", rest.to(device) if isinstance(rest, torch.Tensor) else rest)
    node.reset()
    run = pair([node], device, inplace=inplace)[2]
    assert run(torch.full((4, 1, 1), 0.25, device=device)).flatten().tolist() == [0, 1, 0, 0]


CHANGES = {
    "zero": (hidden, "reset_mechanism", "zero"),
    "none, not delayed": (partial(hidden, reset_delay=False), "reset_mechanism", "none"),
    "subtract, not delayed": (
        partial(hidden, reset_mechanism="zero", reset_delay=False), "reset_mechanism", "subtract"
    ),
    "recurrent": (partial(hidden, snn.RLeaky, linear_features=8), "reset_mechanism", "zero"),
    "delay": (hidden, "reset_delay", False),
    "quantised": (hidden, "state_quant", torch.round),
    "spike function": (hidden, "spike_grad", lambda x: step(x - 0.2)),
    "v_reset": (partial(neuron.LIFNode, v_threshold=0.3), "v_reset", -0.4),
    "soft reset": (partial(neuron.IFNode, v_reset=-0.5), "v_reset", None),
    "tau": (partial(neuron.LIFNode, v_threshold=0.3), "tau", 3.0),
    "smooth": (neuron.IFNode, "surrogate_function", surrogate.Sigmoid(spiking=False)),
}  # fmt: skip


@both_ways
@pytest.mark.parametrize("is_late", [False, True], ids=["before", "after"])
@pytest.mark.parametrize(("make", "name", "value"), CHANGES.values(), ids=CHANGES)
def test_settings_assigned_before_or_after_conversion(device, make, name, value, is_late, inplace):
    layers, x = [nn.Linear(8, 8), make()], currents(8, device=device)
    if not is_late:
        setattr(layers[1], name, value)
    model, fast, run = pair(layers, device, inplace=inplace)
    if is_late:
        setattr(model[1], name, value)
        setattr(fast[1], name, value)
    expected = by_steps(model, x)
    assert expected.mean() > 0.005
    torch.testing.assert_close(run(x), expected)


@both_ways
def test_a_neuron_that_counts_is_left(device, inplace):
    if not hasattr(surrogate, "MultiLevelSpikeCount"):
        pytest.skip("this SpikingJelly has no MultiLevelSpikeCount")
    node = neuron.IFNode(v_reset=None, surrogate_function=surrogate.MultiLevelSpikeCount(4))
    (model, _, run), x = pair([node], device, inplace=inplace), currents(8, device=device)
    expected = by_steps(model, x)
    assert expected.max() > 1
    assert_equal(run(x), expected)


def test_the_probe_finds_what_no_setting_shows():
    model = nn.Sequential(hidden())
    model[0].mem_reset = torch.zeros_like
    fast, lines = converted(model)
    assert lines[0] == "0: left: on a probe input it does not behave as our neuron does"
    assert_same_spikes(fast(x := currents(8) / 9), by_steps(model, x))


def test_converting_draws_no_random_numbers():
    model = nn.Sequential(snn.Leaky(0.5, spike_grad=lambda x: (torch.rand_like(x) < x).float()))
    before = torch.get_rng_state()
    assert "not a step" in converted(model)[1][0]
    assert torch.equal(torch.get_rng_state(), before)


def network(**options):
    return [
        nn.Conv1d(3, 4, 1),
        nn.BatchNorm1d(4).eval(),
        nn.Sequential(hidden(beta=torch.rand(8), learn_beta=True, **options), nn.Linear(8, 8)),
        hidden(snn.RLeaky, linear_features=8, **options),
        layer.Linear(8, 8),
        neuron.LIFNode(v_threshold=0.2),
    ]


@both_ways
@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("saved_reset", ["subtract", "zero"])
def test_checkpoints_go_both_ways(device, inplace, assign, saved_reset):
    model, fast, run = pair(network(reset_delay=False), device, inplace=inplace)
    assert [name for name, _ in fast.named_parameters()] == [n for n, _ in model.named_parameters()]
    other = nn.Sequential(*network(reset_mechanism=saved_reset)).to(device)
    for each in (other[2][0], other[3]):
        each.graded_spikes_factor.fill_(1.7)
    fast.load_state_dict(other.state_dict(), assign=assign)
    model.load_state_dict(safetensors.torch.load(safetensors.torch.save(fast.state_dict())))
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)
    x = currents(3, 8, device=device)
    assert_same_spikes(run(x), by_steps(model, x))


@both_ways
@pytest.mark.parametrize("name", ["0.weight", "0.bias", "1.graded_spikes_factor", "1.threshold"])
def test_a_write_into_a_parameter_is_seen(device, inplace, name):
    model, fast, run = pair([nn.Linear(8, 8), hidden()], device, inplace=inplace)
    for each in (model, fast):
        each.state_dict()[name].mul_(1.7)
    x = currents(8, device=device)
    assert_same_spikes(run(x), by_steps(model, x))


@both_ways
def test_converting_in_inference_mode(device, inplace):
    with torch.inference_mode():
        model, fast, run = pair([nn.Linear(8, 8), hidden()], device, inplace=inplace)
        fast.load_state_dict(model.state_dict())
        x = currents(8, device=device)
        assert_same_spikes(run(x), by_steps(model, x))


def test_lazy_layers_and_pytorchs_tools_for_weights():
    fast, _ = converted(nn.Sequential(nn.LazyLinear(8), hidden(), nn.Linear(8, 2)))
    prune.l1_unstructured(fast[2], "weight", 0.5)
    assert fast(currents(5)).shape == (25, 4, 2)
    assert len(nn.utils.parameters_to_vector(fast.parameters())) == 66


def test_a_membrane_that_the_user_set_is_not_dropped():
    fast, _ = converted(nn.Sequential(neuron.IFNode(step_mode="m")))
    fast[0].v = 0.5
    with pytest.raises(RuntimeError, match="reset_net"):
        fast(currents(8))


@both_ways
@pytest.mark.parametrize("mode", "sm")
def test_monitors_and_stored_membranes(device, inplace, mode):
    layers = [layer.Linear(8, 8), neuron.LIFNode(v_threshold=0.3), layer.Linear(8, 4)]
    functional.set_step_mode(nn.Sequential(*layers), mode)
    (model, fast, run), x = pair(layers, device, inplace=inplace), currents(8, device=device)
    watches = [
        monitor.OutputMonitor(each, (neuron.LIFNode, layer.Linear)) for each in (model, fast)
    ]
    model[1].store_v_seq = fast[1].store_v_seq = True
    (model(x), fast(x)) if mode == "m" else (by_steps(model, x), run(x))
    assert len(watches[0].records) == (3 if mode == "m" else 75)
    torch.testing.assert_close(watches[1].records, watches[0].records)
    torch.testing.assert_close((fast[1].v, fast[1].v_seq), (model[1].v, model[1].v_seq))


@both_ways
def test_synaptic_operations_are_counted(device, inplace):
    counting = pytest.importorskip("spikingjelly.activation_based.op_counter")
    layers = [neuron.IFNode(), nn.Conv1d(3, 3, 1), neuron.IFNode(), nn.Linear(8, 4)]
    (model, _, run), x = pair(layers, device, inplace=inplace), currents(3, 8, device=device)
    totals = []
    for each in (partial(by_steps, model), run):
        with counting.DispatchCounterMode([counter := counting.SynOpCounter()]):
            each(x)
        totals.append(counter.get_total())
    assert totals[0] == totals[1] > 0


def test_hooks_from_before_go_on_reporting():
    class Recorder:
        def __init__(self):
            self.shapes = []

        def hook(self, module, inputs, output):
            self.shapes.append(output.shape)

    model, recorder = nn.Sequential(nn.Linear(8, 8), hidden()), Recorder()
    model[1].register_forward_hook(recorder.hook)
    converted(model)[0](currents(8))
    assert recorder.shapes == [(4, 8)] * 25
    model.register_forward_hook(recorder.hook)
    with pytest.raises(ValueError, match=r"has hooks.*inplace=True"):
        converted(model)


@pytest.mark.parametrize("kind", ["RLeaky", "Synaptic"])
def test_output_gives_the_state_at_every_step(device, kind):
    options = {"linear_features": 8} if kind == "RLeaky" else {"alpha": 0.5}
    last = hidden(getattr(snn, kind), output=True, **options)
    (model, fast, _), x = pair([nn.Linear(8, 8), last], device), currents(8, device=device)
    torch.testing.assert_close(fast(x), by_steps(model, x))


def test_the_original_is_untouched():
    recurrent = hidden(snn.RSynaptic, alpha=0.5, linear_features=8)
    model, x = nn.Sequential(nn.Linear(8, 8), recurrent, hidden()), currents(8)
    with torch.enable_grad():
        by_steps(model, x)  # leaves membranes with a history
    before = [(type(each), dict(each._buffers)) for each in model.modules()]
    fast, _ = converted(model)
    fast.float()(x.float())
    for each, (kind, buffers) in zip(model.modules(), before, strict=True):
        assert type(each) is kind
        assert all(each._buffers[name] is value for name, value in buffers.items())
    assert all(each.requires_grad and each.is_contiguous() for each in model.parameters())


def test_a_model_with_snntorchs_own_spike_function_pickles():
    torch.set_default_dtype(torch.float32)
    fast, _ = converted(nn.Sequential(nn.Linear(8, 8), snn.Leaky(0.9, init_hidden=True)))
    torch.save(fast, file := io.BytesIO())
    x = currents(8).float()
    assert_same_spikes(torch.load(io.BytesIO(file.getvalue()), weights_only=False)(x), fast(x))


@pytest.mark.whole_process
@pytest.mark.skipif(not OLDER.exists(), reason="`make build` installs the older libraries")
def test_older_releases_of_the_libraries():
    environment = os.environ | {"PYTHONPATH": str(OLDER)}
    versions = "import snntorch, spikingjelly; print(snntorch.__version__, spikingjelly.__path__)"
    printed = subprocess.check_output([sys.executable, "-c", versions], env=environment, text=True)
    assert printed.startswith("0.9.")
    assert str(OLDER) in printed
    files = map(str, Path(__file__).parent.glob("test_convert_snn*.py"))
    command = [sys.executable, "-m", "pytest", "-q", "-k", "not older and not example", *files]
    subprocess.run(command, env=environment, check=True)
