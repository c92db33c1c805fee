"""Reliability diagrams: accuracy against confidence, before and after temperature scaling."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastvrf.evaluation.calibration import Reliability, calibrate, require_classes
from fastvrf.evaluation.figures.canvas import panels, plain
from fastvrf.evaluation.figures.sweeps import Labelled

COLUMNS = 3


def reliability(trials: Labelled, way: int | None, shot: int | None) -> Figure:
    """A panel for each run. A marker's area is its bin's share of the queries."""
    require_classes(trials[0][1])
    shape = trials[0][1].shape(way, shot)
    figure, every = panels(min(len(trials), COLUMNS), -(-len(trials) // COLUMNS))
    for axes, (label, trial) in zip(every, trials, strict=False):
        temperature, before, after = calibrate(trial, trial.model, shape)
        axes.plot([0, 1], [0, 1], color="0.6", linewidth=1, linestyle=":")
        draw_bins(axes, before, "T = 1", "C1")
        draw_bins(axes, after, f"T = {temperature:.3g}", "C0")
        title = f"{plain(label)}, {shape.way}-way {shape.shot}-shot"
        axes.set(title=title, xlabel="confidence", ylabel="accuracy")
        axes.legend(fontsize="small", loc="lower right")
    for spare in every[len(trials) :]:
        spare.remove()
    return figure


def draw_bins(axes: Axes, bins: Reliability, name: str, colour: str) -> None:
    queries, confidence, correct = (total[bins.queries > 0].numpy() for total in bins)
    x, y = confidence / queries, correct / queries
    axes.plot(x, y, color=colour, linewidth=1, label=f"{name}: ECE {bins.ece:.1f}%")
    axes.scatter(x, y, 300 * queries / queries.sum(), color=colour)
