"""Converts a model's pruned layers, and converts them back."""

from functools import partial

from torch.nn import Module

from ...nn import SparseLinear
from ..walker import Decision, Report, Survey, check_model, convert
from . import kinds, memory
from .rule import Rule


def sparsify(
    model: Module,
    *,
    batch: int | None = None,
    allow_dense: bool = True,
    report: Report = print,
) -> Module:
    """Replaces, in place, each layer that gains by becoming an ``nn.SparseLinear``: ``nn.Linear``,
    the ``Conv1D`` of Transformers, and 1x1 ``nn.Conv2d``. Returns the model.

    The gain is judged for the layer's present device and dtype. With ``batch``, a layer must get
    faster on that many rows of input: tokens in a transformer, images in a convolution. Without,
    it may also just get smaller. ``report`` gets a line for each layer that holds real work, and
    one with the totals. Tied layers share one weight; one that is tied to anything else stays.
    """
    if batch is not None and (not isinstance(batch, int) or batch < 1):
        raise ValueError(f"torch_spmm.sparsify: expected a positive batch, but got {batch!r}")
    check_model("torch_spmm.sparsify", model)
    before, lines = memory.of_model(model), list[str]()
    model = convert(model, [Rule(batch, allow_dense)], lines.append, one_by_one=True)
    lines[-1] += f"; the model goes from {memory.change(before, memory.of_model(model))}"
    if report is not None:
        for line in lines:
            report(line)
    return model


def densify(model: Module) -> Module:
    """Replaces, in place, each ``nn.SparseLinear`` by the dense layer that it stands for, with the
    same weights and ties. Returns the model.
    """
    check_model("torch_spmm.densify", model)
    restore = kinds.Restorer()

    def rule(layer: Module, survey: Survey) -> Decision | None:
        if isinstance(layer, SparseLinear) and type(layer) in kinds.STAND_INS:
            return Decision("it is sparse", partial(restore, layer))
        return None

    return convert(model, [rule], None, one_by_one=True)
