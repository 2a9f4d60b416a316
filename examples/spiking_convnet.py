"""Trains a convolutional SpikingJelly network on scikit-learn's digits, and converts it."""

import argparse
import copy
from collections.abc import Sequence
from functools import partial

import torch
from sklearn.datasets import load_digits
from spikingjelly.activation_based import functional, layer, neuron
from torch import Tensor, nn

import torch_spmm

from .compare import print_times

STEPS, CHANNELS, HELD_OUT = 4, 32, 300


def _stage(inputs: int) -> nn.Module:
    convolution = layer.Conv2d(inputs, CHANNELS, 3, padding=1, bias=False)
    return nn.Sequential(convolution, layer.BatchNorm2d(CHANNELS), neuron.ParametricLIFNode())


class Network(nn.Module):
    """It has its own `forward`, with a residual sum."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second, self.pool = _stage(1), _stage(CHANNELS), layer.MaxPool2d(2)
        self.readout = layer.Linear(CHANNELS * 64, 10)
        functional.set_step_mode(self, "m")

    def forward(self, images: Tensor) -> Tensor:
        x = self.pool(self.first(images.expand(STEPS, *images.shape)))
        scores: Tensor = self.readout((x + self.second(x)).flatten(2))
        return scores.mean(0)


def _from_rest(model: nn.Module, images: Tensor) -> Tensor:
    functional.reset_net(model)
    scores: Tensor = model(images)
    return scores


def _trained(images: Tensor, labels: Tensor, epochs: int) -> nn.Module:
    model = Network().to(images.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    for _ in range(epochs):
        for batch in torch.randperm(len(images)).split(32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(_from_rest(model, images[batch]), labels[batch]).backward()
            optimizer.step()
    functional.reset_net(model)
    return model.eval()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.spiking_convnet", description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args(arguments)
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    pixels, digits = load_digits(return_X_y=True)
    small = torch.tensor(pixels / 16, dtype=torch.float32, device=device).view(-1, 1, 8, 8)
    images = nn.functional.interpolate(small, scale_factor=2, mode="bilinear")
    labels = torch.tensor(digits, device=device)
    model = _trained(images[HELD_OUT:], labels[HELD_OUT:], options.epochs)
    models = {"SpikingJelly": model, "torch_spmm": torch_spmm.convert_snn(copy.deepcopy(model))}

    with torch.inference_mode():
        for name, each in models.items():
            right = _from_rest(each, images[:HELD_OUT]).argmax(1) == labels[:HELD_OUT]
            print(f"{name} gets {int(right.sum())} of {HELD_OUT} held-out digits right.")
        print_times({name: partial(_from_rest, each, images) for name, each in models.items()})


if __name__ == "__main__":
    main()
