"""Converted convolutional networks, whatever their own forward does between the layers."""

import copy
import pickle
import re
import threading
import weakref

import pytest
import snntorch as snn
import torch
import torch.nn.functional as F
from snn_support import assert_same_spikes, by_steps, converted, currents, leaky
from spikingjelly.activation_based import functional, layer, neuron
from spikingjelly.activation_based.model import (
    parametric_lif_net,
    sew_resnet,
    spikformer,
    spiking_resnet,
)
from torch import nn
from torch.utils._pytree import tree_leaves

import torch_spmm
from bench.precision import precision_setting
from bench.workloads.convnet import from_rest, make_fire, spikes_by_layer
from examples import spiking_convnet
from torch_spmm._convert.spiking import convolution

pytestmark = pytest.mark.usefixtures("float64", "passes")
OUTPUTS_FOR_EACH = convolution.OUTPUTS_FOR_EACH


@pytest.fixture
def passes(monkeypatch):
    """Defers at any size and dtype. Lists for each pass whether it had a pool, and a sum."""
    monkeypatch.setattr(convolution, "OUTPUTS_FOR_EACH", {"cpu": 1, "cuda": 1})
    monkeypatch.setattr(convolution, "prefers_channels_last", lambda device, dtype: True)
    found, operator = [], torch.ops.spmm._fire_maps.default

    def noted(*arguments):
        found.append((bool(arguments[-4]), arguments[-2] is not None))
        return operator(*arguments)

    monkeypatch.setattr(torch.ops.spmm._fire_maps, "default", noted)
    return found


def assert_ordinary(*things):
    assert {type(each) for each in tree_leaves(things) if isinstance(each, torch.Tensor)} == {
        torch.Tensor
    }


PLIF, LIF = {"spiking_neuron": neuron.ParametricLIFNode}, {"spiking_neuron": neuron.LIFNode}
# Each with the shape of a sample, and the counts of passes, of pools in them and of sums.
MODELS = {
    "gestures": (lambda: parametric_lif_net.DVSGestureNet(8, **PLIF), (2, 128, 128), (5, 5, 0)),
    "sew": (lambda: sew_resnet.sew_resnet18(cnf="ADD", **LIF), (3, 40, 48), (20, 1, 8)),
    "resnet": (lambda: spiking_resnet.spiking_resnet18(**LIF), (3, 40, 48), (17, 1, 0)),
    "spikformer": (
        lambda: spikformer.Spikformer(3, 3, 32, 32, 4, 10, 64, 2, depths=1),
        (3, 32, 32),
        (9, 0, 3),
    ),
}


@pytest.mark.parametrize(("make", "shape", "counts"), MODELS.values(), ids=MODELS)
def test_spikingjellys_models_layer_by_layer(device, make, shape, counts, passes):
    model, x = make(), torch.rand(3, 2, *shape).lt(0.3).double()
    functional.set_step_mode(model, "m")
    make_fire(model, x)
    expected, layers = from_rest(model, x), spikes_by_layer(model, x)
    fast, x = converted(model.to(device))[0], x.to(device)
    result = from_rest(fast, x)
    assert (len(passes), *map(sum, zip(*passes, strict=True))) == counts
    assert_ordinary(result, [each.v for each in fast.modules() if hasattr(each, "v")])
    torch.testing.assert_close(result.cpu(), expected)
    for own, theirs in zip(spikes_by_layer(fast, x), layers, strict=True):
        assert_same_spikes(own, theirs.double())


class Around(nn.Module):
    """A convolution, a norm and neurons, with any code between and after them."""

    def __init__(self, body):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.node, self.point = neuron.LIFNode(v_threshold=0.2), nn.Conv2d(8, 8, 1)
        self.body = body
        for each in (self.norm.running_mean, self.norm.weight, self.norm.bias):
            each.normal_(0.2, 0.5)
        self.eval()

    def spikes(self, x):
        return self.node(self.norm(self.conv(x)))

    def forward(self, x):
        return self.body(self, x)


def plain(m, x):
    return F.max_pool2d(m.spikes(x), 2)


def writes_through_a_view(m, x):
    y = m.spikes(x)
    pooled, view = F.max_pool2d(y, 2), y.flatten(2)
    view[:, 0] = 7
    return y, view, pooled


def adds_in_place(m, x):
    y = m.norm(m.conv(x))
    view, before = y.view(4, -1), m.node(y)
    y += m.point(before)
    y.add_(before, alpha=2)
    return y, view, before


def changes_operands_afterwards(m, x):
    x, other = x.clone(), x.repeat(1, 2, 1, 1)
    m.node.v = held = other / 9
    y = m.spikes(x) + other
    for each in (x, other, held, m.norm.weight, m.norm.running_mean, m.conv.weight, m.conv.bias):
        each.data.mul_(0.5)
    return y


def reads_and_writes_the_state(m, x):
    y = m.spikes(x)
    before = m.node.v.clone()
    m.node.v.mul_(0.5)
    return F.avg_pool2d(y, 2), before, m.spikes(x), m.node.v


def keeps_a_weak_reference(m, x):
    y = m.spikes(x)
    m.reference = weakref.ref(y)
    y.transpose_(1, 2)
    return y.mul_(2) + y, y


class Steps(list): ...


def detaches_and_stacks(m, x):
    y, z = m.spikes(x), m.conv(x)
    with torch.inference_mode():
        total = z.sum()
    stacked = torch.stack(Steps([y, m.conv(x)]))
    return z.detach_().mul_(2), total, stacked, m.conv(x).as_subclass(torch.Tensor)


def leaves_a_note(m, x):
    y = m.spikes(x)
    y.note = 3
    return y.neg() * y.note


def uses_another_thread(m, x):
    y, found = m.spikes(x), []
    thread = threading.Thread(target=lambda: found.append(F.max_pool2d(y, 2) * 2))
    thread.start()
    thread.join()
    return found


def uses_another_stream(m, x):
    y = m.spikes(x)
    if not x.is_cuda:
        return y
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        pooled = F.max_pool2d(y, 2)
    main.wait_stream(side)
    return y, pooled


def pools(m, x):
    y, z = m.spikes(x), m.conv(x)
    options = [(2,), (3, 2, 1), ((2, 3), (1, 2)), ([2],), (3, 2, 1, True)]
    means = [F.avg_pool2d(m.spikes(x), *each) for each in [*options, (3, 2, 1, False, False)]]
    maxima = [
        F.max_pool2d(m.spikes(x), *each)
        for each in (*options[:4], (2, 1, 0, 2), (2, 2, 0, 1, True))
    ]
    others = (
        F.adaptive_avg_pool2d(y, 1),
        F.max_pool2d(z, 2),
        F.max_pool2d(y, 2, return_indices=True),
    )
    return means, maxima, others, F.avg_pool2d(m.spikes(x), 2, divisor_override=1)


def sums(m, x):
    y, z = m.spikes(x), m.spikes(x / 2)
    wide = x.repeat(1, 2, 1, 1)
    return (
        y + y,
        y + z + z,
        wide + y,
        torch.add(y, z),
        y + 1,
        y + wide[0],
        m.conv(x) + m.conv(x),
        y * (1 - z),
    )


def shapes(m, x):
    y = m.spikes(x)
    mixed = m.conv(x).reshape(2, 8, 12, 7)
    turned = y.reshape(4, 8, 7, 6)
    return (
        m.norm(mixed),
        F.max_pool2d(turned, 2),
        m.point(turned),
        y.flatten(1),
        len(y),
    )


class ByPointer(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.from_dlpack(x.contiguous()) * (x.data_ptr() != 0)


def hands_it_to_compiled_code(m, x):
    return torch.jit.trace(torch.neg, x)(m.spikes(x)), ByPointer.apply(m.spikes(x))


BODIES = [
    plain,
    writes_through_a_view,
    adds_in_place,
    changes_operands_afterwards,
    reads_and_writes_the_state,
    keeps_a_weak_reference,
    detaches_and_stacks,
    leaves_a_note,
    uses_another_thread,
    uses_another_stream,
    pools,
    sums,
    shapes,
    hands_it_to_compiled_code,
]


def pair(body, device):
    model = Around(body).to(device)
    return model, converted(copy.deepcopy(model))[0], currents(4, 6, 7, device=device)[0]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "order", [torch.contiguous_format, torch.channels_last], ids=["first", "last"]
)
@pytest.mark.parametrize("body", BODIES)
def test_any_code_between_the_layers(device, body, order, mode, passes):
    if body is adds_in_place and order == torch.channels_last:
        body = plain  # its view does not fit that order
    model, fast, x = pair(body, device)
    x = x.contiguous(memory_format=order)
    with mode():
        for _ in range(2):
            result = fast(x)
            torch.testing.assert_close(result, model(x))
    assert passes
    assert_ordinary(result)


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_results_have_the_strides_of_the_originals(device, order):
    torch.set_default_dtype(torch.float32)
    model, fast, x = pair(lambda m, x: F.avg_pool2d(m.norm(m.conv(x)), 2), device)
    x = x.float()
    assert fast.to(memory_format=order)(x).stride() == model.to(memory_format=order)(x).stride()


@pytest.mark.parametrize(
    "body",
    [
        lambda m, x: F.max_pool2d(m.spikes(x), 9),
        lambda m, x: F.max_pool2d(m.spikes(x), 2, padding=2),
        lambda m, x: m.spikes(x).view(5, -1),
        lambda m, x: m.conv(m.spikes(x)),
        lambda m, x: m.spikes(x) + x,
        lambda m, x: m.spikes(x.float()),
    ],
)
def test_mistakes_raise_as_before_and_leave_nothing_behind(device, body):
    model, fast, x = pair(body, device)
    for each in (model, fast):
        with pytest.raises(RuntimeError):
            each(x)
        each.body = plain
    torch.testing.assert_close(fast(x), model(x))


def test_an_interrupt_leaves_nothing_behind():
    def interrupted(m, x):
        m.spikes(x)
        raise KeyboardInterrupt

    model, fast, x = pair(interrupted, "cpu")
    for each in (model, fast):
        with pytest.raises(KeyboardInterrupt):
            each(x)
    assert_ordinary(result := fast.spikes(x), fast.node.v)
    torch.testing.assert_close(result, model.spikes(x))


def test_its_memory_is_not_handed_out_before_it_has_any(device):
    def body(m, x):
        kept = x.new_zeros(1)
        kept.data = m.conv(x)
        return kept.sum()

    _, fast, x = pair(body, device)
    with pytest.raises(RuntimeError, match=r"no memory yet.*clone\(\)"):
        fast(x)


def test_only_as_many_layers_are_deferred_as_their_size_pays_for(passes, monkeypatch):
    _, fast, x = pair(lambda m, x: [m.spikes(x) for _ in range(7)], "cpu")
    monkeypatch.setattr(convolution, "OUTPUTS_FOR_EACH", {"cpu": 3 * 2 * x.numel()})
    fast(x)
    assert len(passes) == 2


class Foreign(nn.Module):
    def forward(self, x):
        assert type(x) is torch.Tensor
        return x


def test_a_layer_that_is_not_known_gets_an_ordinary_tensor(passes):
    model = nn.Sequential(Around(plain), Foreign())
    x = currents(4, 6, 7)[0]
    expected = copy.deepcopy(model)(x)
    assert_same_spikes(converted(model, inplace=True)[0](x), expected)
    assert passes == [(True, False)]


def test_small_inputs_training_and_gradients_defer_nothing(passes, monkeypatch):
    model, fast, x = pair(plain, "cpu")
    with torch.enable_grad(), pytest.raises(RuntimeError, match="forward only"):
        fast(x).sum().backward()
    fast.node.reset()
    torch.testing.assert_close(fast.train()(x), model.train()(x))
    torch.testing.assert_close(fast.state_dict(), model.state_dict())
    monkeypatch.setattr(convolution, "OUTPUTS_FOR_EACH", OUTPUTS_FOR_EACH)
    torch.testing.assert_close(fast.eval()(x), model.eval()(x))
    assert not passes


def test_it_saves_loads_compiles_and_exports(device, passes):
    model, fast, x = pair(plain, device)
    model.conv.weight.neg_()
    fast.load_state_dict(model.state_dict())
    expected = from_rest(model, x)
    assert_same_spikes(from_rest(pickle.loads(pickle.dumps(fast)), x), expected)
    assert passes == [(True, False)]
    assert_same_spikes(
        from_rest(fast, x, torch.compile(fast, fullgraph=True, backend="aot_eager")), expected
    )
    fast.node.reset()
    assert_same_spikes(torch.export.export(fast, (x,)).module()(x), expected)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_part_may_be_compiled(device, backend):
    def body(m, x):
        y = m.spikes(x)
        return m.part(y), y, m.point(m.spikes(x)), m.node(m.conv(x))

    model, fast, x = pair(body, device)
    model.part = lambda y: y.mul_(2).cos()
    fast.part = torch.compile(model.part, backend=backend, fullgraph=True)
    fast.point.compile(backend=backend, fullgraph=True)
    for _ in range(2):
        torch.testing.assert_close(fast(x), model(x))


@pytest.mark.parametrize("inplace", [False, True])
def test_the_network_of_snntorchs_tutorial(device, inplace, passes):
    hidden = {"init_hidden": True}
    model = nn.Sequential(
        nn.Conv2d(2, 12, 5),
        nn.MaxPool2d(2),
        leaky(**hidden),
        nn.Conv2d(12, 8, 3, padding="same"),
        leaky(snn.Synaptic, alpha=0.5, **hidden),
        nn.AvgPool2d(2),
        nn.Conv2d(8, 8, 1, stride=2),
        leaky(beta=torch.rand(8, 1, 1), **hidden),
        nn.Flatten(),
        nn.Linear(32, 10),
        leaky(output=True, **hidden),
    ).to(device)
    x = currents(2, 16, 16, device=device)
    fast, _ = converted(copy.deepcopy(model), inplace=inplace)
    expected, result = by_steps(model, x), by_steps(fast, x) if inplace else fast(x)
    assert passes == [(False, False), (True, False)] * (len(x) if inplace else 1)
    assert_same_spikes(result[0], expected[0])
    torch.testing.assert_close((result, fast[4].syn), (expected, model[4].syn))
    assert fast[4].mem.detach_().is_contiguous()


def test_the_cpu_takes_a_long_sequence_of_images_in_chunks(monkeypatch, passes):
    hidden = {"init_hidden": True}
    model = nn.Sequential(
        nn.Conv2d(2, 6, 3),
        leaky(snn.Synaptic, alpha=0.5, **hidden),
        nn.Flatten(),
        nn.Linear(6 * 36, 10),
        leaky(output=True, **hidden),
    )
    x = currents(2, 8, 8)
    monkeypatch.setattr("torch_spmm._convert.spiking.sequence.CHUNK_INPUTS", 7 * x[0].numel())
    fast, _ = converted(copy.deepcopy(model))
    expected, result = by_steps(model, x), fast(x)
    assert len(passes) == 4
    assert_same_spikes(result[0], expected[0])
    torch.testing.assert_close((result, fast[1].syn), (expected, model[1].syn))
    _, state = fast.stream(x[:10])
    torch.testing.assert_close(fast.stream(x[10:], state)[0][1], expected[1][10:])

    shapes = []
    fast[0].register_forward_hook(lambda _, inputs, output: shapes.append(inputs[0].shape))
    torch.testing.assert_close(fast(x), expected)
    assert shapes == [x[0].shape] * len(x)


def test_chunks_of_a_sequence_in_one_dimension(device, passes):
    layers = (
        layer.Conv1d(3, 8, 3, 2, 2, 2),
        layer.BatchNorm1d(8),
        neuron.IFNode(),
        layer.Conv1d(8, 4, 1, 2),
    )
    model, x = nn.Sequential(*layers).eval(), currents(3, 21)
    expected = by_steps(model, x)
    fast, x = converted(model.to(device))[0], x.to(device)
    head, state = fast.stream(x[:9])
    torch.testing.assert_close(torch.cat([head, fast.stream(x[9:], state)[0]]).cpu(), expected)
    assert len(passes) == 2


def after_a_point(m, x):
    return m.point(m.spikes(x))


@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.parametrize("path", torch_spmm.nn.SpikeLinear.paths)
def test_a_1x1_convolution_follows_cudnns_precision(device, path, tf32):
    model, fast, x = pair(after_a_point, device)
    model.point = nn.Conv2d(8, 256, 1).to(device)
    model.point.weight *= torch.logspace(-12, 12, 256, device=device).view(-1, 1, 1, 1)
    model.point.bias.zero_()
    fast.point = converted(copy.deepcopy(model.point))[0]
    fast.point.path, x = path, x.repeat(1, 1, 8, 8).float()
    with precision_setting("float32" if tf32 else "tf32"):
        torch.backends.cudnn.allow_tf32 = tf32
        result = from_rest(fast.float(), x)
        fast.body = Around.spikes
        spikes = from_rest(fast, x)
        alone = fast.point(spikes)
    error = 2 ** (-10 if tf32 and x.is_cuda else -21)
    bound = error * F.conv2d(spikes.double(), model.point.weight.abs())
    for each in (result, alone):
        assert ((each - model.point(spikes.double())).abs() <= bound).all()


@pytest.mark.whole_process  # compute-sanitizer makes it take a third pass
@pytest.mark.parametrize("casts", [False, True], ids=["model", "autocast"])
def test_half_precision(device, casts, passes):
    model, fast, x = pair(lambda m, x: after_a_point(m, x) + m.spikes(x), device)
    for each in (model, fast):
        each.float() if casts else each.bfloat16()
    with torch.autocast(device, torch.bfloat16, enabled=casts):
        result, expected = (each(x.float() if casts else x.bfloat16()) for each in (fast, model))
    assert result.dtype == expected.dtype
    assert (result - expected).abs().mean() < 0.03 * expected.abs().mean()
    assert passes == [(False, False), (False, True)]


@pytest.mark.cuda
def test_a_graph_replays_with_new_weights_and_holds_less_memory():
    model, fast, x = pair(plain, "cuda")
    x, graph, peaks = x.repeat(8, 1, 16, 16), torch.cuda.CUDAGraph(), []
    for each in (model, fast, model, fast):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        from_rest(each, x)
        peaks.append(torch.cuda.max_memory_allocated() - before)
    assert peaks[3] <= peaks[2]
    with torch.cuda.graph(graph):
        result = from_rest(fast, x)
    for each in (model, fast):
        each.norm.bias.data += 0.3
    graph.replay()
    assert_same_spikes(result, from_rest(model, x))


@pytest.mark.cuda
@pytest.mark.parametrize("has_trials", [False, True])
def test_only_a_capture_defers_a_layer_of_middle_size(passes, monkeypatch, has_trials):
    model, fast, x = pair(plain, "cuda")
    x, graph = x.repeat(3 + has_trials, 1, 5, 5), torch.cuda.CUDAGraph()  # new to cuDNN
    outputs = x.numel() * fast.conv.out_channels // fast.conv.in_channels
    monkeypatch.setattr(convolution, "OUTPUTS_FOR_EACH", {"cuda": outputs})
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", has_trials)
    expected = from_rest(model, x)
    assert_same_spikes(from_rest(fast, x), expected)
    assert not passes
    with torch.cuda.graph(graph):
        result = from_rest(fast, x)
    graph.replay()
    assert_same_spikes(result, expected)
    assert passes == [(True, False)]
    assert torch.backends.cudnn.benchmark == has_trials


def test_the_example_keeps_its_accuracy(capsys):
    torch.set_default_dtype(torch.float32)
    with torch.enable_grad():
        spiking_convnet.main(["--epochs", "1"])
    original, ours = map(int, re.findall(r"gets (\d+) of", capsys.readouterr().out))
    assert original > 200
    assert abs(ours - original) <= 2
