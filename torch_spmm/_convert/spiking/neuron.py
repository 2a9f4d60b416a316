"""What converted neurons share: they run our kernel only where it matches the library's code."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ..._tensors import setting_up
from ..walker import Decision, Survey
from .copying import copied
from .kinds import operators_are_watched

_PROBE_STEPS = 24


def is_step(spike_function: Callable[[Tensor], Tensor], *, at_zero: bool) -> bool:
    x = torch.tensor([-9, -1, -1e-6, 0, 1e-6, 1, 9], dtype=torch.float64).repeat(20)
    return torch.equal(spike_function(x).double(), (x >= 0 if at_zero else x > 0).double())


def _is_same(before: object, now: object) -> bool:
    return before == now if isinstance(now, str) else before is now


class Neuron(Module):
    """Goes before a library's neuron. A subclass reads that library's settings and state."""

    # The settings that were last probed, and why the kernel cannot serve them, if it cannot.
    _verdict: tuple[tuple[object, ...], str | None] | None = None

    def _settings(self) -> tuple[object, ...]:
        """All that decides which code the library runs. The numbers are read at every call."""
        raise NotImplementedError

    def _known_obstacle(self) -> str | None:
        raise NotImplementedError

    @staticmethod
    def _stand_ins(layer: Any) -> dict[int, Module]:  # noqa: ANN401
        """By their ids, the parts of the neuron that the probe replaces with smaller ones."""
        return {}

    def _firing_input(self) -> Tensor:
        """For each neuron, about the least input that makes it fire at once."""
        raise NotImplementedError

    def _spikes_by(self, forward: Callable[[Tensor], Any], x: Tensor) -> Tensor:
        """Calls `forward` on all steps of `x`, as the library's users would."""
        raise NotImplementedError

    def _by_kernel(self, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        """The library's `forward`, by our kernel."""
        raise NotImplementedError

    def fuses(self) -> bool:
        """Whether `run` serves it, given that the kernel does."""
        raise NotImplementedError

    def run(self, x: Tensor, state: list[Tensor] | None) -> tuple[Any, list[Tensor]]:
        """The output for all steps of `x`, from `state` or from rest, and the state after them."""
        raise NotImplementedError

    def held_state(self) -> list[Tensor]:
        """The state that the library keeps in the neuron, as `run` takes it."""
        raise NotImplementedError

    def hold_state(self, state: list[Tensor]) -> None:
        raise NotImplementedError

    def rest(self) -> None:
        raise NotImplementedError

    @classmethod
    def decide(cls, layer: Module, survey: Survey) -> Decision:
        if obstacle := cls._probe(layer):
            return Decision(obstacle)
        return Decision("faster, as one kernel", partial(cls.adopt, layer))

    @classmethod
    def adopt(cls, layer: Any) -> Module:  # noqa: ANN401
        layer.__class__ = cls
        layer._verdict = layer._settings(), None
        return layer  # type: ignore[no-any-return]

    @classmethod
    def _probe(cls, layer: Module) -> str | None:
        """Why the kernel cannot stand in for the library's code, found on a float64 copy."""
        try:
            with setting_up(), torch.random.fork_rng([]), torch.device("cpu"):
                twin: Any = copied(layer, cls._stand_ins(layer)).to("cpu").double()
                twin.__class__ = cls
                return twin._known_obstacle() or twin._disagreement()  # type: ignore[no-any-return]
        except Exception as error:  # the user's own functions run here
            return f"it could not be probed ({type(error).__name__}: {error})"

    def _disagreement(self) -> str | None:
        size = torch.atleast_1d(self._firing_input()).abs().nan_to_num(posinf=1).clamp_min(0.1)
        shape, generator = (_PROBE_STEPS, 4, *size.shape), torch.Generator().manual_seed(0)
        x = size * (torch.randn(shape, generator=generator, dtype=torch.float64) + 0.5)
        x[::5] *= 8  # far past the threshold, where a neuron may fire several times
        for training in (False, True):  # some libraries run other code in evaluation
            results = []
            for forward in (super().forward, self._by_kernel):
                self.train(training).rest()
                results.append((self._spikes_by(forward, x).double(), self.held_state()[0]))
            tolerance = 1e-5 * float(size.max())
            pairs = zip(*results, strict=True)
            if not all(torch.allclose(a, b, rtol=1e-5, atol=tolerance) for a, b in pairs):
                return "on a probe input it does not behave as our neuron does"
        return None

    def kernel_serves(self) -> bool:
        """Whether our kernel may run now. Probes again if the settings have changed."""
        settings = self._settings()
        if self._verdict is None or not all(map(_is_same, self._verdict[0], settings)):
            self._verdict = settings, self._probe(self)
        return self._verdict[1] is None and not operators_are_watched()

    def forward(self, *args: Any, **kwargs: Any) -> Any:  # noqa: ANN401
        if self.kernel_serves():
            return self._by_kernel(*args, **kwargs)
        return super().forward(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any) -> None:  # noqa: ANN401
        """Probes again afterwards, as a checkpoint can hold settings too."""
        super()._load_from_state_dict(*args)
        self._verdict = self._settings(), self._probe(self)
