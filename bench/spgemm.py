"""Times A times A for sparse A, beside torch.sparse.mm on a GPU and SciPy on the CPU."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import scipy.sparse
import torch
from torch import Tensor

from torch_spmm import _timing

from . import matrices
from .report import Table

GENERATED = ("uniform4096x40", "stencil64", "rmat16")
ALLOWANCE = 64 << 20


def csr_bytes(a: Tensor) -> int:
    return sum(each.nbytes for each in (a.crow_indices(), a.col_indices(), a.values()))


def products_in_square(a: Tensor) -> int:
    return int(a.crow_indices().diff()[a.col_indices()].sum())


def _peak(call: Callable[[], object]) -> int:
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    call()
    return torch.cuda.max_memory_allocated() - before


def check_square(c: Tensor, a: Tensor) -> None:
    """Raises unless c is canonical, and acts on random vectors as a does twice, in float64."""
    torch.sparse_csr_tensor(
        c.crow_indices(), c.col_indices(), c.values(), c.shape, check_invariants=True
    )
    x = torch.randn(a.shape[1], 4, dtype=torch.float64, device=a.device)
    wide = a.double()
    error = (c.double() @ x - wide @ (wide @ x)).abs()
    scale = wide.abs() @ (wide.abs() @ x.abs())
    rounding = torch.finfo(a.dtype)
    if not (error <= 8 * rounding.eps * (scale + rounding.tiny * a.shape[1])).all():
        raise ArithmeticError(f"spgemm is wrong by up to {(error / scale).nan_to_num().max():.2g}")


def peer_call(a: Tensor) -> Callable[[], Tensor]:
    if a.is_cuda:
        return partial(torch.sparse.mm, a, a)
    values = a.values() if a.element_size() > 2 else a.values().float()
    arrays = (values.numpy(), a.col_indices().numpy(), a.crow_indices().numpy())
    matrix = scipy.sparse.csr_array(arrays, shape=a.shape)
    return lambda: matrix @ matrix


def _measure(table: Table, name: str, a: Tensor, rounds: int) -> float | None:
    def time(call: Callable[[], object]) -> float:
        return round(median(_timing.call_samples([call], cuda=a.is_cuda, rounds=rounds)), 1)

    ours = partial(torch.ops.spmm.spgemm, a, a)
    c = ours()
    check_square(c, a)
    entries, size = c._nnz(), csr_bytes(c)
    values = time(partial(torch.ops.spmm.spgemm_values, a, a, c))
    del c
    microseconds = time(ours)
    try:
        peer = time(peer_call(a))
    except RuntimeError as error:
        peer = None
        print(f"{name}: the peer failed: {str(error).splitlines()[0]}")
    memory = {}
    if a.is_cuda:
        peak, limit = _peak(ours), 1.25 * size + 2 * csr_bytes(a) + ALLOWANCE
        memory = {"over_result": round(peak / size, 3), "over_limit": round(peak / limit, 3)}
    table.add(
        matrix=name,
        products=products_in_square(a),
        entries=entries,
        microseconds=microseconds,
        peer=peer,
        ratio=peer and round(peer / microseconds, 2),
        values=values,
        masked=time(partial(ours, mask=a)),
        **memory,
    )
    return peer and peer / microseconds


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.spgemm", description=__doc__)
    add = parser.add_argument
    add("folder", nargs="?", type=Path, help="of matrices; those that are square are used")
    add("--generated", nargs="*", default=GENERATED, help="names such as rmat16 and stencil64")
    add("--dtype", default="float32", choices=["float64", "float32", "float16", "bfloat16"])
    add("--rounds", type=int, default=9)
    add("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args(arguments)
    table = Table(options.json)
    torch.manual_seed(0)

    ratios = []
    files = matrices.files_in(options.folder) if options.folder else []
    for source in [*map(str, files), *options.generated]:
        pattern = matrices.get(source, table.device)
        if pattern.rows == pattern.columns:
            values = torch.randn(pattern.nnz, device=table.device)
            a = pattern.with_values(values.to(getattr(torch, options.dtype)))
            if ratio := _measure(table, Path(source).stem, a, options.rounds):
                ratios.append(ratio)
    if ratios:
        peer = "torch.sparse.mm" if table.device == "cuda" else "SciPy"
        print(f"{geometric_mean(ratios):.2f}x {peer} over {len(ratios)} (least {min(ratios):.2f}x)")


if __name__ == "__main__":
    main()
