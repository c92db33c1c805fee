"""Reliability diagrams: accuracy against confidence, before and after temperature scaling."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastvrf.evaluation.calibration import Reliability, calibrate, require_classes
from fastvrf.evaluation.figures.canvas import add_shared_legend, escape_label, new_figure
from fastvrf.evaluation.figures.labeled_run import LabeledRun

MAX_COLUMNS = 3
TOTAL_MARKER_AREA = 300  # in square points, which a line's bins share


def plot_reliability(runs: Sequence[LabeledRun], way: int | None, shot: int | None) -> Figure:
    """Draw a reliability diagram for each run, as it was trained and with a fitted temperature.

    Args:
        runs: classification runs.
        way: the classes in a task; by default as in the first run's training.
        shot: the support examples of each class, likewise.
    """
    first = runs[0].evaluator
    require_classes(first)
    shape = first.shape(way, shot)
    figure, panels = new_figure(min(len(runs), MAX_COLUMNS), math.ceil(len(runs) / MAX_COLUMNS))
    for axes, (label, evaluator) in zip(panels, runs, strict=False):
        episodes = evaluator.held_out.episodes
        temperature, before, after = calibrate(evaluator, evaluator.model, shape, episodes)
        draw_diagonal(axes)
        draw_bins(axes, before, "as trained", "C1")
        draw_bins(axes, after, "with a fitted temperature", "C0")
        errors = f"ECE {before.ece:.1f}%, and {after.ece:.1f}% at T = {temperature:.2g}"
        axes.set_title(f"{escape_label(label)}, {shape.way}-way {shape.shot}-shot\n{errors}")
    for unused in panels[len(runs) :]:
        unused.remove()
    add_shared_legend(figure)
    return figure


def draw_diagonal(axes: Axes) -> None:
    """Draw the line on which accuracy equals confidence, and label the axes."""
    axes.plot([0, 100], [0, 100], color="0.6", linewidth=1, linestyle=":", label="ideal")
    axes.set(xlabel="confidence (%)", ylabel="accuracy (%)")


def draw_bins(axes: Axes, bins: Reliability, label: str, color: str) -> None:
    """Draw each bin's accuracy against its confidence. A marker's area is its share of queries."""
    queries, confidence, correct = (sums[bins.queries > 0].numpy() for sums in bins)
    mean_confidence = 100 * confidence / queries
    accuracy = 100 * correct / queries
    areas = TOTAL_MARKER_AREA * queries / queries.sum()
    axes.plot(mean_confidence, accuracy, color=color, linewidth=1, label=label)
    axes.scatter(mean_confidence, accuracy, areas, color=color)
