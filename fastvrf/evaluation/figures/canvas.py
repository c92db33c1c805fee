"""What all figures share: their size and style, and how they are saved."""

import io
from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from fastvrf._files import write_atomically

METRIC_LABELS = {"accuracy": "accuracy (%)", "mse": "mean squared error"}
SCREEN_DPI = 110
SAVED_DPI = 240  # two panels are then 2,112 pixels wide, which fills a slide

# In inches.
PANEL_WIDTH = 3.8
PANEL_HEIGHT = 3.0
MARGIN_WIDTH = 1.2
MARGIN_HEIGHT = 0.7
WIDE_LEGEND_WIDTH = 6  # a figure this wide has room for a legend of four columns


def new_figure(columns: int, rows: int = 1, sharey: bool = False) -> tuple[Figure, list[Axes]]:
    """Make a figure with a grid of empty panels, and return it with the panels, row by row."""
    size = (MARGIN_WIDTH + PANEL_WIDTH * columns, MARGIN_HEIGHT + PANEL_HEIGHT * rows)
    figure = Figure(figsize=size, dpi=SCREEN_DPI, layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, sharey=sharey)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    return figure, list(grid.flat)


def add_shared_legend(figure: Figure) -> None:
    """Put one legend under the panels, in which each of their labels appears once."""
    entries = {
        label: artist
        for axes in figure.axes
        for artist, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    columns = 2 if figure.get_figwidth() < WIDE_LEGEND_WIDTH else 4
    figure.legend(
        entries.values(), entries.keys(), loc="outside lower center", ncols=columns, frameon=False
    )


def escape_label(text: str) -> str:
    """Escape a user's text, so that matplotlib shows it as it is written."""
    if text.startswith("_"):  # a legend would leave it out
        text = f" {text}"
    return text.replace("$", r"\$")  # which would begin a formula


def set_log_x_axis(axes: Axes, ticks: Sequence[int]) -> None:
    """Make the x axis logarithmic, with these ticks and no others."""
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())


def save(figure: Figure, path: Path) -> None:
    """Write a figure atomically, in the format that the path's suffix names."""
    content = io.BytesIO()
    figure.savefig(content, format=path.suffix[1:].lower(), dpi=SAVED_DPI)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content.getvalue())
