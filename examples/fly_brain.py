"""Simulates a network with the size and the dynamics of a fly's brain, and draws its spikes.

The constants are those of Shiu et al. (Nature, 2024). The wiring is generated.
"""

import argparse
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torch_spmm.nn import RecurrentLIF

NEURONS, SYNAPSES_EACH = 138_639, 108
STEP = 0.1  # milliseconds; voltages are millivolts above rest
BETA, THRESHOLD = math.exp(-STEP / 20), 7.0
OPTIONS: dict[str, Any] = {
    "alpha": 1 - BETA,
    "synapse": math.exp(-STEP / 5),
    "refractory": 22,
    "delay": 18,
    "reset": "zero",
    "timing": "immediate",
}
SENSORS = 100  # the first neurons, which are stimulated
CHUNK = 1000  # steps of one call


def wiring(neurons: int, device: str) -> Tensor:
    """Most connections have a few synapses and some hundreds. A third of the senders inhibit."""
    targets = torch.randint(neurons, (neurons, SYNAPSES_EACH), device=device, dtype=torch.int32)
    synapses = torch.empty(targets.shape, device=device).log_normal_(0.8, 1.3).ceil()
    signs = torch.where(torch.rand(neurons, 1, device=device) < 1 / 3, -1, 1)
    starts = torch.arange(neurons + 1, device=device, dtype=torch.int32) * SYNAPSES_EACH
    arrays = starts, targets.flatten(), (0.275 * signs * synapses).flatten()
    return torch.sparse_csr_tensor(*arrays, (neurons, neurons), check_invariants=False)


def stimulus(steps: int, neurons: int, device: str) -> Tensor:
    """Pulses at random times, 150 a second for each sensor, as a sparse `[steps, neurons]`."""
    places = (torch.rand(steps, SENSORS, device=device) < 150 * STEP / 1000).nonzero().t()
    pulses = torch.full(places.shape[1:], 60.0, device=device)
    return torch.sparse_coo_tensor(
        places, pulses, (steps, neurons), check_invariants=True
    ).coalesce()


def _draw(steps: Tensor, neurons: Tensor, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5), layout="constrained")
    plot = figure.subplots()
    rows = neurons.unique(return_inverse=True)[1]
    plot.scatter(steps * STEP, rows, c=neurons >= SENSORS, cmap="coolwarm", marker="|", s=3)
    plot.set(xlabel="milliseconds", ylabel="neurons that fired, the stimulated ones first")
    figure.savefig(path)


def main(arguments: Sequence[str] | None = None) -> None:
    from tqdm import tqdm

    parser = argparse.ArgumentParser(prog="python -m examples.fly_brain", description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000, help="of 0.1 ms each")
    parser.add_argument("--neurons", type=int, default=NEURONS)
    parser.add_argument("--raster", type=Path, default=Path("raster.png"), help="where to draw")
    options = parser.parse_args(arguments)
    if options.steps < 1 or options.neurons < SENSORS:
        parser.error(f"expected at least one step and {SENSORS} neurons")
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    brain = RecurrentLIF(wiring(options.neurons, device), BETA, THRESHOLD, events=True, **OPTIONS)

    state, found, start = None, [], time.perf_counter()
    with tqdm(total=options.steps, unit="step") as progress:
        for first in range(0, options.steps, CHUNK):
            x = stimulus(min(CHUNK, options.steps - first), options.neurons, device)
            spikes, state = brain(x, state)
            found.append(spikes.indices().cpu() + torch.tensor([[first], [0]]))
            progress.update(len(x))
    elapsed = time.perf_counter() - start
    steps, neurons = torch.cat(found, 1)
    print(
        f"{len(steps)} spikes of {len(neurons.unique())} neurons in {options.steps * STEP:g} ms, "
        f"simulated in {elapsed * 1000:.0f} ms."
    )
    _draw(steps, neurons, options.raster)
    print(f"The raster is in {options.raster}.")


if __name__ == "__main__":
    main()
