"""The module that shows a prepared matrix's CSR arrays as its buffers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._csr_arrays import CsrArrays, check_tensor, checked_csr
from .._origin import Origin, origin_of, tied
from .._stored import matrices, pickles
from .._stored.state_dicts import Saved, State
from .._tensors import describe, setting_up, sparing
from .operand import PreparedOperand, TransposedMatrix
from .plan import ADVICE, without_advice
from .source import Options, Source
from .storage import Operands, Storage, multiply
from .transpose import STORAGES, transposed_operands


class PreparedMatrix(Saved, PreparedOperand):
    """What :func:`prepare` returns: ``p @ b``, ``x @ p`` and ``p.T @ b`` multiply.

    It is a module of plain buffers, so it moves, saves, compiles and exports as one. Inside
    ``torch.compile(fullgraph=True)`` write ``p(b)``, as PyTorch cannot trace ``@`` on a module.
    """

    __module__ = "torch_spmm"  # pickles name the public path

    crow: Tensor
    col: Tensor
    values: Tensor

    def __init__(
        self, arrays: CsrArrays, columns: int, options: Options, origin: Origin | None = None
    ) -> None:
        shape = len(arrays.crow) - 1, columns
        self._show(Storage.of(Source(arrays, shape, arrays.values, options)))
        self._storage.origin = origin

    def _show(self, storage: Storage) -> None:
        super().__init__()
        self.shape, self._storage = storage.form.shape, storage
        self._buffers = storage.tensors  # type: ignore[assignment]
        self._non_persistent_buffers_set |= ADVICE
        STORAGES[id(storage)] = storage

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def T(self) -> TransposedMatrix:
        """A view. The first product that needs the transpose's indices makes them, and waits."""
        return TransposedMatrix(self)

    def forward(self, b: Tensor) -> Tensor:
        return multiply(self._operands(), b)

    def set_values(self, values: Tensor) -> None:
        """Replaces the values, in the order of ``self.values``, with no new analysis."""
        check_tensor("set_values", "values", values)
        if values.shape != self.values.shape or not values.is_floating_point():
            raise RuntimeError(
                f"set_values: expected {len(self.values)} floating-point values, "
                f"but got {describe(values)}"
            )
        with setting_up():
            self.values.copy_(values)
        self._storage.origin = origin_of(values)

    def refresh(self) -> None:
        """Checks and analyses the matrix again, for speed after a write into its indices."""
        matrices.refresh(self._storage)

    def to_sparse_csr(self) -> Tensor:
        """A CSR tensor that shares this matrix's arrays."""
        arrays = self.crow, self.col, tied(self.values, self._storage.origin)
        return torch.sparse_csr_tensor(*arrays, self.shape, check_invariants=False)

    def extra_repr(self) -> str:
        return f"shape={self.shape}, entries={len(self.values)}"

    def _arrays(self) -> CsrArrays:
        return CsrArrays(self.crow, self.col, self.values)

    def _operands(self, transposed: bool = False) -> Operands:
        if transposed:
            return transposed_operands(self._storage, self._buffers)  # type: ignore[arg-type]
        return self._storage.operands(self._buffers)

    def _multiply(self, b: Tensor, input: Tensor | None = None, **options: Any) -> Tensor:  # noqa: ANN401
        return multiply(self._operands(), b, input, **options)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "PreparedMatrix":
        self._storage.convert(fn)
        return super()._apply(sparing([*self._storage.own().values()], fn), recurse)  # type: ignore[no-untyped-call, no-any-return]

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + k: v for k, v in matrices.stored(self._storage).items()})
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_own(self, state: State, prefix: str, assigns: bool, missing: list[str]) -> State:
        if not matrices.is_stored(state, prefix):
            missing += [prefix + key for key in matrices.HEADER]
            return state
        self._storage.load(matrices.checked(state, prefix, self.shape), assigns=assigns)
        own = {prefix + part: each for part, each in without_advice(self._storage.own()).items()}
        return matrices.without_matrix(state, prefix) | own

    def __getstate__(self) -> dict[str, object]:
        return pickles.of_matrix(self, self._storage)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._show(pickles.read_matrix(state))
        pickles.finish(self, state)


def prepare(
    a: Tensor, *, n: int | None = None, assume_finite: bool = False, allow_dense: bool = True
) -> PreparedMatrix:
    """A snapshot of the matrix ``a``, in any layout, analysed on its device for repeated products.

    ``assume_finite`` promises that no ``b`` holds Inf or NaN, which allows paths that multiply
    absent entries as zeros and repair nothing. ``allow_dense=False`` forbids any dense product.
    ``n`` is the width that ``b`` will mostly have; every width still works.
    """
    caller = "torch_spmm.prepare"
    if n is not None and (not isinstance(n, int) or n < 1):
        raise ValueError(f"{caller}: expected n to be a positive width or None, but got {n!r}")
    arrays = checked_csr(caller, "a", a)
    options = Options(assume_finite, allow_dense, n)
    return PreparedMatrix(arrays, a.shape[1], options, origin_of(a))
