"""The one copy of a matrix's values, and every way in which it changes."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from .._csr_arrays import CsrArrays
from .._origin import Origin, tied
from .._tensors import DTYPES, setting_up
from . import plan
from .plan import Form
from .source import Options, Source, row_ranges

if TYPE_CHECKING:
    from .transpose import Transpose

Operands = tuple[list[Tensor], tuple[int, ...], int, int]
_PRODUCT = torch.ops.spmm._prepared_product.default._op


def are_alike(first: Iterable[Tensor], second: Iterable[Tensor]) -> bool:
    """Whether they have the same shapes, dtypes and devices."""
    described = [[(x.shape, x.dtype, x.device) for x in each] for each in (first, second)]
    return described[0] == described[1]


def written_over(old: Mapping[str, Tensor], new: Mapping[str, Tensor]) -> dict[str, Tensor] | None:
    """The tensors of `new`, in the memory of `old` so that captured graphs follow; if they fit.

    Other advice is not written over the old. A graph holds numbers that go with that, and is right
    with it still.
    """
    own, fresh = plan.without_advice(old), plan.without_advice(new)
    if list(own) != list(fresh) or not are_alike(own.values(), fresh.values()):
        return None
    with setting_up():
        for part, tensor in own.items():
            tensor.copy_(fresh[part])
    advice = new.keys() - own.keys()
    is_same = old.keys() == new.keys() and all(old[part].equal(new[part]) for part in advice)
    return dict(old) if is_same else {**new, **own}


def multiply(
    matrix: Operands,
    b: Tensor,
    input: Tensor | None = None,
    *,
    beta: float = 1.0,
    alpha: float = 1.0,
    reduce: str = "sum",
    activation: str | None = None,
    linear: bool = False,
    path: str | None = None,
) -> Tensor:
    result: Tensor = torch.ops.spmm._prepared_product.default(
        *matrix, b, input, beta, alpha, reduce, activation or "none", linear, path
    )
    return result


class Handover(NamedTuple):
    """What a layer's storage leaves to the one that takes its place."""

    options: Options
    captured: list[Tensor]

    def to(self, storage: "Storage") -> "Storage":
        storage.keep(self.captured)
        return storage


class Storage:
    """A prepared matrix and a layer's weight are views of this. It waits for the device, but for
    `operands` and `rows`.
    """

    def __init__(self, form: Form, tensors: dict[str, Tensor]) -> None:
        self.form = form
        self.tensors = tensors  # a prepared matrix's buffers, so it may hold others too
        self.origin: Origin | None = None
        self.weight: Callable[[], Any] = lambda: None  # a weak link from a prepared matrix
        self.transpose: Transpose | None = None  # of a prepared matrix, once it is used
        self._retired: dict[int, Tensor] = {}

    @classmethod
    def of(cls, source: Source) -> "Storage":
        with setting_up():
            return cls(*plan.pack(source))

    @property
    def values(self) -> Tensor:
        return self.tensors["values"]

    def own(self) -> dict[str, Tensor]:
        return {part: self.tensors[part] for part in self.form.parts}

    def operands(self, tensors: Mapping[str, Any] | None = None) -> Operands:
        """The operators' arguments for this matrix, or for other tensors in its form."""
        form, tensors = self.form, tensors or self.tensors
        if self.origin is not None:
            tensors = {**tensors, "values": tied(tensors["values"], self.origin)}
        return [tensors[part] for part in form.parts], form.plan, *form.shape

    def with_values(self, values: Tensor) -> "Storage":
        """It shares the indices, unless `values` is on another device."""
        indices = {part: each.to(values.device) for part, each in self.own().items()}
        return Storage(self.form, indices | {"values": values})

    def linear(self, x: Tensor, bias: Tensor | None, activation: str | None) -> Tensor:
        """`multiply` for a layer in eager mode, with as little Python as can be."""
        result: Tensor = _PRODUCT(
            *self.operands(), x, bias, 1.0, 1.0, "sum", activation or "none", True, None
        )
        return result

    def rows(self, first: int = 0, count: int | None = None) -> Tensor:
        """A dense copy of some rows, from a multiple of 32."""
        rows, columns = self.form.shape
        count = rows if count is None else count
        result: Tensor = torch.ops.spmm._prepared_rows.default(
            [*self.own().values()], self.form.plan, rows, columns, first, count
        )
        return result

    def source(self, like: Tensor, options: Options) -> Source:
        is_csr = self.form.layouts[0] == "csr"
        arrays = CsrArrays(*(self.tensors[name] for name in CsrArrays._fields)) if is_csr else None
        return Source(arrays or self.rows, self.form.shape, like, options)

    def refill(self, source: Source, *, in_place: bool = True) -> None:
        """Changes nothing unless all of the packing succeeds. Where the new tensors have the old
        sizes they go into the old memory, so that captured graphs follow.
        """
        new, captured, transpose = Storage.of(source), self.captured(), self.transpose
        written = written_over(self.own(), new.own()) if in_place else None
        self._replace(Storage(new.form, written) if written else new)
        if written and transpose is not None:
            self.transpose = transpose.following(self, self.tensors)
        self.keep(captured)

    def _held(self) -> list[Tensor]:
        return [*self.own().values(), *(self.transpose.tensors() if self.transpose else [])]

    def captured(self) -> list[Tensor]:
        """What CUDA graphs may read of it. That must stay alive when something replaces it."""
        own = (each for each in self._held() if each.is_cuda)
        return [*self._retired.values(), *filter(torch.ops.spmm._was_captured, own)]

    def handover(self) -> Handover:
        return Handover(self.form.options._replace(may_pad=True, is_weight=True), self.captured())

    def keep(self, tensors: Iterable[Tensor]) -> None:
        """Keeps those alive that it no longer holds."""
        held = {id(each) for each in self._held()}
        self._retired |= {id(each): each for each in tensors if id(each) not in held}

    def _replace(self, new: "Storage") -> None:
        for part in self.form.parts:
            del self.tensors[part]
        self.tensors.update(new.own())
        self.form, self.transpose = new.form, None

    def load(self, stored: "Storage", *, assigns: bool) -> None:
        """From a checked matrix of the same shape."""
        own, new = plan.without_advice(self.own()), stored.own()
        is_alike = own.keys() == new.keys() and own["values"].shape == new["values"].shape
        indices = own.keys() - {"values"}
        may_copy = is_alike and not assigns and indices and not self.values.is_meta
        if may_copy and all(torch.equal(own[each], new[each].to(own[each])) for each in indices):
            with setting_up():
                self.values.copy_(stored.values)
            return
        like = stored.values if assigns else self.values
        if like.is_meta:  # as a parameter there takes nothing
            return
        self.refill(stored.source(like, self.form.options), in_place=not assigns)

    def write(self, dense: Tensor) -> None:
        """Takes the elements of a dense matrix, in the present pattern if that covers them."""
        if self.values.is_meta:
            return
        with setting_up():
            dense, count = dense.to(self.values), self.values.numel()
            # Expanding the values' numbers shows where each one lies.
            numbers = torch.arange(1, count + 1, dtype=torch.float64, device=dense.device)
            numbered, found = self.with_values(numbers), dense.new_zeros(count + 1)
            ranges = row_ranges(self.form.shape)
            for first, rows in ranges:
                places = numbered.rows(first, rows).long().clamp_(max=count)
                is_held = places > 0
                found[places[is_held]] = dense[first : first + rows][is_held]
            gathered = self.with_values(found[1:].clone())
            if all(
                gathered.rows(first, rows).allclose(dense[first : first + rows], 0, 0, True)
                for first, rows in ranges
            ):
                self.values.copy_(gathered.values.view_as(self.values))
            else:
                self.refill(Source.of_dense(dense, self.values, self.form.options))

    def convert(self, fn: Callable[[Tensor], Tensor]) -> None:
        """Applies a function of `Module._apply`, and chooses the layout anew for its result."""
        with setting_up():
            values, (shape, options, *_) = fn(self.values), self.form
            if values.dtype not in DTYPES:
                raise RuntimeError(f"torch_spmm: cannot hold values of dtype {values.dtype}")
            if values is self.values:
                for each in self.own().values() if values.is_cpu and values.is_shared() else ():
                    each.share_memory_()
            elif values.is_meta:
                self._replace(self.with_values(values))
            elif self.values.is_meta:  # to_empty: there are no entries yet
                crow = torch.zeros(shape[0] + 1, dtype=torch.int64, device=values.device)
                empty = CsrArrays(crow, crow[:0], values.flatten()[:0])
                self._replace(Storage.of(Source(empty, shape, values, options)))
            else:
                self._replace(Storage.of(self.with_values(values).source(values, options)))

    def __deepcopy__(self, memo: dict[int, object]) -> "Storage":
        with setting_up():
            return Storage(self.form, {part: each.clone() for part, each in self.own().items()})
