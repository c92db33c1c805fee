"""Scores against the number of features (MetaVRF's Fig. 4), and against way and shot (Fig. 5)."""

from collections import defaultdict
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastvrf.data.episodes import TaskShape
from fastvrf.errors import InputError, named
from fastvrf.evaluation.figures.canvas import (
    METRIC_LABELS,
    add_shared_legend,
    escape_label,
    new_figure,
    set_log_x_axis,
)
from fastvrf.evaluation.figures.labeled_run import LabeledRun
from fastvrf.evaluation.scoring import Score
from fastvrf.evaluation.variants import with_bases
from fastvrf.methods.spec import FeatureCount

X_LABELS = {"way": "classes in a test task (way)", "shot": "examples of each (shot)"}
# For runs that were trained in the exact limit, and so have no number of their own.
DEFAULT_FEATURE_COUNTS: tuple[FeatureCount, ...] = (16, 64, 256, 1024, 4096, "exact")


def plot_against_bases(
    runs: Sequence[LabeledRun], bases: Sequence[FeatureCount], way: int | None, shot: int | None
) -> Figure:
    """Draw the score against the number of random features, with a line for each label.

    Args:
        runs: runs with random features. Those with one label make one line.
        bases: the numbers of features. If there are none, each run is scored at its own.
        way: the classes in a task; by default as in the first run's training.
        shot: the support examples of each class, likewise.
    """
    shape = runs[0].evaluator.shape(way, shot)
    if not bases and all(run.evaluator.bases == "exact" for run in runs):
        bases = DEFAULT_FEATURE_COUNTS
    lines = _score_at_feature_counts(runs, bases, shape)
    figure, [axes] = new_figure(1)
    ticks: set[int] = set()
    for number, (label, scores) in enumerate(lines.items()):
        color = f"C{number}"
        if limit := scores.get("exact"):
            axes.axhline(limit.mean, color=color, ls=":", label=f"{escape_label(label)}, exact")
            axes.set_ylabel(METRIC_LABELS[limit.metric])
        finite = {count: score for count, score in scores.items() if count != "exact"}
        if finite:
            _draw_scores(axes, finite, label, color)
        ticks.update(finite)
    set_log_x_axis(axes, sorted(ticks))
    title = f"{shape.shot}-shot"
    if shape.way > 1:
        title = f"{shape.way}-way {title}"
    axes.set(xlabel="number of random features", title=title)
    add_shared_legend(figure)
    return figure


def plot_against_shapes(
    runs: Sequence[LabeledRun], ways: Sequence[int], shots: Sequence[int]
) -> Figure:
    """Draw the score against the way, at the largest shot, and against the shot, likewise.

    Regression has no way to vary, and gets the second panel alone.
    """
    largest_way = max(ways)
    largest_shot = max(shots)
    has_classes = runs[0].evaluator.config.data.has_classes
    figure, panels = new_figure(2 if has_classes else 1)
    if has_classes:
        _draw_sweep(panels[0], runs, "way", [(way, largest_shot) for way in ways])
        panels[0].set_title(f"{largest_shot}-shot")
    _draw_sweep(panels[-1], runs, "shot", [(largest_way, shot) for shot in shots])
    if largest_way > 1:
        panels[-1].set_title(f"{largest_way}-way")
    add_shared_legend(figure)
    return figure


def _score_at_feature_counts(
    runs: Sequence[LabeledRun], bases: Sequence[FeatureCount], shape: TaskShape
) -> dict[str, dict[FeatureCount, Score]]:
    """Score each run at each of ``bases``, or else at its own, and group the scores by label."""
    lines: dict[str, dict[FeatureCount, Score]] = defaultdict(dict)
    for label, evaluator in runs:
        if evaluator.bases is None:
            raise InputError(f"{label} has no random features, so no number of them to vary")
        for count in bases or [evaluator.bases]:
            if count in lines[label]:
                raise InputError(
                    f"two runs are {label} with {count} features; give each a {named('label')}"
                )
            lines[label][count] = evaluator.score(shape, with_bases(evaluator.model, count))
    return lines


def _draw_sweep(
    axes: Axes, runs: Sequence[LabeledRun], varied: str, ways_and_shots: list[tuple[int, int]]
) -> None:
    """Score every run at these task shapes, and draw that against ``varied``: way or shot."""
    for number, (label, evaluator) in enumerate(runs):
        shapes = [evaluator.shape(way, shot) for way, shot in ways_and_shots]
        scores = {getattr(shape, varied): evaluator.score(shape) for shape in shapes}
        _draw_scores(axes, scores, label, f"C{number}")
    set_log_x_axis(axes, sorted(scores))
    axes.set_xlabel(X_LABELS[varied])


def _draw_scores(axes: Axes, scores: dict[int, Score], label: str, color: str) -> None:
    """Draw a line through the scores at each x, with their 95% intervals."""
    x_values = sorted(scores)
    means = [scores[x].mean for x in x_values]
    intervals = [scores[x].ci95 for x in x_values]
    axes.errorbar(
        x_values, means, intervals, fmt="o-", ms=4, color=color, label=escape_label(label)
    )
    axes.set_ylabel(METRIC_LABELS[scores[x_values[0]].metric])
