"""Recurrent networks with sparse weights: delays, the accuracy of their sums, and their size."""

import pytest
import torch
from neuron_support import check, eighths, loop, weights
from support import assert_equal, csr

from examples import fly_brain
from torch_spmm.nn import RecurrentLIF

recurrent_lif = torch.ops.spmm.recurrent_lif


def in_chunks(run, x, sizes):
    state, parts = None, []
    for chunk in x.split(sizes):
        spikes, state = run(chunk, state)
        parts.append(spikes)
    return torch.cat(parts), state


@pytest.mark.parametrize("delay", [2, 7, 40, 200])
def test_one_delay(device, dtype, delay):
    x, weight = eighths(90, 2, 270, device=device, dtype=dtype), weights(270, device, dtype)
    expected = loop(x, 0, 1, weight, delay=delay)
    for given in (weight, weight.to_sparse_csr()):
        layer = RecurrentLIF(given, 0.0, delay=delay)
        check(layer(x), expected)
        check(in_chunks(layer, x, [3, 50, 37]), expected)


@pytest.mark.parametrize(("least", "most"), [(1, 1), (1, 6), (5, 9), (35, 70)])
def test_a_delay_for_each_synapse(device, least, most):
    x, weight = eighths(90, 2, 270, device=device), weights(270, device)
    delays = torch.randint(least, most + 1, weight.shape, device=device)
    expected, each = loop(x, 0, 1, weight, delay=delays), delays[weight != 0]
    sparse = weight.to_sparse_csr()
    check(recurrent_lif(x, sparse, 0.0, 1.0, delay=each, max_delay=most + 3), expected)
    check(
        in_chunks(RecurrentLIF(sparse, 0.0, delay=each.to(torch.uint8)), x, [3, 50, 37]), expected
    )


def test_delays_stay_with_unsorted_and_repeated_entries(device):
    weight = csr([0, 3, 3, 3], [2, 1, 2], [2, 2, 2], (3, 3), device)
    x = torch.zeros(6, 3, device=device)
    x[0, 0] = 2
    layer = RecurrentLIF(weight, 0.0, reset="none", delay=torch.tensor([1, 2, 4]), events=True)
    assert layer.type(x.type())(x)[0].indices().t().tolist() == [[0, 0], [1, 2], [2, 1], [4, 2]]


def arrivals(weight, **options):
    """What each neuron gets once all have fired."""
    x = torch.zeros(2, len(weight), dtype=weight.dtype, device=weight.device)
    x[0] = 2
    return recurrent_lif(x, weight.to_sparse_csr(), 0.0, 1.0, reset="none", **options)[1][0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("exponents", [(-2, 2), (-30, 0), (10, 34), (-44, -36)], ids=str)
def test_sums_keep_their_accuracy_whatever_the_range_of_the_weights(device, dtype, exponents):
    scales = torch.logspace(*exponents, 600, dtype=torch.float64)
    weight = (torch.randn(600, 600) * scales).to(device, dtype)
    info, exact = torch.finfo(dtype), weight.double()
    bound = (2 if dtype == torch.float32 else 30) * info.eps * exact.abs().sum(0)
    assert ((arrivals(weight) - exact.sum(0)).abs() <= bound + info.tiny * info.eps).all()


def test_many_of_the_largest_weights_do_not_overflow(device):
    count = 1 << 20
    weight = csr([0, count, count], [1] * count, [1.9999999] * count, (2, 2), device)
    assert arrivals(weight).tolist() == [0, float(weight.values()[0]) * count]


@pytest.mark.parametrize("options", [{}, {"refractory": 0}], ids=["small", "any"])
def test_weights_that_are_not_finite_reach_only_their_neurons(device, options):
    weight = torch.eye(5, device=device) / 4
    weight[0, 1], weight[0, 2], weight[0, 3], weight[1, 3] = (
        torch.inf,
        torch.nan,
        torch.inf,
        -torch.inf,
    )
    torch.testing.assert_close(arrivals(weight, **options), weight.sum(0), equal_nan=True)


def generated(neurons, synapses, device):
    crow = torch.arange(neurons + 1, device=device) * synapses
    col = torch.randint(neurons, (neurons * synapses,), device=device)
    return crow, col, 0.05 * torch.randn(len(col), device=device)


def test_the_bits_repeat_with_any_threads(device, threads):
    arrays, drive = generated(40_000, 30, device), 0.3 * torch.rand(40_000, device=device)
    results = []
    for count in (1, 2, 3):
        threads(count)
        results.append(
            torch.ops.spmm.recurrent_lif_arrays(
                drive.expand(40, -1), *arrays, 0.9, 1.0, counts=True
            )
        )
    assert results[0][0].mean() > 1
    for each in results[1:]:
        torch.testing.assert_close(each, results[0], rtol=0, atol=0)


@pytest.mark.parametrize(("count", "batch"), [(2, 1), (3, 1), (4, 1), (4, 2)])
def test_no_sum_outlives_its_step_as_threads_join_and_leave(threads, count, batch):
    """The share that fires decides how many of the CPU's threads add up a step's synapses."""
    neurons, synapses = 70_001, 8
    shares = torch.tensor([0.9, 0.9, 0, 0.01, 0.9, 0.15, 0.3, 0.01, 0.15, 0.9, 0, 0])
    fires = torch.rand(len(shares), batch, neurons) < shares[:, None, None]
    crow, col, _ = generated(neurons, synapses, "cpu")
    values, x = eighths(len(col), low=-3, high=4), 200.0 * fires
    expected = x.double()
    sent = fires[:-1].repeat_interleave(synapses, 2) * values.double()
    expected[1:].index_add_(2, col, sent)
    threads(count)
    spikes, state = torch.ops.spmm.recurrent_lif_arrays(
        x, crow, col, values, 0.0, 100.0, reset="none", trace=True
    )
    assert_equal(spikes, fires)
    assert_equal(state[-1], expected)


@pytest.mark.parametrize("delay", [1, 5])
def test_more_neurons_than_a_grid_holds(device, delay):
    crow, col, values = generated(400_000, 4, device)
    values, x = (values * 32).round() / 8, eighths(8, 400_000, device=device)
    senders, spikes = torch.arange(len(col), device=device) // 4, []
    for now, step in enumerate(x):
        sent = values * spikes[now - delay][senders] if now >= delay else 0 * values
        spikes.append(step.index_add(0, col, sent).gt(1).float())
    op = torch.ops.spmm.recurrent_lif_arrays
    assert_equal(
        op(x, crow, col, values, 0.0, 1.0, reset="none", delay=delay)[0], torch.stack(spikes)
    )


@pytest.mark.cuda
def test_a_long_simulation_needs_no_tensor_of_all_steps():
    size, steps = 139_000, 10_000
    weight = torch.sparse_csr_tensor(*generated(size, 10, "cuda"), (size, size))
    places = torch.stack([torch.arange(steps), torch.randint(size, (steps,))])
    x = torch.sparse_coo_tensor(places, torch.full((steps,), 9.0), (steps, size), device="cuda")
    torch.cuda.reset_peak_memory_stats()
    options = {"delay": 18, "reset": "zero"}
    events = recurrent_lif(x, weight, 0.9, 1.0, events=True, **options)[0]
    counts = recurrent_lif(x, weight, 0.9, 1.0, counts=True, **options)[0]
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 512 << 20
    assert_equal(events.indices(), places)
    assert_equal(counts, places[1].bincount(minlength=size))


def test_bad_delays(device):
    x, dense = torch.ones(3, 4, device=device), torch.eye(4, device=device)
    sparse, each = dense.to_sparse_csr(), torch.tensor([1, 2, 3, 4], device=device)
    for weight, options, message in [
        (dense, {"delay": 0}, "delay from 1 to 2"),
        (dense, {"delay": 1.5}, "delay to be a whole number"),
        (dense, {"delay": each, "max_delay": 4}, "CSR weight beside a tensor of delays"),
        (sparse, {"delay": each}, "expected max_delay beside"),
        (sparse, {"delay": each[:3], "max_delay": 4}, "each of the 4 entries"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            recurrent_lif(x, weight, 0.5, 1.0, **options)
    with torch.sparse.check_sparse_tensor_invariants(), pytest.raises(RuntimeError, match="1 to 4"):
        recurrent_lif(x, sparse, 0.5, 1.0, delay=each, max_delay=3)
    with pytest.raises(
        ValueError, match="RecurrentLIF: expected delays from 1 to 3, but got 0 to 3"
    ):
        RecurrentLIF(sparse, 0.5, delay=each - 1)


def test_the_example_shows_its_progress_and_draws(tmp_path, capsys):
    fly_brain.main(
        ["--steps", "1200", "--neurons", "5000", "--raster", str(tmp_path / "raster.png")]
    )
    printed = capsys.readouterr()
    assert 1000 < int(printed.out.split()[0]) < 5000
    assert "1200/1200" in printed.err
    assert (tmp_path / "raster.png").stat().st_size > 5000
