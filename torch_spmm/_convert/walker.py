"""Asks rules about every module of a model, applies what they decide, and reports it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

Report = Callable[[str], object] | None


class Decision(NamedTuple):
    """`apply` gives the module that takes the layer's place, which may be the layer itself."""

    reason: str
    apply: Callable[[], Module] | None = None

    def __str__(self) -> str:
        return f"{'left' if self.apply is None else 'converted'}: {self.reason}"


class Survey:
    """What a rule may need to know about a layer's surroundings."""

    def __init__(self, model: Module) -> None:
        self.holder = torch.nn.ModuleDict({"model": model})  # so that the model can be replaced
        self.places: dict[Module | None, list[tuple[Module, str]]] = defaultdict(list)
        self._owners: dict[int, list[Module]] = defaultdict(list)
        for module in self.holder.modules():
            for name, child in module._modules.items():
                self.places[child].append((module, name))
            for parameter in module.parameters(recurse=False):
                self._owners[id(parameter)].append(module)

    def owners(self, parameter: Tensor | None) -> list[Module]:
        return self._owners.get(id(parameter), [])

    def is_read_by_parent(self, layer: Module) -> bool:
        """Whether a parent is known to use the layer's weight without calling the layer."""
        parents = (parent for parent, _ in self.places[layer])
        return any(isinstance(each, torch.nn.TransformerEncoderLayer) for each in parents)


# A rule decides on a layer, or gives None where the layer is not its business. It changes nothing.
Rule = Callable[[Module, Survey], Decision | None]


def _matrices(modules: Iterable[Module]) -> dict[int, int]:
    """The size of each distinct weight that takes real work; vectors are biases and scales."""
    own = (each for module in modules for each in module.parameters(recurse=False))
    sized = (each for each in own if not torch.nn.parameter.is_lazy(each))
    return {id(each): each.numel() for each in sized if each.dim() > 1}


def _decide(layer: Module, rules: Sequence[Rule], survey: Survey) -> Decision | None:
    for rule in rules:
        if (decision := rule(layer, survey)) is not None:
            return decision
    return (
        Decision(f"no rule converts its class, {type(layer).__name__}")
        if _matrices([layer])
        else None
    )


def _summary(decisions: dict[Module, Decision]) -> str:
    left = [layer for layer, decision in decisions.items() if decision.apply is None]
    share = sum(_matrices(left).values()) / max(sum(_matrices(decisions).values()), 1)
    return f"in all: left {len(left)} of {len(decisions)} layers, with {share:.1%} of the weights"


def check_model(caller: str, model: object) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"{caller}: expected a module, but got {type(model).__name__}")


def convert(model: Module, rules: Sequence[Rule], report: Report) -> Module:
    """In place. Every decision comes first, so an error in a rule leaves the model whole."""
    survey, names = Survey(model), {layer: name for name, layer in model.named_modules()}
    decisions = {layer: found for layer in names if (found := _decide(layer, rules, survey))}
    lines = [f"{names[layer] or 'model'}: {decision}" for layer, decision in decisions.items()]
    lines.append(_summary(decisions))
    for layer, decision in decisions.items():
        if decision.apply is not None:
            replacement = decision.apply()
            for parent, name in survey.places[layer]:
                parent._modules[name] = replacement
    if report is not None:
        for line in lines:
            report(line)
    return survey.holder["model"]
