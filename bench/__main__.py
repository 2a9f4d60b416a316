"""The benchmarks of torch_spmm. docs/benchmarks.md is their manual."""

import argparse
import contextlib
import shutil
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from tqdm import tqdm

from torch_spmm._cli import reading
from torch_spmm._timing import device_name

from . import demo, profile, race, records, regress, search, summary, sweeps
from .registry import OPS, OURS, Key, Point

_KEYS = {name: key for op in OPS.values() for name, key in op.keys.items()}


def _value(key: Key, text: str) -> object:
    """What the word would be in a sweep, which then checks it."""
    if key.holds(text):
        return text
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return {"true": True, "false": False}.get(text, text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    about = {
        "run": "measure sweeps, or the one that the keys describe",
        "search": "measure random cases of every operator beside PyTorch, and list the worst",
        "redraw": "report and draw earlier results",
        "compare": "compare two results.json, and exit with 1 on a regression",
        "profile": "run one call under Nsight Compute",
        "demo": "multiply one matrix, check the result, and time it beside the peers",
    }
    run, searcher, redraw, compare, profiler, shower = (
        commands.add_parser(name, help=text, description=text) for name, text in about.items()
    )
    run.add_argument("sweeps", nargs="*", help="names from bench/sweeps, or YAML files")
    run.add_argument("--no-plots", dest="plots", action="store_false")
    searcher.add_argument("--seed", type=int, default=0, help="of the cases (0)")
    searcher.add_argument("--cases", type=int, default=360, help="in all (360)")
    searcher.add_argument("--op", nargs="+", choices=search.FAMILIES, default=[*search.FAMILIES])
    searcher.set_defaults(plots=False)
    redraw.add_argument("results", type=Path)
    compare.add_argument("old", type=Path)
    compare.add_argument("new", type=Path)
    compare.add_argument("--tolerance", type=float, default=0.03, help="beyond the spread (0.03)")
    profiler.add_argument("--algorithm", default=OURS, help="or a peer, or one of our kernels")
    profiler.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    shower.add_argument("file", nargs="?", default="rmat16", help="any that torch_spmm.load reads")
    reading.add_options(shower)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for each in (run, searcher, shower):
        each.add_argument("--device", choices=("cuda", "cpu"), default=device)
    for each in (run, searcher, redraw, profiler):
        each.add_argument("--out", type=Path, default=Path("results"), help="a folder (results)")
    for each in (run, profiler):
        each.add_argument("--matrices", type=Path, help="the folder that `real` stands for")
        add = each.add_argument_group("the keys of a sweep").add_argument
        add("--op", nargs="+", choices=OPS, metavar="OP", help=f"among {', '.join(OPS)}")
        for name, key in _KEYS.items():
            takers = ", ".join(op for op in OPS if name in OPS[op].keys)
            count = "*" if key.default is False or isinstance(key.default, tuple) else "+"
            option = f"--{name.replace('_', '-')}"
            add(option, nargs=count, type=partial(_value, key), metavar="X", help=f"for {takers}")
    return parser


def _axes(options: argparse.Namespace) -> sweeps.Axes:
    """The keys on the command line. A flag with no value is true."""
    given = {name: values for name in ("op", *_KEYS) if (values := vars(options)[name]) is not None}
    return {
        name: values or ([True] if _KEYS[name].default is False else [])
        for name, values in given.items()
    }


def _one_off(options: argparse.Namespace) -> list[Point]:
    return list(sweeps.points({"op": ["csr_mm"], **_axes(options)}, options.matrices))


def _report(out: Path, device: str, results: Sequence[records.Record], *, draw: bool) -> int:
    """Gives the number of cases in which we failed."""
    out.mkdir(parents=True, exist_ok=True)
    text = summary.of(device, results)
    (out / "summary.txt").write_text(text + "\n", encoding="utf-8", errors="replace")
    print(text)
    if draw:
        from . import plots  # matplotlib is slow to import

        print(*plots.draw(out, device, results), sep="\n")
    return sum(each.role == "ours" and bool(each.error) for each in results)


def _plan(options: argparse.Namespace) -> dict[Path, list[Point]]:
    """The points for each folder of results. Every file is checked before anything runs."""
    paths, changes = [sweeps.find(name) for name in options.sweeps], _axes(options)
    if len({path.stem for path in paths}) < len(paths):
        raise ValueError("expected sweep files with different names, as each gets a folder")
    plan = {
        options.out / path.stem if len(paths) > 1 else options.out: sweeps.read(
            path, options.matrices, changes
        )
        for path in paths
    } or {options.out: _one_off(options)}
    taken = {name for points in plan.values() for point in points for name in point.values}
    if not taken:
        raise ValueError("expected sweeps with something to measure; `real` needs --matrices")
    if unused := sorted(set(changes) - taken - {"op"}):
        raise ValueError(f"no op of these sweeps takes {' or '.join(unused)}")
    return plan


def _run(plan: dict[Path, list[Point]], options: argparse.Namespace) -> int:
    device, failed = device_name(options.device), 0
    for out, points in plan.items():
        out.mkdir(parents=True, exist_ok=True)
        results: list[records.Record] = []
        distinct = {(point.op, point.label): point for point in points}.values()
        for point in (bar := tqdm(distinct, desc=out.name, unit="case")):
            bar.set_postfix_str(f"{point.op} {point.label}", refresh=False)
            results += race.measure(point, options.device)
            records.write(out, device, results)  # so that a killed run keeps what it measured
        failed += _report(out, device, results, draw=options.plots)
    return failed


def _profile(options: argparse.Namespace, arguments: Sequence[str]) -> None:
    if len(points := _one_off(options)) != 1:
        raise ValueError(f"expected keys that describe one point, but got {len(points)}")
    if options.inside:
        profile.run_once(points[0], options.algorithm)
    elif not torch.cuda.is_available() or shutil.which("ncu") is None:
        raise ValueError("profiling needs a GPU, and Nsight Compute's ncu on PATH")
    else:
        profile.under_ncu([sys.executable, "-m", "bench", *arguments, "--inside"], options.out)


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = _parser()
    options, failed = parser.parse_args(arguments), 0
    try:
        if vars(options).get("device") == "cuda" and not torch.cuda.is_available():
            raise ValueError("--device cuda needs a GPU, and PyTorch sees none")
        if options.command == "run":
            failed = _run(_plan(options), options)
        elif options.command == "search":
            cases = search.points(options.seed, options.cases, options.op, options.device)
            failed = _run({options.out: list(cases)}, options)
        elif options.command == "redraw":
            failed = _report(options.out, *records.read(options.results), draw=True)
        elif options.command == "compare":
            found = list(regress.regressions(options.old, options.new, options.tolerance))
            print(*found, f"{len(found)} regressions", sep="\n")
            if found:
                sys.exit("torch_spmm has become slower")
        elif options.command == "profile":
            _profile(options, arguments)
        else:
            demo.show(options.file, options.device, options)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    if failed:
        sys.exit(f"torch_spmm failed in {failed} cases")


if __name__ == "__main__":
    main()
