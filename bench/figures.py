"""Measures every GPU figure of the manual in one run, and writes a JSON file for each table."""

import argparse
import contextlib
import importlib
import shlex
import sys
import time
import traceback
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

import torch_spmm
from torch_spmm import _timing

from .report import Table

_SWEEPS = Path(__file__).parent / "sweeps"
_TILES = "--no-bsr --kernel pipelined"
# The name of each table, the module whose `main` measures it, and that one's arguments.
RUNS = {
    "tile_sizes": ("tiles", "--shape 1024 2048 4096 8192 --no-bsr --precision tf32 bfloat16"),
    "spgemm": ("spgemm", "{matrices}"),
    "full": ("suite.__main__", "{sweeps}/full.yaml --matrices {matrices}"),
    "unusual": ("suite.__main__", "{sweeps}/unusual.yaml --matrices {matrices}"),
    "csr": (
        "__main__",
        "{matrices} --dtype float32 float16 bfloat16 float64 --peers torch cusparse",
    ),
    "eager": (
        "__main__",
        "--matrix {matrices}/cora.npz {matrices}/rajat01.npz --width 32 --eager --peers torch",
    ),
    "prepared": ("__main__", "{matrices} --suite real --prepared --peers cusparse"),
    "prepared_wide": (
        "__main__",
        "--matrix uniform4096x40 --width 4096 --dtype float32 float16 --prepared",
    ),
    "linear": ("linear", "--batch 1 4 16 32 64 256 512 2048"),
    "break_even": ("linear", "--kept 0.005 0.02 0.05 0.2 0.4 --batch 1 16 64 256 2048"),
    "blocks": ("linear", "--pattern blocks --kept 0.1 --batch 16 256 2048"),
    "two_of_four": ("linear", "--pattern 2:4 --kept 0.5 --dtype float16 --batch 1 16 32 64"),
    "tile_sparsity": ("tiles", f"--sparsity 0.98 0.9 0.8 0.7 0.6 0.5 0 {_TILES}"),
    "tile_nt": ("tiles", f"--layout nt {_TILES}"),
    "tile_16": ("tiles", f"--tile 16 --precision tf32 {_TILES}"),
    "tile_64": ("tiles", f"--tile 64 --precision tf32 {_TILES}"),
    "gemm": ("tiles", "--sparsity 0 --precision float32 --kernel gemm --layout nn nt tn tt"),
    "tile_layer": (
        "activations",
        "tile --rate 0.02 0.1 0.3 0.5 1 --batch 16 256 4096 --precision tf32 bfloat16 float32",
    ),
    "spike_layer": ("activations", "spike --batch 1 2 4 8 16 64 256 4096"),
    "neurons": ("neurons", "{matrices}/drosophila-larva.npz"),
    "networks": ("networks", "{matrices}/nmnist-spikes.npz"),
    "tile_bsr": ("tiles", "--kernel pipelined --precision bfloat16"),
}
EXAMPLES = {"gcn": "", "pruned_bert": "", "spiking_digits": "--raster {out}/raster.png"}


def _time_prepare(path: Path) -> None:
    table = Table(path)
    for kept in (0.01, 0.1, 0.3):
        dense = torch.randn(4096, 4096, device=table.device).half()
        a = (dense * (torch.rand(dense.shape, device=table.device) < kept)).to_sparse_csr()
        call = partial(torch_spmm.prepare, a, assume_finite=True)
        table.add(
            kept=kept, microseconds=round(_timing.wall_time([call], cuda=a.is_cuda, rounds=3))
        )


def _run(name: str, folders: dict[str, Path]) -> None:
    result = folders["out"] / f"{name}.json"
    if name == "prepare":
        return _time_prepare(result)
    module, arguments = (f"examples.{name}", EXAMPLES[name]) if name in EXAMPLES else RUNS[name]
    words = [word.format_map(folders) for word in shlex.split(arguments)]
    if name in RUNS:
        words += (
            ["--out", str(result.with_suffix(""))] if "suite" in module else ["--json", str(result)]
        )
        module = f"bench.{module}"
    importlib.import_module(module).main(words)


def main(arguments: Sequence[str] | None = None) -> None:
    names = [*RUNS, "prepare", *EXAMPLES]
    parser = argparse.ArgumentParser(prog="python -m bench.figures", description=__doc__)
    parser.add_argument("matrices", type=Path, help="the folder of the real suite")
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    folders = {"matrices": options.matrices, "out": options.out, "sweeps": _SWEEPS}
    failed = []
    for name in options.only:
        start = time.perf_counter()
        with (options.out / f"{name}.txt").open("w") as log, contextlib.redirect_stdout(log):
            try:
                _run(name, folders)
            except (Exception, SystemExit):
                traceback.print_exc()
                failed.append(name)
        torch.cuda.empty_cache()
        print(f"{name}: {time.perf_counter() - start:.0f} s", flush=True)
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
