"""What all figures share: their size and style, and how they are saved."""

import io
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from fastvrf._files import write_atomically

AXIS_NAMES = {"accuracy": "accuracy (%)", "mse": "mean squared error"}
SAVED_DPI = 240  # two panels are then 2,112 pixels wide, which fills a slide


def panels(columns: int, rows: int = 1, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(1.2 + 3.8 * columns, 0.7 + 3.0 * rows), dpi=110, layout="constrained")
    every = list(figure.subplots(rows, columns, squeeze=False, sharey=sharey).flat)
    for axes in every:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, every


def one_legend(figure: Figure) -> None:
    """Under the panels, with each label once."""
    entries = {
        label: artist
        for axes in figure.axes
        for artist, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    columns = 2 if figure.get_figwidth() < 6 else 4
    figure.legend(
        entries.values(), entries.keys(), loc="outside lower center", ncols=columns, frameon=False
    )


def plain(text: str) -> str:
    """A user's text, which matplotlib would hide after a _ and typeset between $ signs."""
    return " " * text.startswith("_") + text.replace("$", r"\$")


def log_ticks(axes: Axes, values: Sequence[int]) -> None:
    axes.set_xscale("log")
    axes.set_xticks(values, [f"{value:,}" for value in values])
    axes.xaxis.set_minor_locator(NullLocator())


def save(figure: Figure, path: Path) -> None:
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower(), dpi=SAVED_DPI)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content.getvalue())
