"""The variables of a neuron beyond its membrane, and the forms of its input and output."""

import pytest
import torch
from neuron_support import check, eighths, loop, weights
from support import assert_equal, poison_free_memory

from torch_spmm.nn import LIF, RecurrentLIF

lif = torch.ops.spmm.lif
recurrent_lif = torch.ops.spmm.recurrent_lif

OPTIONS = {
    "synapse": {"synapse": 0.5, "resistance": 0.5},
    "threshold": {"threshold_decay": 0.5, "threshold_jump": 1.5},
    "adaptation": {"adaptation_decay": 0.5, "adaptation_coupling": 0.5, "adaptation_jump": 1},
    "refractory": {"refractory": 3},
}
OPTIONS["all"] = {name: value for each in OPTIONS.values() for name, value in each.items()}
each_option = pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)


def forms(width, device, dtype=torch.float32):
    """Each operator with the weight that it takes, and that weight as the loop takes it."""
    weight = weights(width, device, dtype)
    recurrent = [(recurrent_lif, [each], weight) for each in (weight, weight.to_sparse_csr())]
    return [(lif, [], None), *recurrent]


@each_option
@pytest.mark.parametrize("timing", ["delayed", "immediate", "corrected"])
@pytest.mark.parametrize("reset", ["subtract", "zero", "refractory", "none"])
def test_every_variable_under_every_rule(device, options, reset, timing):
    rule = options | {"reset": reset, "timing": timing, "v_reset": -0.5, "alpha": 2}
    x = eighths(9, 3, 50, device=device)
    for op, given, weight in forms(50, device):
        result, expected = (
            op(x, *given, 0.5, 1.0, trace=True, **rule),
            loop(x, 0.5, 1, weight, **rule),
        )
        check(result, expected)
        assert_equal(result[1][-1], expected[2])


@pytest.mark.parametrize("name", ["only a synapse", "synapse", "all"])
@pytest.mark.parametrize(("trace", "width"), [(False, 296), (False, 299), (True, 296)])
def test_an_option_for_each_neuron_in_every_dtype(device, dtype, name, trace, width):
    numbers = OPTIONS.get(name, {"synapse": 0.5})
    options = {k: v * torch.randint(2, (width,), device=device) for k, v in numbers.items()}
    x = eighths(8, 2, width, device=device, dtype=dtype)
    for op, given, weight in forms(width, device, dtype):
        poison_free_memory(device, x.numel())
        check(op(x, *given, 0.5, 1.0, trace=trace, **options), loop(x, 0.5, 1, weight, **options))
    wide = eighths(5, 500, width, device=device, dtype=dtype)
    check(lif(wide, 0.5, 1.0, trace=trace, **options), loop(wide, 0.5, 1, **options))


def test_values_that_can_be_worked_out_by_hand(device):
    def times(x, **options):
        steps = torch.tensor(x, device=device).float()
        return lif(steps, 0.0, 1.0, reset="zero", **options)[0].nonzero().flatten().tolist()

    assert times([9] * 700, refractory=299) == [0, 300, 600]
    assert times([8, 0, 0, 0, 0], synapse=0.5) == [0, 1, 2]
    assert times([3.5] * 5, threshold_jump=1) == [0, 1, 2]
    assert times([2] * 6, adaptation_jump=4, adaptation_decay=0.5) == [0, 4]


def test_a_readout_integrates_and_never_fires(device, dtype):
    x = eighths(9, 3, 50, device=device, dtype=dtype)
    membranes, state = lif(x, 0.5, 1.0, readout=True, synapse=0.5)
    assert membranes.dtype == state[0].dtype == torch.promote_types(dtype, torch.float32)
    assert_equal(membranes, loop(x, 0.5, torch.inf, synapse=0.5, reset="zero")[2])


@each_option
def test_chunks_give_the_whole(device, options):
    x = torch.randn(30, 3, 64, device=device) + 0.3
    for op, given, _ in forms(64, device):
        rule = options | {"trace": True} | ({"delay": 4} if given else {})
        (whole, last), state, parts = op(x, *given, 0.9, 1.0, **rule), None, []
        for chunk in x.split([0, 7, 1, 0, 3, 19]):
            spikes, state = op(chunk, *given, 0.9, 1.0, state, **rule)
            parts.append(spikes)
        torch.testing.assert_close(
            (torch.cat(parts), state[:-1]), (whole, last[:-1]), rtol=0, atol=0
        )


@pytest.mark.parametrize("shape", [(12, 301), (12, 3, 301)], ids=str)
def test_sparse_and_constant_input_and_events_as_output(device, shape):
    x = 3 * eighths(*shape, device=device) * (torch.rand(shape, device=device) < 0.2)
    for op, given, weight in forms(301, device):
        expected = loop(x, 0.5, 1, weight, bias=0.25)
        for sparse in (x.to_sparse(), *([x.to_sparse_csr()] if len(shape) == 2 else [])):
            bias = torch.tensor(0.25)
            check(op(sparse, *given, 0.5, 1.0, bias=bias), expected)
            events, state = op(sparse, *given, 0.5, 1.0, bias=bias, events=True)
            assert_equal(events.indices(), expected[0].nonzero().t())
            check((events.to_dense(), state), expected)
        constant = x[0].expand(shape)
        check(op(constant, *given, 0.5, 1.0), loop(constant, 0.5, 1, weight))


def test_new_options_compile_and_have_no_backward(device):
    x, weight = eighths(8, 2, 20, device=device), weights(20, device)
    decay = torch.rand(20, device=device)

    def run(x):
        first, _ = recurrent_lif(x, weight, 0.5, 1.0, delay=3, refractory=2, synapse=decay)
        return lif(first, 0.5, 1.0, readout=True)

    torch.testing.assert_close(torch.compile(run, fullgraph=True, backend="aot_eager")(x), run(x))
    torch.library.opcheck(lif.float, (x, 0.5, 1.0), OPTIONS["all"] | {"trace": True})
    for options in ({}, {"events": True}):
        with pytest.raises(RuntimeError, match="forward only"):
            lif(x, 0.5, 1.0, synapse=decay.requires_grad_(), **options)[0].sum().backward()


def test_a_checkpoint_holds_every_option():
    layer = RecurrentLIF(torch.eye(4), 0.5, delay=3, synapse=0.5)
    with pytest.raises(RuntimeError, match=r"checkpoint's 'options'.*delay"):
        RecurrentLIF(torch.eye(4), 0.5, synapse=0.5).load_state_dict(layer.state_dict())
    with pytest.raises(RuntimeError, match=r"Unexpected key.*synapse"):
        RecurrentLIF(torch.eye(4), 0.5, delay=3).load_state_dict(layer.state_dict())
    assert layer.bfloat16().synapse.dtype == torch.float32


def test_bad_options(device):
    x = torch.ones(3, 2, 4, device=device)
    for options, message in [
        ({"synapse": 1.5}, "synapse from 0 to 1, but got 1.5"),
        ({"refractory": 2.5}, "refractory to be a whole number of steps"),
        ({"threshold_jump": torch.inf}, "threshold_jump to be finite"),
        ({"synapse": "slow"}, "synapse to be a number or a tensor"),
        ({"synapse": x[:, 0, 0]}, "synapse to be real, and to broadcast"),
        ({"counts": True, "events": True}, "at most one of counts, events and readout"),
        ({"state": [x[0]], "synapse": 0.5}, "of 2 tensors, but got 1"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            lif(x, 0.5, 1.0, **options)
    with pytest.raises(ValueError, match="LIF: expected refractory to be a whole number"):
        LIF(0.5, refractory=torch.tensor([1, -1]))
