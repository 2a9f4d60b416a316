"""A Sequential that takes a whole sequence, layer by layer instead of step by step."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_map

from ..._origin import is_exporting
from ..._stored import spiking as stored
from ...nn import LIF, RecurrentLIF
from ...nn._layer import has_hooks
from ...nn._paths import HasPaths
from . import convention, resting
from .convolution import Convolution
from .deferred import SCOPE
from .kinds import is_a, is_itemwise, is_timeless, is_watched
from .neuron import Neuron

State = list[list[Tensor]]

# On the CPU, the maps of a long sequence outgrow the cache, which those of one step do not. So
# convolutions get the fewest steps with this many inputs. On 2 cores of a Zen 5, the network of
# snnTorch's tutorial at batch 128 runs at 1.5x with it, and at 0.9x without.
CHUNK_INPUTS = 1 << 19


def _chain(model: Module, *, keeps_hooks: bool = True) -> list[Module]:
    """Its layers, with those of any plain Sequential inside it in their place."""
    layers = []
    for layer in model._modules.values():
        if type(layer) is torch.nn.Sequential and not (keeps_hooks and has_hooks(layer)):
            layers += _chain(layer, keeps_hooks=keeps_hooks)
        elif layer is not None:
            layers.append(layer)
    return layers


def _is_ours(layer: Module) -> bool:
    """Our own neurons take sequences in any model."""
    return isinstance(layer, LIF | RecurrentLIF | SpikingSequential)


def _shares_state(layers: Sequence[Module]) -> bool:
    """Whether a layer that may hold state is used twice, which ties those places together."""
    parts = [each for layer in layers if not _is_ours(layer) for each in layer.modules()]
    stateful = [
        each
        for each in parts
        if not is_timeless(each) and not is_a(each, "spikingjelly", "SurrogateFunctionBase")
    ]
    return len(set(stateful)) < len(stateful)


def _outline(model: Module) -> list[object]:
    """All of its parts that decides how it is called, and whether layers share a state."""
    return [
        (id(each), type(each), getattr(each, "step_mode", None), "forward" in vars(each))
        + (tuple(_outline(each)) if each._modules else ())
        for each in model._modules.values()
        if each is not None
    ]


def _passed_on(output: Any, layer: Module, is_last: bool) -> Any:  # noqa: ANN401
    """snnTorch's neurons also return their state; it is wanted only of a last with output=True."""
    has_state = isinstance(output, tuple) and is_a(layer, "snntorch", "SpikingNeuron")
    return output[0] if has_state and not (is_last and layer.output) else output


def _as_float(x: Any, layer: Module) -> Any:  # noqa: ANN401
    if (
        isinstance(layer, HasPaths)
        or not isinstance(x, Tensor)
        or x.dtype not in (torch.bool, torch.uint8)
    ):
        return x
    return x.to(next(layer.parameters(), torch.empty(0)).dtype)


class SpikingSequential(torch.nn.Sequential):
    """``model(x)`` gives the last layer's output at every step of ``x``, starting from rest."""

    stepwise: bool | None = None  # None reads it from the layers
    from_rest = False
    _last_mark: tuple[object, int] | None = None
    _surveyed: tuple[object, tuple[bool, bool]] | None = None  # an outline, and what it showed

    @classmethod
    def of(cls, model: Any, stepwise: bool | None, from_rest: bool) -> "SpikingSequential":  # noqa: ANN401
        """Turns the Sequential itself into one of these, and puts it to rest."""
        model.__class__, model.stepwise, model.from_rest = cls, stepwise, from_rest
        if model._is_stepwise() and has_hooks(model):
            raise ValueError(
                "torch_spmm.convert_snn: the Sequential has hooks, which would see a whole "
                f"sequence in place of each step. Remove them, or use {convention.IN_PLACE}"
            )
        model.rest()
        return model  # type: ignore[no-any-return]

    def rest(self) -> None:
        """Puts every layer to rest."""
        resting.put_to_rest(_chain(self))
        self._last_mark = None

    def forward(self, x: Tensor) -> Any:  # noqa: ANN401
        layers, (stepwise, shares) = _chain(self), self._survey()
        if stepwise:
            convention.check_rank(x)
        if stepwise and not self.from_rest and not is_exporting():
            mark = convention.step_mark(layers, x)
            if convention.is_loop(self._last_mark, mark):
                raise convention.ambiguous_call("both inputs could be steps of one sequence")
            self._last_mark = mark
        elif not self.from_rest and convention.has_memory(layers):
            cause = (
                "SpikingJelly keeps its state until functional.reset_net is called on this model"
            )
            raise convention.ambiguous_call(cause)
        return SCOPE.run(self, lambda: self._run(layers, (stepwise, shares), x, None, []))

    def stream(self, x: Tensor, state: Sequence[list[Tensor]] | None = None) -> tuple[Any, State]:
        """One chunk of a longer sequence, and the state to pass with the next.

        A layer that was left keeps its own state, so with one only a single stream can be fed.
        """
        if state is not None and len(state) != self._state_count():
            raise ValueError(
                f"expected the state of {self._state_count()} layers of neurons, "
                f"but got {len(state)}"
            )
        given, reached = None if state is None else iter(state), State()
        output = SCOPE.run(self, lambda: self._run(_chain(self), self._survey(), x, given, reached))
        return output, reached

    def _is_stepwise(self) -> bool:
        if self.stepwise is not None:
            return self.stepwise
        layers = _chain(self, keeps_hooks=False)
        return convention.is_stepwise([layer for layer in layers if not _is_ours(layer)])

    def _survey(self) -> tuple[bool, bool]:
        """Whether it is called step by step, and whether layers share a state."""
        if torch.compiler.is_compiling():
            return self._is_stepwise(), _shares_state(_chain(self))
        outline = self.stepwise, _outline(self)
        if self._surveyed is None or self._surveyed[0] != outline:
            self._surveyed = outline, (self._is_stepwise(), _shares_state(_chain(self)))
        return self._surveyed[1]

    def _state_count(self) -> int:
        layers = _chain(self)
        inner = sum(each._state_count() for each in layers if isinstance(each, SpikingSequential))
        return inner + sum(isinstance(each, Neuron | LIF | RecurrentLIF) for each in layers)

    def _run(
        self,
        layers: list[Module],
        survey: tuple[bool, bool],
        x: Any,  # noqa: ANN401
        given: Iterator[list[Tensor]] | None,
        reached: State,
    ) -> Any:  # noqa: ANN401
        """Takes each neuron's state from `given`, and appends its next one to `reached`."""
        stepwise, shares_state = survey
        may_fuse = not (shares_state or is_watched(self))
        if stepwise and may_fuse and len(chunks := _chunks(layers, x)) > 1:
            outputs = []
            for chunk in chunks:
                outputs.append(self._run(layers, survey, chunk, given, state := State()))
                given = iter(state)
            reached += state
            return tree_map(lambda *parts: torch.cat(parts), *outputs)
        unfused: list[Module] = []
        for layer in layers:
            if not (_is_ours(layer) or (may_fuse and _fuses(layer, stepwise))):
                unfused.append(layer)
                continue
            if unfused:
                x = _as_before(unfused, stepwise, x, given, reached, is_end=False)
                unfused = []
            x = _at_once(layer, stepwise, x, given, reached)
            x = _passed_on(x, layer, layer is layers[-1])
        return _as_before(unfused, stepwise, x, given, reached, is_end=True) if unfused else x

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:  # noqa: ANN401
        stored.upgrade_sequence(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _fuses(layer: Module, stepwise: bool) -> bool:
    """Whether one call for all steps is known to give what the library's calls would."""
    if "forward" in vars(layer):
        return False
    if isinstance(layer, Neuron):
        is_in_mode = stepwise != (getattr(layer, "step_mode", "s") == "m")
        return is_in_mode and layer.kernel_serves() and layer.fuses()
    return isinstance(layer, HasPaths) or (stepwise and is_itemwise(layer))


def _chunks(layers: list[Module], x: object) -> list[Tensor]:
    """Runs of steps to take through all the layers, one after another; or none for all at once."""
    if not (type(x) is Tensor and x.is_cpu and x.layout == torch.strided):
        return []
    if torch.compiler.is_compiling() or torch._C._is_tracing() or x.numel() <= CHUNK_INPUTS:
        return []
    has_maps = any(isinstance(layer, Convolution) for layer in layers)
    if not has_maps or x.dim() < 4 or not all(_fuses(layer, True) for layer in layers):
        return []
    steps = -(-CHUNK_INPUTS // x[0].numel())
    return [x[first : first + steps] for first in range(0, len(x), steps)]


def _at_once(
    layer: Module,
    stepwise: bool,
    x: Tensor,
    given: Iterator[list[Tensor]] | None,
    reached: State,
) -> Any:  # noqa: ANN401
    if isinstance(layer, SpikingSequential):
        return layer._run(_chain(layer), layer._survey(), x, given, reached)
    if isinstance(layer, LIF | RecurrentLIF | Neuron):
        run = layer.run if isinstance(layer, Neuron) else layer
        output, state = run(_as_float(x, layer), None if given is None else next(given))
        reached.append(state)
        if isinstance(layer, Neuron) and not is_exporting():
            layer.hold_state(state)  # where the library's users look for it
        return output
    if stepwise:
        convention.check_fit(layer, x)
    if isinstance(layer, HasPaths):
        return layer(x)
    result = layer(_as_float(x, layer).flatten(0, 1))
    return result.reshape(*x.shape[:2], *result.shape[1:])


def _as_before(
    layers: list[Module],
    stepwise: bool,
    x: Any,  # noqa: ANN401
    given: Iterator[list[Tensor]] | None,
    reached: State,
    *,
    is_end: bool,
) -> Any:  # noqa: ANN401
    """Calls a run of layers as the library does. `is_end` says that the model ends with them."""
    neurons = [layer for layer in layers if isinstance(layer, Neuron)]
    unsure = resting.put_to_rest(layers) if given is None else {}
    watch = resting.Watch(unsure) if unsure else None
    for neuron in neurons if given is not None else ():
        neuron.hold_state(next(given))  # type: ignore[arg-type]

    def call(value: Any) -> Any:  # noqa: ANN401
        for place, layer in enumerate(layers, 1):
            value = _passed_on(layer(value), layer, is_end and place == len(layers))
        return value

    x = _as_float(x, layers[0])
    if stepwise and len(x) == 0:
        raise ValueError(
            f"expected at least one step for {type(layers[0]).__name__}, "
            f"which runs step by step, but got shape {tuple(x.shape)}"
        )
    if stepwise:
        convention.check_fit(layers[0], x)
        output = tree_map(lambda *steps: torch.stack(steps), *[call(step) for step in x])
    else:
        output = call(x)
    if watch is not None:
        watch.check()
    reached += [neuron.held_state() for neuron in neurons]
    return output
