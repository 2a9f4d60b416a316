"""Tells how a Sequential is called, and refuses calls that may mean something else."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import Module

from .kinds import is_a, is_timeless

IN_PLACE = "convert_snn(model, inplace=True), which keeps the library's calling convention"
_WHOLE = (
    "A converted Sequential takes a whole [T, B, ...] sequence. To call it once for each step, "
    f"use {IN_PLACE}"
)
_SNNTORCH_STEPS = (
    "Alpha",
    "Lapicque",
    "Leaky",
    "RLeaky",
    "RSynaptic",
    "SConv2dLSTM",
    "SLSTM",
    "Synaptic",
)
_SNNTORCH_SEQUENCES = ("AssociativeLeaky", "LeakyParallel", "StateLeaky")
_CONVOLUTIONS = (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)


def _takes_sequences(layer: Module) -> bool:
    if hasattr(layer, "step_mode"):
        return bool(layer.step_mode == "m") or is_a(layer, "spikingjelly", "MultiStepModule")
    if is_timeless(layer):
        return False
    is_multi_step = is_a(layer, "spikingjelly", "MultiStepModule")
    return is_multi_step or is_a(layer, "snntorch", *_SNNTORCH_SEQUENCES)


def _takes_steps(layer: Module) -> bool:
    """Whether its `forward` is a library's, which moves a state on by one step."""
    author = next(each for each in type(layer).__mro__ if "forward" in vars(each))
    library = author.__module__.partition(".")[0]
    if is_a(layer, "spikingjelly", "MemoryModule"):
        return library in ("spikingjelly", "torch_spmm") and layer.step_mode == "s"
    is_neuron = is_a(layer, "snntorch", *_SNNTORCH_STEPS)
    return is_neuron and library in ("snntorch", "torch_spmm")


def is_stepwise(layers: Sequence[Module]) -> bool:
    """Whether the library calls a chain of these layers once for each step."""
    if any(_takes_sequences(layer) for layer in layers):
        return False
    stateful = [each for each in layers if not is_timeless(each)]
    unknown = [layer for layer in stateful if not _takes_steps(layer)]
    holds_sequences = any(_takes_sequences(each) for layer in unknown for each in layer.modules())
    if not unknown or holds_sequences != (len(unknown) < len(stateful)):
        return not holds_sequences
    raise ValueError(
        f"torch_spmm.convert_snn: cannot tell whether a {type(unknown[0]).__name__} takes one step "
        f"or a whole sequence. Pass stepwise=True if the model is called once for each step, or "
        f"stepwise=False if it is called with all of them; or use {IN_PLACE}"
    )


def check_rank(x: Tensor) -> None:
    if x.dim() < 3:
        raise ValueError(f"torch_spmm: got an input of shape {tuple(x.shape)}. {_WHOLE}")


def check_fit(layer: Module, x: Tensor) -> None:
    """A step that is read as a sequence usually reaches a weight with the wrong shape."""
    # A lazy layer has no features yet.
    fits = not isinstance(layer, torch.nn.Linear) or layer.in_features in (x.shape[-1], 0)
    if isinstance(layer, _CONVOLUTIONS):
        fits = x.dim() == len(layer.kernel_size) + 3
    if not fits:
        raise ValueError(f"torch_spmm: {layer} got an input of shape {tuple(x.shape)}. {_WHOLE}")


def _differ(held: object, rest: object) -> bool:
    return isinstance(held, int | float) and isinstance(rest, int | float) and held != rest


def has_memory(layers: Iterable[Module]) -> bool:
    """Whether SpikingJelly holds anything in them that its `reset_net` would clear."""
    for module in (each for layer in layers for each in layer.modules()):
        for name, held in getattr(module, "_memories", {}).items():
            rest = module._memories_rv[name]  # type: ignore[index]
            if not isinstance(held, Tensor):
                is_changed = (
                    len(held) != len(rest) if isinstance(held, list) else _differ(held, rest)
                )
            else:
                is_changed = not (isinstance(rest, Tensor) and torch.equal(held, rest.to(held)))
            if is_changed:
                return True
    return False


def step_mark(layers: Sequence[Module], x: Tensor) -> tuple[object, int] | None:
    """For a sequence that could also be a step: what it was cut from, and at which place.

    Two calls in a row with the same source, at other places, are then the library's loop.
    """
    if x.shape[1] == 1 and x.dim() <= 4:
        # Flatten gives the same width for [B, 1, H, W] as a step and as a sequence of one sample.
        weights = (torch.nn.Flatten, torch.nn.Linear, *_CONVOLUTIONS)
        first = next((layer for layer in layers if isinstance(layer, weights)), None)
        if isinstance(first, torch.nn.Flatten):
            return x.shape, -1
    if torch.compiler.is_compiling():
        return None
    # Inference mode does not record what a view was cut from, so the storage tells.
    whole, is_cut = x._base, x.is_contiguous() and x.untyped_storage().nbytes() >= 2 * x.nbytes > 0
    if whole is not None and whole.shape[1:] == x.shape[1:]:  # a chunk of a sequence
        return None
    is_cut |= whole is not None and x.shape == whole.shape[:1] + whole.shape[2:]  # batch first
    return ((x.untyped_storage().data_ptr(), x.shape), int(x.storage_offset())) if is_cut else None


def is_loop(last: tuple[object, int] | None, mark: tuple[object, int] | None) -> bool:
    if last is None or mark is None or last[0] != mark[0]:
        return False
    return mark[1] < 0 or mark[1] > last[1]


def ambiguous_call(cause: str) -> RuntimeError:
    return RuntimeError(
        f"torch_spmm: this call may continue the last one, as {cause}. If every call is a whole "
        f"sequence that starts from rest, pass from_rest=True to convert_snn, or set that "
        f"attribute. To carry the state over, call stream(x, state), or use {IN_PLACE}"
    )
