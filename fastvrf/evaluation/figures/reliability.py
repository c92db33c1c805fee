"""Reliability diagrams: accuracy against confidence, before and after temperature scaling."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastvrf.evaluation.calibration import Reliability, calibrate, require_classes
from fastvrf.evaluation.figures.canvas import one_legend, panels, plain
from fastvrf.evaluation.figures.sweeps import Labelled

COLUMNS = 3


def reliability(trials: Labelled, way: int | None, shot: int | None) -> Figure:
    """A panel for each run. A marker's area is its bin's share of the queries."""
    require_classes(trials[0][1])
    shape = trials[0][1].shape(way, shot)
    figure, every = panels(min(len(trials), COLUMNS), -(-len(trials) // COLUMNS))
    for axes, (label, trial) in zip(every, trials, strict=False):
        temperature, before, after = calibrate(trial, trial.model, shape)
        draw_diagonal(axes)
        draw_bins(axes, before, "as trained", "C1")
        draw_bins(axes, after, "with a fitted temperature", "C0")
        errors = f"ECE {before.ece:.1f}%, and {after.ece:.1f}% at T = {temperature:.2g}"
        axes.set_title(f"{plain(label)}, {shape.way}-way {shape.shot}-shot\n{errors}")
    for spare in every[len(trials) :]:
        spare.remove()
    one_legend(figure)
    return figure


def draw_diagonal(axes: Axes) -> None:
    axes.plot([0, 100], [0, 100], color="0.6", linewidth=1, linestyle=":", label="ideal")
    axes.set(xlabel="confidence (%)", ylabel="accuracy (%)")


def draw_bins(axes: Axes, bins: Reliability, label: str, colour: str) -> None:
    queries, confidence, correct = (total[bins.queries > 0].numpy() for total in bins)
    x, y = 100 * confidence / queries, 100 * correct / queries
    axes.plot(x, y, color=colour, linewidth=1, label=label)
    axes.scatter(x, y, 300 * queries / queries.sum(), color=colour)
