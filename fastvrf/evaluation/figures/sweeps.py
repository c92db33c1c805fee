"""Scores against the number of bases (MetaVRF's Fig. 4), and against way and shot (Fig. 5)."""

from collections import defaultdict
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastvrf.errors import InputError, named
from fastvrf.evaluation.figures.canvas import AXIS_NAMES, log_ticks, one_legend, panels, plain
from fastvrf.evaluation.scoring import Score
from fastvrf.evaluation.stored_run import Trial
from fastvrf.methods.spec import FeatureCount

SHAPE_NAMES = {"way": "classes in a test task (way)", "shot": "examples of each (shot)"}
Labelled = Sequence[tuple[str, Trial]]
SWEEP: tuple[FeatureCount, ...] = (
    16,
    64,
    256,
    1024,
    4096,
    "exact",
)  # for runs with no D of their own


def against_bases(
    trials: Labelled, bases: Sequence[FeatureCount], way: int | None, shot: int | None
) -> Figure:
    """Each run at each of ``bases``, or else at its own. Runs with one label make one line."""
    shape = trials[0][1].shape(way, shot)
    if not bases and all(trial.bases == "exact" for _, trial in trials):
        bases = SWEEP
    lines: dict[str, dict[FeatureCount, Score]] = defaultdict(dict)
    for label, trial in trials:
        if trial.bases is None:
            raise InputError(f"{label} has no random features, so no number of them to vary")
        for count in bases or [trial.bases]:
            if count in lines[label]:
                raise InputError(
                    f"two runs are {label} with {count} features; give each a {named('label')}"
                )
            lines[label][count] = trial.score(shape, trial.with_bases(count))
    figure, [axes] = panels(1)
    for number, (label, scores) in enumerate(lines.items()):
        if limit := scores.get("exact"):
            axes.axhline(limit.mean, color=f"C{number}", ls=":", label=f"{plain(label)}, exact")
            axes.set_ylabel(AXIS_NAMES[limit.metric])
        finite = {count: score for count, score in scores.items() if count != "exact"}
        if finite:
            _line(axes, finite, label, number)
    log_ticks(axes, sorted({n for scores in lines.values() for n in scores if n != "exact"}))
    title = f"{shape.way}-way " * (shape.way > 1) + f"{shape.shot}-shot"
    axes.set(xlabel="number of random features", title=title)
    one_legend(figure)
    return figure


def against_shapes(trials: Labelled, ways: Sequence[int], shots: Sequence[int]) -> Figure:
    """One panel for the ways, at the largest shot, and one for the shots, at the largest way."""
    grids = {"way": [(way, max(shots)) for way in ways], "shot": [(max(ways), k) for k in shots]}
    if not trials[0][1].config.has_classes:
        del grids["way"]
    figure, every = panels(len(grids))
    for axes, (name, grid) in zip(every, grids.items(), strict=True):
        for number, (label, trial) in enumerate(trials):
            shapes = [trial.shape(*pair) for pair in grid]
            scores = {getattr(shape, name): trial.score(shape) for shape in shapes}
            _line(axes, scores, label, number)
        log_ticks(axes, sorted(scores))
        held = f"{max(shots)}-shot" if name == "way" else f"{max(ways)}-way" * (max(ways) > 1)
        axes.set(xlabel=SHAPE_NAMES[name], title=held)
    one_legend(figure)
    return figure


def _line(axes: Axes, scores: dict[int, Score], label: str, number: int) -> None:
    x = sorted(scores)
    means, intervals = [scores[at].mean for at in x], [scores[at].ci95 for at in x]
    axes.errorbar(x, means, intervals, fmt="o-", ms=4, color=f"C{number}", label=plain(label))
    axes.set_ylabel(AXIS_NAMES[scores[x[0]].metric])
