"""The picture of `torch-spmm compare --plot`."""

from pathlib import Path

import torch
from torch import Tensor

from .._csr_arrays import entry_rows
from .._timing import Spread

try:
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure
except ImportError:
    raise ImportError("--plot needs matplotlib: pip install matplotlib") from None

_MOST_CELLS = 256


def checked_path(name: str) -> Path:
    path = Path(name)
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{path}: expected the picture's name to end in .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise ValueError(f"{path}: its folder does not exist")
    return path


def _cell_counts(a: Tensor) -> Tensor:
    down, across = (min(size, _MOST_CELLS) for size in a.shape)
    rows = entry_rows(a.crow_indices(), a._nnz()) * down // a.shape[0]
    columns = a.col_indices().long() * across // a.shape[1]
    return torch.bincount(rows * across + columns, minlength=down * across).view(down, across)


def draw(path: Path, name: str, a: Tensor, width: int, times: dict[str, Spread]) -> None:
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    pattern, bars = figure.subplots(1, 2)

    counts = _cell_counts(a).cpu().numpy()
    image = pattern.imshow(
        counts,
        norm=LogNorm(1, max(counts.max(), 2)),
        extent=(0, a.shape[1], a.shape[0], 0),
        aspect="auto",
        interpolation="nearest",
    )
    figure.colorbar(image, label="entries in a cell")
    pattern.set(xlabel="column", ylabel="row")
    pattern.set_title(f"{name}: {a._nnz():,} entries", parse_math=False)

    medians = [time.median for time in times.values()]
    errors = list(zip(*(time.error_bar() for time in times.values()), strict=True))
    colors = ["C1"] + ["0.6"] * (len(times) - 1)
    drawn = bars.barh(list(times), medians, xerr=errors, color=colors, capsize=3)
    bars.bar_label(drawn, [f" {each:,.1f} us, {each / medians[0]:.2f}x" for each in medians])
    least = min(medians) / 3
    bars.set(
        xscale="log", xlim=(least, least * (max(medians) / least) ** 1.6), xlabel="microseconds"
    )
    bars.set_title(f"times a dense matrix of {width} columns")
    bars.invert_yaxis()
    figure.savefig(path, dpi=120)
