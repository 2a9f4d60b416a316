"""The module that holds a prepared matrix's layouts."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .._card import card_of
from .._csr_arrays import CsrArrays, check_tensor, checked_csr
from .._origin import Origin, origin_of, tied
from .._stored import pickles, state_dicts
from .._tensors import DTYPES, describe, setting_up, sparing
from . import plan
from .layouts import LAYOUTS, STORAGE
from .source import Options, Packing, Source


def _buffer_name(layout: str, part: str) -> str:
    return part if layout == STORAGE else f"_{layout}_{part}"


class PreparedMatrix(torch.nn.Module):
    """What :func:`prepare` returns: ``p @ b`` multiplies.

    It is a module of plain buffers, so it moves, saves, compiles and exports as one. Inside
    ``torch.compile(fullgraph=True)`` write ``p(b)``, as PyTorch cannot trace ``@`` on a module.
    """

    __module__ = "torch_spmm"  # pickles name the public path

    crow: Tensor
    col: Tensor
    values: Tensor

    def __init__(
        self,
        arrays: CsrArrays,
        columns: int,
        options: Options,
        origin: Origin | None = None,
    ) -> None:
        super().__init__()
        self._origin = origin
        self.shape = (len(arrays.crow) - 1, columns)
        self._options = options
        # For each layout that it holds, the names of its tensors, and its numbers.
        self._layouts: dict[str, tuple[tuple[str, ...], dict[str, int]]] = {}
        self._adopt(arrays, arrays.values.device, arrays.values.dtype)

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        return self.values.device

    def forward(self, b: Tensor) -> Tensor:
        return self._multiply(b)

    def __matmul__(self, b: Tensor) -> Tensor:
        return self._multiply(b)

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
            source = self._source(self._arrays())
            for name, packing in self._packed().items():
                LAYOUTS[name].write_values(source, packing)
        self._origin = origin_of(values)

    def refresh(self) -> None:
        """Checks and packs the matrix again. A write straight into its buffers needs this."""
        if not self.values.is_meta:
            state_dicts.checked_arrays(self._stored(), "", self.shape)
        self._pack(self._arrays())

    def to_sparse_csr(self) -> Tensor:
        """A CSR tensor that shares this matrix's arrays."""
        arrays = self.crow, self.col, tied(self.values, self._origin)
        return torch.sparse_csr_tensor(*arrays, self.shape, check_invariants=False)

    def extra_repr(self) -> str:
        return f"shape={self.shape}, entries={len(self.values)}"

    def _arrays(self) -> CsrArrays:
        return CsrArrays(self.crow, self.col, self.values)

    def _source(self, arrays: CsrArrays) -> Source:
        return Source(arrays, self.shape[1], self._options, card_of(arrays.values))

    def _own_buffers(self) -> list[str]:
        layouts = self._layouts.items()
        return [_buffer_name(name, part) for name, (parts, _) in layouts for part in parts]

    def _packed(self) -> dict[str, Packing]:
        return {
            name: Packing(
                {part: getattr(self, _buffer_name(name, part)) for part in parts}, numbers
            )
            for name, (parts, numbers) in self._layouts.items()
        }

    def _operands(self) -> tuple[list[Tensor], tuple[int, ...], int, int]:
        """The operators' arguments for this matrix."""
        # Straight from the dictionary: lookups through Module would take a third of a call.
        buffers: dict[str, Any] = self._buffers
        tensors = [buffers[name] for name in self._read_by_kernels]
        if self._origin is not None:
            tensors = [tied(e, self._origin) if e is self.values else e for e in tensors]
        return tensors, self._plan, *self.shape

    def _multiply(
        self,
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
            *self._operands(), b, input, beta, alpha, reduce, activation or "none", linear, path
        )
        return result

    def _adopt(self, arrays: CsrArrays, device: torch.device, dtype: torch.dtype) -> None:
        """Takes a copy of valid arrays, with the narrowest indices."""
        index = torch.int32 if max(len(arrays.col), self.shape[1]) < 1 << 31 else torch.int64
        with setting_up():
            copies = (
                array.detach().to(device, kind, copy=True).contiguous()
                for array, kind in zip(arrays, (index, index, dtype), strict=True)
            )
            self._pack(CsrArrays(*copies))

    def _pack(self, arrays: CsrArrays) -> None:
        """Changes nothing unless all of the packing succeeds."""
        source = self._source(arrays)
        with setting_up():
            packed = plan.pack(source)
        for name in self._own_buffers()[len(arrays) :]:
            delattr(self, name)
        self._plan = tuple(plan.plan_of(source, packed, packed))
        self._layouts = {name: (tuple(e.tensors), e.numbers) for name, e in packed.items()}
        self._read_by_kernels = tuple(
            _buffer_name(name, part) for name in packed for part in plan.parts()[name]
        )
        for name, packing in packed.items():
            for part, tensor in packing.tensors.items():
                self.register_buffer(_buffer_name(name, part), tensor, persistent=name == STORAGE)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "PreparedMatrix":
        with setting_up():
            values = fn(self.values)
            if values.dtype not in DTYPES:
                raise RuntimeError(f"torch_spmm: cannot hold values of dtype {values.dtype}")
            if self.values.is_meta and not values.is_meta:  # to_empty: there are no entries yet
                empty = self.crow.new_zeros(self.shape[0] + 1, device="cpu")
                self._adopt(CsrArrays(empty, empty[:0], values[:0]), values.device, values.dtype)
            elif values is not self.values:
                self._pack(
                    CsrArrays(self.crow.to(values.device), self.col.to(values.device), values)
                )
            own = [self._buffers[name] for name in self._own_buffers()]
            super()._apply(sparing(own, fn), recurse)  # type: ignore[no-untyped-call]
        return self

    def _stored(self) -> dict[str, Tensor]:
        return state_dicts.of_matrix(self._arrays(), self.shape)

    def _save_to_state_dict(
        self, destination: dict[str, Tensor], prefix: str, keep_vars: bool
    ) -> None:
        destination.update({prefix + key: tensor for key, tensor in self._stored().items()})
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, object],
        prefix: str,
        local_metadata: Mapping[str, object],
        strict: bool,
        missing_keys: list[str],
        *rest: Any,  # noqa: ANN401
    ) -> None:
        header = [prefix + key for key in state_dicts.MATRIX_HEADER]
        state = {key: value for key, value in state_dict.items() if key not in header}
        if any(prefix + key in state_dict for key in state_dicts.MATRIX_KEYS):
            arrays = state_dicts.checked_arrays(state_dict, prefix, self.shape)
            like = arrays.values if local_metadata.get("assign_to_params_buffers") else self.values
            self._adopt(arrays, like.device, like.dtype)
            state |= {prefix + name: each for name, each in self._arrays()._asdict().items()}
        else:
            missing_keys += header
        super()._load_from_state_dict(state, prefix, local_metadata, strict, missing_keys, *rest)

    def __getstate__(self) -> dict[str, object]:
        own = [*_OWN, *self._own_buffers()]
        return pickles.of_matrix(self, self._stored(), self._options._asdict(), own)

    def __setstate__(self, state: dict[str, Any]) -> None:
        arrays, columns, options = pickles.read_matrix(state)
        PreparedMatrix.__init__(self, arrays, columns, Options(**options))
        pickles.finish(self, state)


_OWN = ("shape", "_options", "_origin", "_plan", "_layouts", "_read_by_kernels")


def prepare(
    a: Tensor, *, n: int | None = None, assume_finite: bool = False, allow_dense: bool = True
) -> PreparedMatrix:
    """A snapshot of the matrix ``a``, in any layout, packed on its device for repeated products.

    ``assume_finite`` promises that no ``b`` holds Inf or NaN, which allows layouts that multiply
    absent entries as zeros: tensor-core tiles, and a dense copy unless ``allow_dense`` is off.
    ``n`` is the width that ``b`` will mostly have. It saves building the layouts that lose at that
    width; every width still works.
    """
    caller = "torch_spmm.prepare"
    if n is not None and (not isinstance(n, int) or n < 1):
        raise ValueError(f"{caller}: expected n to be a positive width or None, but got {n!r}")
    arrays = checked_csr(caller, "a", a)
    options = Options(assume_finite, allow_dense, n)
    return PreparedMatrix(arrays, a.shape[1], options, origin_of(a))
