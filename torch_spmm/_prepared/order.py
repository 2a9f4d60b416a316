"""Finds an order of a matrix's rows in which neighbours share columns, the same on every run."""

import torch
from torch import Tensor

# On the real suite, which ends at 1.5 million entries, the best order gained under 6%.
LEAST_ENTRIES = 2_000_000
# After these rounds of voting the rows are sorted by their labels. Clusters grow from round to
# round, so the small ones stay together inside the large ones.
_SORTED_ROUNDS = (3, 6, 12, 24)
_SAMPLES, _SAMPLED_ENTRIES = 64, 1 << 14
# An order is kept if it leaves at most this share of the first uses; generated communities come to
# a half or less. Where first uses are few already, none is sought.
_MOST_LEFT, _FEW_FIRST_USES = 0.65, 0.15


def first_uses(crow: Tensor, col: Tensor, order: Tensor) -> float:
    """In samples of entries that this order makes neighbours, the share with a new column."""
    count, ends = min(_SAMPLED_ENTRIES, len(col)), crow.diff()[order].cumsum(0)
    starts = torch.arange(_SAMPLES, device=col.device) * ((len(col) - count) // _SAMPLES)
    places = starts[:, None] + torch.arange(count, device=col.device)
    rank = torch.searchsorted(ends, places, right=True)
    columns = col[crow[order[rank] + 1] - (ends[rank] - places)]
    return (int(columns.sort().values.diff().count_nonzero()) + _SAMPLES) / places.numel()


def clustered(crow: Tensor, col: Tensor, columns: int) -> Tensor:
    """For valid int32 arrays; csrc/kernels/prepared/rows/voting.h has the method."""
    order = torch.arange(len(crow) - 1, device=crow.device)
    labels, kept = order.int(), order.new_zeros(columns)
    for number in range(1, _SORTED_ROUNDS[-1] + 1):
        kept = torch.ops.spmm._vote(crow, col, kept, labels, number)
        if number in _SORTED_ROUNDS:
            order = order[labels[order].argsort(stable=True)]
    return order


def better_order(crow: Tensor, col: Tensor, columns: int) -> Tensor | None:
    """An order that reuses rows of b clearly more than the given one, if one is found."""
    # A sample uses each of few columns again in any order, and of very many hardly any.
    if len(col) < LEAST_ENTRIES or not _SAMPLED_ENTRIES <= columns <= len(col):
        return None
    crow, col = (each.int().contiguous() for each in (crow, col))
    before = first_uses(crow, col, torch.arange(len(crow) - 1, device=crow.device))
    if before < _FEW_FIRST_USES:
        return None
    order = clustered(crow, col, columns)
    return order if first_uses(crow, col, order) <= _MOST_LEFT * before else None
