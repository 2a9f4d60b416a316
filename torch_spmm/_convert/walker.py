"""Asks rules about every module of a model, applies what they decide, and reports it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.utils import parametrize

Report = Callable[[str], object] | None


class Decision(NamedTuple):
    """`apply` gives the module that takes the layer's place, which may be the layer itself."""

    reason: str
    apply: Callable[[], Module] | None = None

    def __str__(self) -> str:
        return f"{'left' if self.apply is None else 'converted'}: {self.reason}"


def _own_parameters(layer: Module) -> Iterator[Tensor]:
    """With those that its parametrizations hold."""
    yield from layer.parameters(recurse=False)
    if parametrize.is_parametrized(layer):
        yield from layer.get_submodule("parametrizations").parameters()


def _layers(model: Module) -> dict[str, Module]:
    """By name. A parametrization is a part of its layer."""
    holders = filter(parametrize.is_parametrized, model.modules())
    parts = {part for each in holders for part in each.get_submodule("parametrizations").modules()}
    return {name: each for name, each in model.named_modules() if each not in parts}


class Survey:
    """What a rule may need to know about a layer's surroundings."""

    def __init__(self, model: Module) -> None:
        self.holder = torch.nn.ModuleDict({"model": model})  # so that the model can be replaced
        self.places: dict[Module, list[tuple[Module, str]]] = defaultdict(list)
        self._owners: dict[int, list[Module]] = defaultdict(list)
        layers = dict.fromkeys(_layers(self.holder).values())
        for module in layers:
            for name, child in module._modules.items():
                if child in layers:
                    self.places[child].append((module, name))
            for parameter in _own_parameters(module):
                self._owners[id(parameter)].append(module)

    def owners(self, parameter: Tensor | None) -> list[Module]:
        return self._owners.get(id(parameter), [])

    def replace(self, layer: Module, replacement: Module) -> None:
        """In every place. It then lets go of the layer, whose memory may be needed."""
        if replacement is layer:
            return
        for parent, name in self.places.pop(layer):
            parent._modules[name] = replacement
        for key in {id(each) for each in _own_parameters(layer)} & self._owners.keys():
            self._owners[key] = [each for each in self._owners[key] if each is not layer]
        for name, child in replacement.named_children():
            if (layer, name) in self.places[child]:
                self.places[child].append((replacement, name))

    def is_read_by_parent(self, layer: Module) -> bool:
        """Whether a parent is known to use the layer's weight without calling the layer."""
        parents = (parent for parent, _ in self.places[layer])
        return any(isinstance(each, torch.nn.TransformerEncoderLayer) for each in parents)


# A rule decides on a layer, or gives None where the layer is not its business. It changes nothing.
Rule = Callable[[Module, Survey], Decision | None]


def _matrices(layer: Module) -> dict[int, int]:
    """The size of each distinct weight that takes real work; vectors are biases and scales."""
    sized = (each for each in _own_parameters(layer) if not torch.nn.parameter.is_lazy(each))
    return {id(each): each.numel() for each in sized if each.dim() > 1}


def _sizes(
    layers: dict[str, Module], parts: Callable[[Module], Sequence[Module]]
) -> dict[str, dict[int, int]]:
    """The `_matrices` of each layer that is no part of another, with those of its parts."""
    inner = {part for layer in layers.values() for part in parts(layer)}
    return {
        name: {key: n for each in (layer, *parts(layer)) for key, n in _matrices(each).items()}
        for name, layer in layers.items()
        if layer not in inner
    }


def _decide(layer: Module, rules: Sequence[Rule], survey: Survey) -> Decision | None:
    for rule in rules:
        if (decision := rule(layer, survey)) is not None:
            return decision
    kind = parametrize.type_before_parametrizations(layer)
    is_namesake = getattr(torch.nn, kind.__name__, kind) is not kind
    name = f"{kind.__module__}.{kind.__name__}" if is_namesake else kind.__name__
    return Decision(f"no rule converts its class, {name}") if _matrices(layer) else None


def _summary(left: list[dict[int, int]], converted: list[dict[int, int]]) -> str:
    """From the `_matrices` of each layer."""
    weights_left, weights = (
        sum({key: size for each in layers for key, size in each.items()}.values())
        for layers in (left, left + converted)
    )
    count, share = len(left + converted), weights_left / max(weights, 1)
    return f"in all: left {len(left)} of {count} layers, with {share:.1%} of the weights"


def check_model(caller: str, model: object) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"{caller}: expected a module, but got {type(model).__name__}")


def convert(
    model: Module,
    rules: Sequence[Rule],
    report: Report,
    *,
    one_by_one: bool = False,
    parts: Callable[[Module], Sequence[Module]] | None = None,
) -> Module:
    """In place. Every decision comes first, so an error in a rule leaves the model whole.

    With `one_by_one`, each layer is replaced and let go before the next is looked at. That needs
    little memory, and an error leaves a model that is converted in part.

    `parts` gives the modules whose weights count as a layer's own, and which get no decision.
    """
    survey, layers = Survey(model), _layers(model)
    sizes = _sizes(layers, parts or (lambda layer: ()))
    decisions = ((name, _decide(layers[name], rules, survey)) for name in sizes)
    lines, left, converted = [], [], []
    for name, decision in decisions if one_by_one else list(decisions):
        if decision is None:
            continue
        lines.append(f"{name or 'model'}: {decision}")
        if decision.apply is None:
            left.append(sizes[name])
        else:
            converted.append(sizes[name])
            survey.replace(layers.pop(name), decision.apply())
    if report is not None:
        for line in (*lines, _summary(left, converted)):
            report(line)
    return survey.holder["model"]
