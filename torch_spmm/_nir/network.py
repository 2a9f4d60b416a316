"""Runs a graph of layers: each on a whole sequence, and only loops step by step."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from .._convert.spiking.deferred import SCOPE
from ..nn import SpikeLinear
from .layers import Delay, Neurons, Stateful

State = dict[str, list[Tensor]]


class Wiring(NamedTuple):
    sources: dict[str, list[str]]  # of every node, whose outputs add up to its input
    stages: list[list[str]]  # in order: one node, or a loop's as its input reaches them
    inputs: dict[str, tuple[int, ...]]  # with the shape of a sample
    outputs: list[str]


class NirNetwork(Module):
    """What :func:`torch_spmm.from_nir` returns. ``network[name]`` is the layer of a node."""

    def __init__(self, layers: Mapping[str, Module], wiring: Wiring) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(layers.values())
        self._places = {name: place for place, name in enumerate(layers)}
        self._wiring = wiring
        self.register_buffer("_like", torch.empty(0), persistent=False)  # follows `.to()`

    def __getitem__(self, name: str) -> Module:
        return self.layers[self._places[name]]

    def forward(self, x: Tensor | Mapping[str, Tensor]) -> Any:  # noqa: ANN401
        """With several inputs or outputs, those are dictionaries by the nodes' names."""
        return self.stream(x)[0]

    def stream(
        self, x: Tensor | Mapping[str, Tensor], state: State | None = None
    ) -> tuple[Any, State]:
        """One chunk of a longer sequence, and the state to pass with the next."""
        reached = dict(state or {})
        outputs = SCOPE.run(self, lambda: self._outputs(self._checked(x), reached))
        return outputs if len(outputs) > 1 else next(iter(outputs.values())), reached

    def _checked(self, x: Tensor | Mapping[str, Tensor]) -> dict[str, Tensor]:
        shapes = self._wiring.inputs
        given = {next(iter(shapes)): x} if isinstance(x, Tensor) else x
        if not isinstance(given, Mapping) or set(given) != set(shapes):
            raise TypeError(f"NirNetwork: expected a tensor for each of the inputs {[*shapes]}")
        leading = next(iter(given.values())).shape[:2]
        for name, each in given.items():
            if each.dim() < 2 or each.shape != (*leading, *shapes[name]):
                wanted, found = ", ".join(["T", "B", *map(str, shapes[name])]), [*each.shape]
                raise ValueError(
                    f"NirNetwork: expected '{name}' to have shape [{wanted}], but got {found}"
                )
        dtype = self.get_buffer("_like").dtype
        return {name: each.to_dense().to(dtype) for name, each in given.items()}

    def _outputs(self, values: dict[str, Tensor], state: State) -> dict[str, Tensor]:
        sources, stages, inputs, outputs = self._wiring
        last_use = {each: i for i, stage in enumerate(stages) for n in stage for each in sources[n]}
        for place, stage in enumerate(stages):
            if len(stage) > 1 or stage[0] in sources[stage[0]]:
                values |= self._loop(stage, values, state)
            elif stage[0] not in inputs:
                values[stage[0]] = self._call(stage[0], _total(sources[stage[0]], values), state)
            values = {k: v for k, v in values.items() if k in outputs or last_use.get(k, 0) > place}
        return {name: values[name] for name in outputs}

    def _call(self, name: str, x: Tensor, state: State, *more: Module) -> Tensor:
        if not isinstance(self[name], Stateful):
            return self[name](x)  # type: ignore[no-any-return]
        output, state[name] = self[name](x, state.get(name), *more)
        return output  # type: ignore[no-any-return]

    def _loop(self, nodes: list[str], values: dict[str, Tensor], state: State) -> dict[str, Tensor]:
        """The outputs of its nodes that others take."""
        sources = self._wiring.sources
        wanted = [n for n in nodes if any(n in sources[k] for k in sources if k not in nodes)]
        first, linear = nodes[0], self[nodes[-1]]
        is_layer = (
            len(nodes) == 2
            and isinstance(neurons := self[first], Neurons)
            and neurons.fires
            and type(linear) is SpikeLinear
            and sources[nodes[1]] == [first]
            and sources[first].count(nodes[1]) == 1
            and first not in sources[first]
        )
        if not is_layer:
            return self._step_by_step(nodes, wanted, values, state)
        outside = [each for each in sources[first] if each != nodes[1]]
        spikes = self._call(first, _total(outside, values), state, linear)
        return {name: spikes if name == first else linear(spikes) for name in wanted}

    def _step_by_step(
        self, nodes: list[str], wanted: list[str], values: dict[str, Tensor], state: State
    ) -> dict[str, Tensor]:
        """A stateful node that has not taken this step gives its last output, which it keeps."""
        sources = self._wiring.sources
        outside = {each: values[each] for n in nodes for each in sources[n] if each not in nodes}
        like = next(iter(outside.values()))
        layers = {n: layer for n in nodes if isinstance(layer := self[n], Stateful)}
        delays = [
            n for n, layer in layers.items() if isinstance(layer, Delay) and layer.shortest > 0
        ]
        turns = [*self._turns([name for name in layers if name not in delays], nodes), delays]
        latest = {n: like.new_zeros(1, like.shape[1], *layer.shape) for n, layer in layers.items()}
        for name in (each for each in layers if each in state):
            *state[name], latest[name] = state[name]

        def input_of(name: str) -> Tensor:
            return reduce(torch.add, [output_of(each) for each in sources[name]])

        def output_of(name: str) -> Tensor:
            return latest[name] if name in latest else self._call(name, input_of(name), state)

        if len(like) == 0:
            state |= {name: [*state[name], latest[name]] for name in layers if name in state}
            latest = outside | {name: each[:0] for name, each in latest.items()}
            return {name: output_of(name) for name in wanted}
        steps: dict[str, list[Tensor]] = {name: [] for name in wanted}
        for step in range(len(like)):
            latest |= {name: each[step : step + 1] for name, each in outside.items()}
            # What comes out of a delay is known before what goes in.
            latest |= {name: self[name](latest[name], state.get(name))[0] for name in delays}
            for turn in turns:
                latest |= {name: self._call(name, input_of(name), state) for name in turn}
            for name in wanted:
                steps[name].append(output_of(name))
        state |= {name: [*state[name], latest[name]] for name in layers}
        return {name: torch.cat(each) for name, each in steps.items()}

    def _turns(self, waiting: list[str], loop: list[str]) -> Iterator[list[str]]:
        """Those whose input is complete go first; and if there are none, all that have some."""

        def origins(name: str) -> list[str]:
            found = []
            for each in self._wiring.sources[name]:
                found += (
                    origins(each)
                    if each in loop and not isinstance(self[each], Stateful)
                    else [each]
                )
            return found

        while waiting:
            are_known = {n: [each not in waiting for each in origins(n)] for n in waiting}
            turn = [n for n in waiting if all(are_known[n])] or [
                n for n in waiting if any(are_known[n])
            ]
            yield turn
            waiting = [name for name in waiting if name not in turn]


def _total(names: Sequence[str], values: Mapping[str, Tensor]) -> Tensor:
    return reduce(torch.add, [values[name] for name in names])
