"""The indices of a prepared matrix's transpose. Each product gathers the values afresh."""

import weakref
from collections.abc import Mapping

import torch
from torch import Tensor

from .._csr_arrays import CsrArrays
from .._origin import tied
from .._tensors import setting_up
from .source import Source
from .storage import Operands, Storage, are_alike, written_over

_CALLER = "torch_spmm.PreparedMatrix"
_GATHER = torch.ops.spmm._transposed_values.default

# torch.compile can pass `_transpose_while_tracing` only constants, such as an id.
STORAGES: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()


def _marks(crow: Tensor, col: Tensor) -> tuple[int, int, int, int]:
    """The addresses, and the counts of PyTorch's writes, which an inference tensor lacks."""
    return (
        crow.data_ptr(),
        col.data_ptr(),
        -1 if crow.is_inference() else crow._version,
        -1 if col.is_inference() else col._version,
    )


class Transpose:
    """It holds the transpose's layouts without their values, where each value comes from, and a
    copy of the indices that it was made from.

    The gather compares that copy with the matrix in every call, so a write that `marks` misses
    raises. Making one waits for the device.
    """

    def __init__(self, storage: Storage, tensors: Mapping[str, Tensor]) -> None:
        crow, col, values = (tensors[name] for name in CsrArrays._fields)
        rows, columns = storage.form.shape
        # Under vmap, PyTorch refuses the arguments of the operators that plan.
        with setting_up(), torch._C._DisableFuncTorch():
            if not crow.is_meta:
                torch.ops.spmm._csr_validate(crow, col, columns, _CALLER)
            *pattern, order = torch.ops.spmm._transposed_pattern(crow, col, columns)
            ones = torch.ones(len(col), dtype=values.dtype, device=col.device)
            arrays = CsrArrays(pattern[0], pattern[1], ones)
            options = storage.form.options._replace(is_weight=False)
            packed = Storage.of(Source(arrays, (columns, rows), ones, options))
            self.known = crow.clone(), col.clone(), order.to(arrays.crow.dtype)
        self.form = packed.form
        self.indices = {part: each for part, each in packed.own().items() if part != "values"}
        self._note(crow, col)
        if crow.is_cuda:  # another stream may be the next to use it
            torch.cuda.current_stream(crow.device).synchronize()

    def _note(self, crow: Tensor, col: Tensor) -> None:
        """Holding the tensors keeps others from taking their addresses."""
        self._marked, self.marks = (crow, col), _marks(crow, col)

    def tensors(self) -> list[Tensor]:
        return [*self.known, *self.indices.values()]

    def following(self, storage: Storage, tensors: Mapping[str, Tensor]) -> "Transpose":
        """The transpose of the indices in `tensors`. Where they were written in place, it takes
        the old one's memory if it fits, so that captured graphs follow.
        """
        crow, col = tensors["crow"], tensors["col"]
        is_alike = are_alike((crow, col), self.known[:2])
        if is_alike and crow.equal(self.known[0]) and col.equal(self.known[1]):
            self._note(crow, col)
            return self
        new = Transpose(storage, tensors)
        fits = new.marks[:2] == self.marks[:2] and are_alike(new.known, self.known)
        if not fits or (indices := written_over(self.indices, new.indices)) is None:
            return new
        with setting_up():
            for old, fresh in zip(self.known, new.known, strict=True):
                old.copy_(fresh)
        self.form, self.indices = new.form, indices
        self._note(crow, col)
        return self


def _update(storage: Storage, tensors: Mapping[str, Tensor]) -> None:
    crow, held = tensors["crow"], storage.transpose
    if held is not None and held.marks == _marks(crow, tensors["col"]):
        return
    if not (crow.is_cuda and torch.cuda.is_current_stream_capturing()):
        captured = storage.captured()
        storage.transpose = (
            held.following(storage, tensors) if held else Transpose(storage, tensors)
        )
        storage.keep(captured)


def _transpose_while_tracing(storage_id: int) -> bool:
    if type((storage := STORAGES[storage_id]).values) is Tensor:
        _update(storage, storage.tensors)
    return True


# What torch.compiler.assume_constant_result does, without the seconds of importing the compiler.
_transpose_while_tracing._dynamo_marked_constant = True  # type: ignore[attr-defined]


def transposed_operands(storage: Storage, tensors: Mapping[str, Tensor]) -> Operands:
    """The operators' arguments for the transpose of the matrix that `tensors` hold."""
    if not torch.compiler.is_compiling():
        _update(storage, tensors)
    elif torch.compiler.is_dynamo_compiling():
        _transpose_while_tracing(id(storage))
    if (held := storage.transpose) is None:
        raise RuntimeError(
            f"{_CALLER}: transposing waits for the device, and so cannot be captured or exported. "
            "Run the product once before"
        )
    values = tied(tensors["values"], storage.origin)
    gathered, form = _GATHER(tensors["crow"], tensors["col"], values, *held.known), held.form
    parts = [gathered if part == "values" else held.indices[part] for part in form.parts]
    return parts, form.plan, *form.shape
