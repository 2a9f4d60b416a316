"""The three pictures of a run. Error bars run from the 10th to the 90th percentile."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle
from pathlib import Path
from statistics import geometric_mean

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from .records import Record, by_case, fastest

_COLORS = {"torch_spmm": "C1", "torch": "C0", "cusparse": "C2", "dense": "0.45", "scipy": "C4"}
_OTHER_COLORS = ("C3", "C5", "C6", "C8", "C9")
_ACROSS = 3
_MOST_PANELS = 9


def _colors(names: Iterable[str]) -> dict[str, str]:
    """The usual entrants have the same colour in every picture."""
    others = (name for name in names if name not in _COLORS)
    return _COLORS | dict(zip(others, cycle(_OTHER_COLORS)))


def _panels(count: int, title: str, across: int = _ACROSS) -> tuple[Figure, Iterator[Axes]]:
    across = min(across, count)
    down = -(-count // across)
    figure = Figure(figsize=(4.6 * across, 3.3 * down + 0.4), layout="constrained")
    figure.suptitle(title)
    return figure, (figure.add_subplot(down, across, i + 1) for i in range(count))


def _series(records: Sequence[Record], axis: str) -> list[list[Record]]:
    """For each op and dtype, the longest series along an axis; of those, the largest."""
    other = "size" if axis == "sparsity" else "sparsity"
    groups: dict[tuple[str, str], dict[tuple[int, float, str], list[Record]]] = {}
    for each in records:
        if each.size and each.sparsity < 1 and not each.error and each.role != "forced":
            of_op = groups.setdefault((each.op, each.dtype), {})
            of_op.setdefault((each.width, getattr(each, other), each.options), []).append(each)

    def points(series: list[Record]) -> int:
        return len({getattr(each, axis) for each in series})

    best = [
        max(of_op.items(), key=lambda item: (points(item[1]), item[0]))[1]
        for of_op in groups.values()
    ]
    return [series for series in best if points(series) > 1][:_MOST_PANELS]


def _by_algorithm(series: Sequence[Record], axis: str) -> dict[str, list[Record]]:
    ordered = sorted(series, key=lambda each: getattr(each, axis))
    names = dict.fromkeys(each.algorithm for each in series)
    return {name: [each for each in ordered if each.algorithm == name] for name in names}


def _title(first: Record, fixed: str) -> str:
    has_width = ", N = " in first.case
    return f"{first.op}, {first.dtype}, {fixed}{f', N = {first.width}' * has_width}{first.options}"


def _against_sparsity(records: Sequence[Record], device: str) -> Figure | None:
    if not (all_series := _series(records, "sparsity")):
        return None
    figure, panels = _panels(len(all_series), f"Time against sparsity, {device}")
    for axes, series in zip(panels, all_series, strict=True):
        lines = _by_algorithm(series, "sparsity")
        for name, line in lines.items():
            errors = [[r.median - r.low for r in line], [r.high - r.median for r in line]]
            kept, times = [1 - r.sparsity for r in line], [r.median for r in line]
            axes.errorbar(
                kept, times, errors, label=name, color=_colors(lines)[name], marker=".", capsize=3
            )
        axes.set(xscale="log", yscale="log", xlabel="zeros", ylabel="microseconds")
        axes.set_ylim(min(r.low for r in series) / 1.5, max(r.high for r in series) * 1.5)
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set_yticks([], minor=True)
        ticks = sorted({each.sparsity for each in series})
        axes.set_xticks([1 - each for each in ticks], [f"{each * 100:g}%" for each in ticks])
        axes.set_xticks([], minor=True)
        axes.invert_xaxis()
        axes.set_title(_title(series[0], f"size {series[0].size}"), fontsize="medium")
        axes.legend(fontsize="small")
    return figure


def _bars(axes: Axes, series: Sequence[Record], rate: str) -> None:
    sizes, lines = sorted({each.size for each in series}), _by_algorithm(series, "size")
    thickness = 0.8 / len(lines)
    for place, (name, line) in enumerate(lines.items()):
        at = [sizes.index(r.size) - 0.4 + (place + 0.5) * thickness for r in line]
        below = [getattr(r, rate) * (1 - r.median / r.high) for r in line]
        above = [getattr(r, rate) * (r.median / r.low - 1) for r in line]
        heights = [getattr(r, rate) for r in line]
        axes.bar(
            at,
            heights,
            thickness,
            yerr=[below, above],
            label=name,
            color=_colors(lines)[name],
            capsize=2,
        )
    axes.set_xticks(range(len(sizes)), map(str, sizes))
    axes.set_xlabel("size")
    axes.set_title(_title(series[0], f"{series[0].sparsity * 100:g}% zero"), fontsize="medium")


def _by_size(records: Sequence[Record], device: str) -> Figure | None:
    if not (all_series := _series(records, "size")[:4]):
        return None
    figure, panels = _panels(2 * len(all_series), f"Useful work by size, {device}", len(all_series))
    for rate, unit in (("gflops", "GFLOP/s"), ("gigabytes_per_second", "GB/s")):
        for series in all_series:
            axes = next(panels)
            _bars(axes, series, rate)
            axes.set_ylabel(unit)
            axes.legend(fontsize="small")
    return figure


def _winners(records: Sequence[Record], device: str) -> Figure | None:
    """A dot for each case, and for each op and dtype the mean with the range."""
    races: dict[str, list[tuple[float, str]]] = {}
    for of_case in by_case(records).values():
        ours, peer = fastest(of_case, "ours"), fastest(of_case, "peer")
        if ours and peer:
            winner = ours if ours.median <= peer.median else peer
            races.setdefault(f"{ours.op}, {ours.dtype}", []).append(
                (peer.median / ours.median, winner.algorithm)
            )
    if not races:
        return None
    figure = Figure(figsize=(10, 0.45 * len(races) + 1.8), layout="constrained")
    axes, labels = figure.add_subplot(), []
    dots: dict[str, list[tuple[float, float]]] = {}
    for row, (group, results) in enumerate(sorted(races.items())):
        ratios = [ratio for ratio, _ in results]
        for i, (ratio, name) in enumerate(results):
            dots.setdefault(name, []).append((ratio, row + 0.5 * (i * 0.618 % 1 - 0.5)))
        mean = geometric_mean(ratios)
        span = [[max(mean - min(ratios), 0)], [max(max(ratios) - mean, 0)]]
        axes.errorbar([mean], [row], xerr=span, color="k", marker="D", ms=4, lw=0.8, capsize=4)
        labels.append(f"{group}: {sum(ratio >= 1 for ratio in ratios)} of {len(ratios)} won")
    for name, places in dots.items():
        x, y = zip(*places, strict=True)
        axes.scatter(x, y, s=14, color=_colors(dots)[name], alpha=0.8, label=f"{name} is fastest")
    axes.axvline(1, color="k", ls=":")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("the best peer's time over ours: each case, their geometric mean and range")
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    figure.suptitle(f"Who wins where, {device}")
    figure.legend(loc="outside lower center", ncols=min(len(dots), 5))
    return figure


def draw(folder: Path, device: str, records: Sequence[Record]) -> Iterator[str]:
    """Tells what became of each picture."""
    pictures = {"sparsity": _against_sparsity, "size": _by_size, "winners": _winners}
    for name, make in pictures.items():
        path = folder / f"{name}.png"
        if figure := make(records, device):
            figure.savefig(path, dpi=90)
            yield f"Wrote {path}"
        else:
            yield f"The results hold nothing for {path.name}"
