"""The layers for NIR's nodes. Each takes `[T, B, ...]`. Pickles name this file."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.backends import cudnn
from torch.nn import Module

from .._convert.spiking.convolution import Convolution
from .._convert.spiking.dynamics import Dynamics
from .._convert.spiking.fusions import fire
from .._tensors import keeping_wide


class Stateful(Module):
    """It is called as `output, state = layer(x, state)`, where None is the state at rest."""

    shape: tuple[int, ...]  # of a sample at one step


class Neurons(Stateful):
    """Its buffers are `rest` and parameters of `lif`. With no threshold it gives membranes."""

    rest: Tensor

    def __init__(self, shape: tuple[int, ...], tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.shape, self.names = shape, [name for name in tensors if name != "rest"]
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    @property
    def fires(self) -> bool:
        return "threshold" in self.names

    def forward(
        self, x: Tensor, state: list[Tensor] | None = None, feedback: Module | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """`feedback` is a linear layer that takes the last step's spikes."""
        parameters = {name: getattr(self, name) for name in self.names}
        if state is None:
            state = [self.rest.expand(x.shape[1:])]
            nothing = torch.zeros_like(self.rest).expand(x.shape[1:])
            state += [nothing] * (("synapse" in parameters) + (feedback is not None))
        weight = []
        if feedback is not None:
            weight = [feedback.get_parameter("weight").t().to(x.dtype)]
            parameters |= {} if feedback.bias is None else {"bias": feedback.bias}
        dynamics = Dynamics(parameters, "zero", "immediate")
        if self.fires and not weight:
            output, *state = fire(x, state, dynamics, hides_state=True)
            return output, state
        kind = "spikes" if self.fires else "membranes"
        output, *state = torch.ops.spmm._neurons.default(
            x, state, *dynamics.arguments(), [], weight, 1, kind, 0
        )
        return output.to(x.dtype), state

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Neurons":
        return super()._apply(keeping_wide([*self.buffers()], fn), recurse)  # type: ignore[no-untyped-call, no-any-return]

    def extra_repr(self) -> str:
        return f"shape={self.shape}, {', '.join(self.names)}"


class Delay(Stateful):
    """Each element comes out its own number of `steps` later."""

    steps: Tensor

    def __init__(self, steps: Tensor) -> None:
        super().__init__()
        self.shape, (self.shortest, self.longest) = tuple(steps.shape), map(int, steps.aminmax())
        self.register_buffer("steps", steps, persistent=False)  # the order of a loop depends on it

    def forward(self, x: Tensor, state: list[Tensor] | None = None) -> tuple[Tensor, list[Tensor]]:
        earlier = x.new_zeros(self.longest, *x.shape[1:]) if state is None else state[0]
        whole = torch.cat([earlier, x])
        now = torch.arange(self.longest, len(whole), device=x.device)
        places = now.view(-1, *(1,) * (x.dim() - 1)) - self.steps
        return whole.gather(0, places.expand(x.shape)), [whole[len(x) :].clone()]


class Scale(Module):
    scale: Tensor

    def __init__(self, scale: Tensor) -> None:
        super().__init__()
        self.register_buffer("scale", scale)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale


class Threshold(Module):
    threshold: Tensor

    def __init__(self, threshold: Tensor) -> None:
        super().__init__()
        self.register_buffer("threshold", threshold)

    def forward(self, x: Tensor) -> Tensor:
        return (x > self.threshold).to(x.dtype)


class _Exact(Convolution):
    """cuDNN's TF32, which is on by default, would move most spikes of a deep network."""

    _reversed_padding_repeated_twice: list[int]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not weight.is_cuda or weight.dtype != torch.float32:
            return super()._conv_forward(input, weight, bias)
        padding = none = (0,) * len(self.stride)
        if isinstance(self.padding, str):
            input = torch.nn.functional.pad(input, self._reversed_padding_repeated_twice)
        else:
            padding = self.padding
        geometry = self.stride, padding, self.dilation, False, none, self.groups
        flags = cudnn.benchmark, cudnn.deterministic, cudnn.enabled
        return torch._convolution(input, weight, bias, *geometry, *flags, allow_tf32=False)


class Conv1d(_Exact, torch.nn.Conv1d): ...


class Conv2d(_Exact, torch.nn.Conv2d): ...


class EachStep(Module):
    """Runs a layer for a batch of samples on all steps as one batch."""

    def __init__(self, layer: Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.layer(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        return result
