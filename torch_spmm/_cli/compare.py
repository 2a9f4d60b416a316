"""`torch-spmm compare`."""

from functools import partial

import torch
from torch import Tensor

from .. import _timing
from .._compare import peers
from .._compare.reference import Reference
from .._inspect import explain

# A dense product beyond these would take seconds, or gigabytes.
_MOST_DENSE = {"cuda": 1 << 30, "cpu": 1 << 26}


def _describe(name: str, a: Tensor) -> str:
    rows, columns = a.shape
    lengths = a.crow_indices().diff().double()
    density = a._nnz() / (rows * columns)
    return (
        f"{name}: {rows} x {columns} with {a._nnz()} entries, {density:.3%} full\n"
        f"entries in a row: least {lengths.min():.0f}, median {lengths.median():.0f}, "
        f"mean {lengths.mean():.1f}, most {lengths.max():.0f}, "
        f"deviation {lengths.std(correction=0):.1f}; {(lengths == 0).sum()} rows are empty"
    )


def _check_room(a: Tensor, width: int) -> None:
    """The float64 reference is what needs most."""
    needed = 48 * sum(a.shape) * width
    room = torch.cuda.mem_get_info()[1] if a.is_cuda else torch.ops.spmm._host_memory()
    if needed > room:
        raise ValueError(
            f"a width of {width} needs {needed / 2**30:.0f} GiB here; try a smaller one"
        )


def show(name: str, pattern: Tensor, width: int, dtype: torch.dtype) -> dict[str, _timing.Spread]:
    """Prints the comparison for a CSR tensor's pattern, and gives the times by label."""
    if 0 in pattern.shape:
        raise ValueError(
            f"{name}: a {pattern.shape[0]} x {pattern.shape[1]} matrix has nothing to time"
        )
    print(_describe(name, pattern))
    _check_room(pattern, width)
    device = pattern.device.type
    random = partial(torch.randn, generator=torch.Generator(device).manual_seed(0), device=device)
    indices, values = (pattern.crow_indices(), pattern.col_indices()), random(pattern._nnz())
    a = torch.sparse_csr_tensor(*indices, values.to(dtype), pattern.shape, check_invariants=False)
    b = random(a.shape[1], width).to(dtype)
    print(
        f"times a dense {b.shape[0]} x {width}, with random {str(dtype)[6:]} values, "
        f"on {_timing.device_name(device)}"
    )
    print(f"kernel {explain(a, b)}")

    operands, reference, timer = peers.rotated(a, b), Reference(a, b), _timing.timer_for(device)
    calls = peers.on_each(lambda a, b: partial(torch.ops.spmm.csr_mm, a, b), operands)
    ours = peers.Entrant("torch_spmm", calls, reference.check).run(timer)
    print(f"The result matches float64.\n\n{'torch_spmm':<18}{ours.median:>10.1f} us")

    entrants = peers.peers_of(operands, reference.check_roughly, _MOST_DENSE[device])
    best = peers.best_of([(each, each.attempt(timer)) for each in entrants])
    absent = {"cusparse": "it needs a GPU and int32 indices", "dense": "the matrix is too large"}
    times = {"torch_spmm": ours}
    for peer, label in peers.LABELS.items():
        variant, time = best[peer] if peer in best else ("", absent[peer])
        if isinstance(time, str):
            print(f"{label:<18}not timed: {time}")
        else:
            times[label] = time
            ratio = f"{time.median / ours.median:.2f}x our time"
            print(f"{label:<18}{time.median:>10.1f} us, {ratio}{variant and f' ({variant})'}")
    return times
