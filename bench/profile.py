"""Profiles one case of the suite with Nsight Compute: report.ncu-rep, metrics.csv, summary.txt."""

import argparse
import csv
import io
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from .suite import sweeps, workloads
from .tiles import precision_setting

_SECTIONS = ("SpeedOfLight", "MemoryWorkloadAnalysis", "SchedulerStats", "WarpStateStats",
             "Occupancy", "LaunchStats", "SourceCounters")  # fmt: skip
_PEAK = "avg.pct_of_peak_sustained"
METRICS = {
    "microseconds": "gpu__time_duration.sum",
    "blocks": "launch__grid_size",
    "registers": "launch__registers_per_thread",
    "occupancy %": f"sm__warps_active.{_PEAK}_active",
    "issue %": f"smsp__issue_active.{_PEAK}_active",
    "L1 %": f"l1tex__throughput.{_PEAK}_active",
    "L2 %": f"lts__throughput.{_PEAK}_elapsed",
    "DRAM %": f"gpu__dram_throughput.{_PEAK}_elapsed",
    "L1 hits %": "l1tex__t_sector_hit_rate.pct",
    "L2 hits %": "lts__t_sector_hit_rate.pct",
}
_STALL = "smsp__average_warps_issue_stalled_"


def key_metrics(raw: str) -> list[dict[str, str | float]]:
    """For each launch, from ncu's raw page in base units."""
    _units, *launches = csv.DictReader(io.StringIO(raw))
    rows = []
    for launch in launches:

        def number(metric: str, launch: dict[str, str] = launch) -> float:
            text = launch.get(metric, "").replace(",", "")
            return float(text) if text[:1].isdigit() else torch.nan

        row: dict[str, str | float] = {
            "kernel": launch["Kernel Name"].rpartition("(")[0] or launch["Kernel Name"]
        }
        row |= {name: round(number(metric), 1) for name, metric in METRICS.items()}
        row["microseconds"] = round(number(METRICS["microseconds"]) / 1e3, 2)
        stalls = sorted(
            (name for name in launch if name.startswith(_STALL) and "selected" not in name),
            key=number,
        )
        row["top stall"] = stalls[-1].removeprefix(_STALL).partition("_per_")[0] if stalls else ""
        rows.append(row)
    return rows


def summary(rows: Sequence[dict[str, str | float]]) -> str:
    total, lines = sum(float(row["microseconds"]) for row in rows), []
    for row in rows:
        unit = max(("issue %", "L1 %", "L2 %", "DRAM %"), key=lambda name: float(row[name]))
        bound = f"bound by {unit[:-2]}" if float(row[unit]) >= 60 else "bound by latency"
        share = float(row["microseconds"]) / total
        lines += [
            f"{row['microseconds']:>9} us, {share:4.0%}  {str(row['kernel'])[:90]}",
            f"{'':>20}{bound}: {unit[:-2]} is busiest, at {row[unit]}%; "
            f"occupancy {row['occupancy %']}%; warps wait most for {row['top stall']}",
        ]
    return "\n".join(lines)


def _run_once(point: sweeps.Point, algorithm: str) -> None:
    with precision_setting(point.dtype):
        work = workloads.build(point, "cuda")
        entrants = [work.ours, *work.forced, *work.peers] if work else []
        named = [each for each in entrants if algorithm in (each.name, each.variant)]
        if not named:
            sys.exit(
                f"expected one of {sorted({each.name for each in entrants})}, but got {algorithm}"
            )
        call = named[0].make_calls()[0]
        call()
        with torch.cuda.profiler.profile():
            call()
            torch.cuda.synchronize()


def _profile(arguments: Sequence[str], out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    report = out / "report.ncu-rep"
    # Clocks and caches are left as the benchmark has them.
    ncu = ["ncu", "--profile-from-start=off", "--clock-control=none", "--cache-control=none"]
    ncu += [*(f"--section={each}" for each in _SECTIONS), "--force-overwrite", f"--export={report}"]
    report.unlink(missing_ok=True)
    run = subprocess.run(
        [*ncu, sys.executable, "-m", "bench.profile", "--inside", *arguments],
        stdout=subprocess.PIPE,
        text=True,
    )
    if run.returncode != 0 or not report.exists():
        sys.exit(f"ncu made no report:\n{run.stdout}")
    page = ["ncu", f"--import={report}", "--page=raw", "--csv", "--print-units=base"]
    rows = key_metrics(subprocess.check_output(page, text=True))
    with (out / "metrics.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, rows[0])
        table.writeheader()
        table.writerows(rows)
    (out / "summary.txt").write_text(summary(rows) + "\n")
    print(summary(rows))


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="python -m bench.profile", description=__doc__)
    add = parser.add_argument
    add("op", choices=sweeps.OPS)
    add("--matrix", default="", help="a file, or a name such as rmat16")
    add("--size", type=int, default=4096, help="if there is no matrix")
    add("--sparsity", type=float, default=0.99)
    add("--width", type=int, default=64)
    add("--dtype", choices=sweeps.DTYPES, default="float32")
    add("--algorithm", default=workloads.OURS, help="or a peer, or one of our kernels")
    add("--out", type=Path, default=Path("results"))
    add("--inside", action="store_true", help=argparse.SUPPRESS)
    o = parser.parse_args(arguments)
    if o.matrix and o.op not in sweeps.TAKE_A_MATRIX:
        parser.error(f"only {', '.join(sweeps.TAKE_A_MATRIX)} take --matrix")
    if o.inside:
        is_kernel = (
            o.algorithm not in (workloads.OURS, "torch", "cusparse", "dense")
            and "Sp" not in o.algorithm
        )
        point = sweeps.Point(
            o.op, o.dtype, o.width, o.size, o.sparsity, o.matrix, (o.algorithm,) * is_kernel
        )
        _run_once(point, o.algorithm)
    elif not torch.cuda.is_available() or shutil.which("ncu") is None:
        parser.error("profiling needs a GPU, and Nsight Compute's ncu on PATH")
    else:
        _profile(arguments, o.out)


if __name__ == "__main__":
    main()
