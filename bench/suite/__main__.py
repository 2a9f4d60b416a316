"""Runs the sweeps of YAML files, and writes results.json, results.csv and three plots."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
from tqdm import tqdm

from torch_spmm._timing import device_name

from . import plots, records, regress, run, summary, sweeps


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.suite", description=__doc__)
    add = parser.add_argument
    add("sweeps", nargs="*", type=Path, help="YAML files, such as those in bench/sweeps")
    add("--matrices", type=Path, help="the folder that the name `real` stands for")
    add("--out", type=Path, default=Path("results"), help="the folder to write to (results)")
    add("--redraw", type=Path, metavar="JSON", help="instead, report and draw earlier results")
    add("--compare", nargs=2, type=Path, metavar=("OLD", "NEW"),
        help="instead, compare two results.json, and exit with 1 on a regression")  # fmt: skip
    add("--tolerance", type=float, default=0.03, help="allowed beyond the spread (0.03)")
    return parser


def _measure(options: argparse.Namespace) -> tuple[str, list[records.Record]]:
    listed = (point for path in options.sweeps for point in sweeps.read(path, options.matrices))
    points = list({(point.op, point.label): point for point in listed}.values())
    if not points:
        raise ValueError("expected sweeps with something to measure; `real` needs --matrices")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    options.out.mkdir(parents=True, exist_ok=True)
    results: list[records.Record] = []
    try:
        for point in (bar := tqdm(points, unit="case")):
            bar.set_postfix_str(f"{point.op} {point.label}", refresh=False)
            results += run.measure(point, device)
    finally:  # an interrupted run keeps what it measured
        records.write(options.out, device_name(device), results)
    return device_name(device), results


def _run(options: argparse.Namespace) -> str | None:
    """What went wrong, if anything."""
    if options.compare:
        found = list(regress.regressions(options.compare[0], options.compare[1], options.tolerance))
        print(*found, f"{len(found)} regressions", sep="\n")
        return "torch_spmm has become slower" if found else None
    device, results = records.read(options.redraw) if options.redraw else _measure(options)
    options.out.mkdir(parents=True, exist_ok=True)
    print(summary.compare_table(results), *summary.findings(results), sep="\n")
    print(*plots.draw(options.out, device, results), sep="\n")
    failed = sum(each.role == "ours" and bool(each.error) for each in results)
    return f"torch_spmm failed in {failed} cases" if failed else None


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    try:
        if complaint := _run(parser.parse_args(arguments)):
            sys.exit(complaint)
    except (ValueError, OSError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
