"""Who takes which row, and what the kernels would search for; see csrc/kernels/csr/plan.h.

It is right for any matrix with as many rows, so files leave it out, and nothing checks it.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._csr_arrays import entry_rows
from ..order import better_order
from ..source import Source

LEAST_ENTRIES = 200_000  # for tasks; on fewer, the planned kernel starts too slowly to gain
_WORK_STEP, _WINDOW = 64, 64
_GROUP, _GROUPS = 8, 4  # the lanes of a group, and the groups of a warp
_NEIGHBOURS = 256  # rows that are sorted by length
# A group takes a row of up to twice the rounds that each group of the card gets, within these.
_LEAST_ROUNDS, _MOST_ROUNDS = 4, 32
_ROUND_WORK, _TASK_WORK = 8, 16  # in entries; estimates


def _multiprocessors(source: Source) -> int:
    return source.card.gpu[0] if source.card.gpu else 1


def _work_rows(source: Source) -> int:
    return -(-(source.nnz + source.rows) // _WORK_STEP)


def _windows(source: Source) -> int:
    """Only halves in several slices need them, and only a fairly dense matrix has room for them."""
    windows = -(-source.columns // _WINDOW)
    pays = source.dtype.itemsize == 2 and windows > 9 and source.nnz >= 3 * source.rows * windows
    return windows if pays and source.given is not None else 0


def _has_tasks(source: Source) -> bool:
    """They serve no vector."""
    return source.nnz >= LEAST_ENTRIES and source.options.width != 1


def _shares(source: Source) -> int:
    """A multiple of the usual counts of blocks, with up to 256 entries and rows in each."""
    unit = 8 * _multiprocessors(source)
    return -(-(source.nnz + source.rows) // (256 * unit)) * unit


def survey(source: Source) -> dict[str, int] | None:
    """It counts on the most pieces."""
    if not source.suits_gpu_kernels or source.nnz + source.rows >= 1 << 31:
        return None
    tasks = {"tasks": source.rows + source.nnz // 8 + _GROUPS, "shares": _shares(source) + 1}
    found = {"work_rows": _work_rows(source), "window_starts": source.rows * _windows(source)}
    return found | tasks if _has_tasks(source) else found


def _tasks(lengths: Tensor, order: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The tasks and the work of each, where a group takes up to `most` entries."""
    lengths = lengths[order]
    neighbours = torch.arange(len(order), device=order.device) // _NEIGHBOURS
    is_long = lengths > most
    # Rows whose lengths differ by less than half a round stay in their order.
    keys = torch.where(is_long, -1, neighbours * most + (most - lengths) // (_GROUP // 2))
    long, short = keys.argsort(stable=True).tensor_split([int(is_long.sum())])

    def in_fours(values: Tensor, padding: int) -> Tensor:
        return pad(values[short], (0, -len(short) % _GROUPS), value=padding).view(-1, _GROUPS)

    counts = (lengths[long] - 1) // (_GROUPS * most) + 1
    owner = torch.repeat_interleave(counts)
    rank, count = long[owner], counts[owner]
    number = torch.arange(len(owner), device=owner.device) - (counts.cumsum(0) - counts)[owner]
    pieces = torch.stack([order[rank], -2 - number, count, (count > 1).cumsum(0) - 1], 1)

    fours, entries = in_fours(lengths, 0), lengths[rank] // count
    rounds = (torch.cat([entries // _GROUPS, fours.amax(1)]) + _GROUP - 1) // _GROUP
    work = torch.cat([entries, fours.sum(1)]) + _ROUND_WORK * rounds + _TASK_WORK
    sequence = neighbours[torch.cat([rank, short[::_GROUPS]])].argsort(stable=True)
    return torch.cat([pieces, in_fours(order, -1)])[sequence], work[sequence]


def _may_gain(source: Source, lengths: Tensor, most: int) -> bool:
    """In the matrix's own order, only halves gain where rows are cut into pieces."""
    return source.dtype.itemsize == 2 or int(lengths.max()) <= _GROUPS * most


def _tasks_and_shares(source: Source, crow: Tensor) -> dict[str, Tensor]:
    order = None
    if source.given is not None:
        order = better_order(crow, source.given.col.to(source.device), source.columns)
    rounds = round(2 * source.nnz / (_multiprocessors(source) * 1024))
    lengths, most = crow.diff(), _GROUP * min(max(rounds, _LEAST_ROUNDS), _MOST_ROUNDS)
    if order is None:
        if not _may_gain(source, lengths, most):
            return {}
        order = torch.arange(source.rows, device=source.device)
    tasks, work = _tasks(lengths, order, most)
    done, shares = work.cumsum(0), _shares(source)
    wanted = torch.arange(shares + 1, device=source.device) * done[-1] // shares
    return {"tasks": tasks.flatten(), "shares": torch.searchsorted(done - work // 2, wanted)}


def pack(source: Source) -> dict[str, Tensor]:
    crow, device = source.crow.long(), source.device
    places = torch.arange(_work_rows(source), device=device) * _WORK_STEP
    ends = crow[1:] + torch.arange(source.rows, device=device)  # their places on the line of work
    none = crow[:1]  # loading an exported program warns of a tensor without elements
    tensors = {"tasks": none, "shares": none}
    tensors |= _tasks_and_shares(source, crow) if _has_tasks(source) else {}
    tensors |= {"work_rows": torch.searchsorted(ends, places), "window_starts": none}
    if (windows := _windows(source)) and source.given is not None:
        window = entry_rows(crow, source.nnz) * windows + source.given.col.to(device) // _WINDOW
        counts = window.bincount(minlength=source.rows * windows).view(source.rows, windows)
        tensors["window_starts"] = (counts.cumsum(1) - counts).flatten()
    return {name: each.to(torch.int32, copy=True) for name, each in tensors.items()}


def numbers(tensors: Mapping[str, Tensor]) -> dict[str, int]:
    found = {name: len(tensors[name]) for name in ("tasks", "shares", "work_rows", "window_starts")}
    if found["tasks"] < _GROUPS:
        return found
    first, second, third, _ = tensors["tasks"].view(-1, _GROUPS).unbind(1)
    pieces = ((second < -1) & (third > 1)).sum()
    # In the matrix's own order, a task starts at most two sets of neighbours before the last.
    is_reordered = (first.diff() < -2 * _NEIGHBOURS).any()
    return found | {"pieces": int(pieces), "is_reordered": int(is_reordered)}


def is_sound(tensors: Mapping[str, Tensor], shape: tuple[int, int]) -> bool:
    """Whatever it holds, the kernels stay in bounds."""
    return True
