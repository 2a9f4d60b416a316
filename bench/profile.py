"""Profiles one point with Nsight Compute: report.ncu-rep, metrics.csv, summary.txt."""

import csv
import io
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from torch_spmm._compare.peers import Entrant

from . import race
from .precision import precision_setting
from .records import write_csv
from .registry import Point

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


def entrant(point: Point, algorithm: str, device: str) -> Entrant:
    """By its name or variant. A name that neither we nor a peer has is taken for a kernel's."""
    if "kernels" in point.values:
        point = Point(point.op, {**point.values, "kernels": (algorithm,)})
    work = race.build(point, device)
    entrants = [work.ours, *work.peers, *work.forced] if work else []
    for each in entrants:
        if algorithm in (each.name, each.variant):
            return each
    names = sorted({each.name for each in entrants})
    raise ValueError(f"expected one of {names}, but got {algorithm}")


def run_once(point: Point, algorithm: str) -> None:
    with precision_setting(point.precision):
        call = entrant(point, algorithm, "cuda").make_calls()[0]
        call()
        with torch.cuda.profiler.profile():
            call()
            torch.cuda.synchronize()


def under_ncu(command: Sequence[str], out: Path) -> None:
    """The command is one that calls `run_once`."""
    out.mkdir(parents=True, exist_ok=True)
    report = out / "report.ncu-rep"
    # Clocks and caches are left as the benchmark has them.
    ncu = ["ncu", "--profile-from-start=off", "--clock-control=none", "--cache-control=none"]
    ncu += [*(f"--section={each}" for each in _SECTIONS), "--force-overwrite", f"--export={report}"]
    report.unlink(missing_ok=True)
    run = subprocess.run([*ncu, *command], stdout=subprocess.PIPE, text=True)
    if run.returncode != 0 or not report.exists():
        sys.exit(f"ncu made no report:\n{run.stdout}")
    page = ["ncu", f"--import={report}", "--page=raw", "--csv", "--print-units=base"]
    rows = key_metrics(subprocess.check_output(page, text=True))
    write_csv(out / "metrics.csv", list(rows[0]), rows)
    (out / "summary.txt").write_text(summary(rows) + "\n")
    print(summary(rows))
