"""A sparse matrix that is analysed once and multiplied many times."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from . import _additions, _checkpoint, _packing
from ._layouts import CsrArrays, check_tensor
from ._origin import Origin, origin_of, tied
from ._setup import checked_csr, setting_up, sparing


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
        options: _packing.Options,
        origin: Origin | None = None,
    ) -> None:
        super().__init__()
        self._origin = origin
        self.shape = (len(arrays.crow) - 1, columns)
        self._options = options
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
                f"but got {_checkpoint.describe(values)}"
            )
        with setting_up():
            self.values.copy_(values)
            _packing.repack_values(self._arrays(), _packing.Plan(*self._plan), self._packed())
        self._origin = origin_of(values)

    def refresh(self) -> None:
        """Checks and packs the matrix again. A write straight into its buffers needs this."""
        if not self.values.is_meta:
            _checkpoint.checked_arrays(self._stored(), "", self.shape)
        self._pack(self._arrays())

    def to_sparse_csr(self) -> Tensor:
        """A CSR tensor that shares this matrix's arrays."""
        arrays = self.crow, self.col, tied(self.values, self._origin)
        return torch.sparse_csr_tensor(*arrays, self.shape, check_invariants=False)

    def extra_repr(self) -> str:
        return f"shape={self.shape}, entries={len(self.values)}"

    def _arrays(self) -> CsrArrays:
        return CsrArrays(self.crow, self.col, self.values)

    def _packed(self) -> _packing.Packed:
        return _packing.Packed(*[getattr(self, name) for name in _PACKED])

    def _operands(self) -> tuple[Tensor, Tensor, Tensor, list[Tensor], tuple[int, ...]]:
        # Straight from the dictionary: a dozen lookups through Module would take a third of a call.
        buffers: dict[str, Any] = self._buffers
        packed = [buffers[name] for name in _READ_BY_KERNELS]
        values = buffers["values"] if self._origin is None else tied(self.values, self._origin)
        return buffers["crow"], buffers["col"], values, packed, self._plan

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
        result: Tensor = torch.ops.spmm._prepared_mm.default(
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
        with setting_up():
            plan, packed = _packing.pack(arrays, self.shape[1], self._options)
        self._plan: tuple[int, ...] = tuple(plan)
        for name, array in arrays._asdict().items():
            self.register_buffer(name, array)
        for name, tensor in packed._asdict().items():
            self.register_buffer(f"_{name}", tensor, persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "PreparedMatrix":
        with setting_up():
            values = fn(self.values)
            if values.dtype not in _packing.DTYPES:
                raise RuntimeError(f"torch_spmm: cannot hold values of dtype {values.dtype}")
            if self.values.is_meta and not values.is_meta:  # to_empty: there are no entries yet
                empty = self.crow.new_zeros(self.shape[0] + 1, device="cpu")
                self._adopt(CsrArrays(empty, empty[:0], values[:0]), values.device, values.dtype)
            elif values is not self.values:
                self._pack(
                    CsrArrays(self.crow.to(values.device), self.col.to(values.device), values)
                )
            own = [*self._arrays(), *self._packed()]
            super()._apply(sparing(own, fn), recurse)  # type: ignore[no-untyped-call]
        return self

    def _stored(self) -> dict[str, Tensor]:
        device = "cpu" if self.values.is_meta else self.device
        header = (torch.tensor(each, device=device) for each in (_checkpoint.FORMAT, self.shape))
        return dict(zip(_checkpoint.KEYS, (*header, *self._arrays()), strict=True))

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
        header = [prefix + "format", prefix + "shape"]
        state = {key: value for key, value in state_dict.items() if key not in header}
        if any(prefix + key in state_dict for key in _checkpoint.KEYS):
            arrays = _checkpoint.checked_arrays(state_dict, prefix, self.shape)
            like = arrays.values if local_metadata.get("assign_to_params_buffers") else self.values
            self._adopt(arrays, like.device, like.dtype)
            state |= {prefix + name: each for name, each in self._arrays()._asdict().items()}
        else:
            missing_keys += header
        super()._load_from_state_dict(state, prefix, local_metadata, strict, missing_keys, *rest)

    def __getstate__(self) -> dict[str, object]:
        rest = {"training": self.training, "additions": _additions.of(self, _OWN)}
        return {**self._stored(), **self._options._asdict(), **rest}

    def __setstate__(self, state: dict[str, Any]) -> None:
        rows, columns = _checkpoint.fetch(state, "shape").tolist()
        arrays = CsrArrays(*(state[name] for name in CsrArrays._fields))
        if not arrays.values.is_meta:
            _checkpoint.checked_arrays(state, "", (rows, columns))
        options = _packing.Options(state["may_pad"], state["allow_dense"], state.get("width"))
        PreparedMatrix.__init__(self, arrays, columns, options)
        self.training = state["training"]
        _additions.restore(self, state.get("additions", {}))


_PACKED = tuple(f"_{name}" for name in _packing.Packed._fields)
_READ_BY_KERNELS = _PACKED[:-1]
_OWN = ("shape", "_options", "_origin", "_plan", *CsrArrays._fields, *_PACKED)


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
    options = _packing.Options(assume_finite, allow_dense, n)
    return PreparedMatrix(arrays, a.shape[1], options, origin_of(a))
