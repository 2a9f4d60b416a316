"""The product with a dense operand whose rows lie on different ranks."""

import torch
import torch.distributed as dist
from torch import Tensor

from .._csr_arrays import CsrArrays


def _kept(a: CsrArrays, keep: Tensor, columns: Tensor, column_count: int) -> CsrArrays:
    crow = torch.nn.functional.pad(keep.cumsum(0), (1, 0))[a.crow]
    index = torch.int32 if max(len(columns), column_count) < 1 << 31 else torch.int64
    return CsrArrays(crow.to(index), columns.to(index), a.values[keep])


class Exchange:
    """Which rows of b go where. All ranks make one together, and call it together."""

    def __init__(self, a: CsrArrays, bounds: list[int], group: "dist.ProcessGroup") -> None:
        self._group = group
        rank, col = dist.get_rank(group), a.col.long()
        first, end = bounds[rank : rank + 2]
        is_own = (col >= first) & (col < end)
        needed, places = col[~is_own].unique(return_inverse=True)
        self._own = _kept(a, is_own, col[is_own] - first, end - first)
        self._others = _kept(a, ~is_own, places, len(needed))

        wanted = torch.searchsorted(needed, col.new_tensor(bounds)).diff()
        asked = torch.empty_like(wanted)
        dist.all_to_all_single(asked, wanted, group=group)
        self.received: list[int] = wanted.tolist()
        self.sent: list[int] = asked.tolist()
        self._sent_rows = needed.new_empty(sum(self.sent))
        dist.all_to_all_single(self._sent_rows, needed, self.sent, self.received, group)
        self._sent_rows -= first

    def multiply(self, b: Tensor) -> Tensor:
        """Rows travel in b's dtype. The two parts add up in at least float32, and round once."""
        outgoing = b.detach().index_select(0, self._sent_rows).contiguous()
        incoming = b.new_empty(sum(self.received), *b.shape[1:])
        arrival = dist.all_to_all_single(
            incoming, outgoing, self.received, self.sent, self._group, async_op=True
        )
        wide = torch.promote_types(b.dtype, torch.float32)

        def widened(part: CsrArrays) -> CsrArrays:
            return part._replace(values=part.values.to(b.dtype).to(wide))

        try:
            result: Tensor = torch.ops.spmm.csr_mm_arrays(*widened(self._own), b.to(wide))
        finally:
            if arrival is not None:
                arrival.wait()
        if len(incoming):
            others = widened(self._others)
            result = torch.ops.spmm.csr_addmm_arrays(result, *others, incoming.to(wide))
        return result.to(b.dtype)
