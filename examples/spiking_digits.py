"""Trains a small snnTorch network on scikit-learn's digits, converts it, and draws its spikes."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import snntorch
import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from snntorch import utils
from torch import Tensor, nn

import torch_spmm

from .compare import print_times

STEPS = 40


def _by_steps(model: nn.Module, x: Tensor) -> Tensor:
    utils.reset(model)
    return torch.stack([model(step) for step in x])


def _encoded(images: Tensor) -> Tensor:
    """A pixel fires at each step with a chance that follows its brightness."""
    return torch.bernoulli((0.4 * images).expand(STEPS, *images.shape))


def _trained(images: Tensor, labels: Tensor, epochs: int) -> nn.Module:
    model = nn.Sequential(
        nn.Linear(64, 256),
        snntorch.Leaky(beta=0.9, init_hidden=True),
        nn.Linear(256, 10),
        snntorch.Leaky(beta=0.9, init_hidden=True),
    ).to(images.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(epochs):
        for batch in torch.randperm(len(images)).split(128):
            counts = _by_steps(model, _encoded(images[batch])).sum(0)
            optimizer.zero_grad()
            nn.functional.cross_entropy(counts / 2, labels[batch]).backward()
            optimizer.step()
    return model.eval()


def _draw(spikes: dict[str, Tensor], title: str, path: Path) -> None:
    figure = Figure(figsize=(7, 5), layout="constrained")
    figure.suptitle(title)
    plots = figure.subplots(len(spikes), sharex=True, height_ratios=[2, 1])
    for plot, (name, train) in zip(plots, spikes.items(), strict=True):
        plot.scatter(*train.nonzero().t().tolist(), marker="|", s=600 / train.shape[1] + 8)
        plot.set(ylabel=name, ylim=(-1, train.shape[1]))
    plots[-1].set(xlabel="time step", yticks=range(10))
    figure.savefig(path)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.spiking_digits", description=__doc__)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--raster", type=Path, default=Path("raster.png"), help="where to draw")
    options = parser.parse_args(arguments)
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    pixels, digits = load_digits(return_X_y=True)
    images, labels = torch.tensor(pixels / 16).float().to(device), torch.tensor(digits).to(device)
    model = _trained(images[300:], labels[300:], options.epochs)
    converted = torch_spmm.convert_snn(model)

    with torch.inference_mode():
        x = _encoded(images[:300])
        torch_spmm.calibrate(converted, x)
        calls = {"snnTorch": partial(_by_steps, model, x), "torch_spmm": partial(converted, x)}
        for name, call in calls.items():
            right = call().sum(0).argmax(1) == labels[:300]
            print(f"{name} gets {int(right.sum())} of 300 held-out digits right.")
        print_times(calls)
        trains = {"input pixel": x[:, 0], "output neuron": converted(x)[:, 0]}
    _draw(trains, f"Spikes for a {int(labels[0])}", options.raster)
    print(f"The raster is in {options.raster}.")


if __name__ == "__main__":
    main()
