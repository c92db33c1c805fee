"""The commands that draw fits, scores and learning curves."""

from typing import Annotated

from typer import Option

from fastvrf.cli.common import options
from fastvrf.cli.plot.shared import (
    FigurePath,
    RunFolders,
    RunLabels,
    folder_labels,
    labels_or_defaults,
    open_labeled_runs,
    write_figure,
)
from fastvrf.data.classes import ClassTasks
from fastvrf.data.episodes import Tasks
from fastvrf.evaluation.stored_run import HeldOutSplit
from fastvrf.methods.checks import require_range
from fastvrf.methods.spec import require_bases

DEFAULT_WAYS = (5, 10, 20, 50, 100)
DEFAULT_SHOTS = (1, 2, 3, 5)
MAX_FUNCTIONS = 20


def fits(
    runs: RunFolders,
    out: FigurePath,
    labels: RunLabels = None,
    shots: Annotated[
        list[int] | None, Option("--shot", help="Support points of a task; repeat for each.")
    ] = None,
    functions: Annotated[int, Option(help="Rows, each with another test function.")] = 2,
    seed: options.Seed = 0,
) -> None:
    """Draw regression fits: each run at the shot that it was trained for, or at every --shot."""
    from fastvrf.evaluation.figures.fits import plot_fits

    require_range("--functions", functions, 1, MAX_FUNCTIONS)
    for shot in shots or []:
        require_range("--shot", shot, 1)
    held_out = HeldOutSplit(seed=seed, device=options.choose_device("cpu"))
    labeled = open_labeled_runs(runs, labels, held_out, by_method=True)
    write_figure(plot_fits(labeled, shots or [], functions), out)


def bases(
    runs: RunFolders,
    out: FigurePath,
    labels: RunLabels = None,
    counts: Annotated[
        list[str] | None,
        Option("--bases", metavar="D|exact", help="A number of random features; repeat for each."),
    ] = None,
    way: options.Way = None,
    shot: options.Shot = None,
    data: options.Data = None,
    split: options.Split = "test",
    episodes: options.Episodes = 1000,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Draw the score against the number of random features, with a line for each label.

    Each run is scored at its own number, or at every --bases. If every run is exact, the default is
    16 to 4,096 and the exact limit.
    """
    from fastvrf.evaluation.figures.sweeps import plot_against_bases

    where = options.choose_device(device)
    feature_counts = [require_bases(count) for count in counts or []]
    held_out = HeldOutSplit(data=data, split=split, episodes=episodes, seed=seed, device=where)
    labeled = open_labeled_runs(runs, labels, held_out, by_method=True)
    write_figure(plot_against_bases(labeled, feature_counts, way, shot), out)


def shapes(
    runs: RunFolders,
    out: FigurePath,
    labels: RunLabels = None,
    ways: Annotated[
        list[int] | None,
        Option(
            "--way",
            help="Classes in a task; repeat for each. By default 5 to 100, as the split allows.",
        ),
    ] = None,
    shots: Annotated[
        list[int] | None,
        Option(
            "--shot", help="Support examples of each class; repeat for each. By default 1, 2, 3, 5."
        ),
    ] = None,
    data: options.Data = None,
    split: options.Split = "test",
    episodes: options.Episodes = 200,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """Draw the score against the test way and the test shot."""
    from fastvrf.evaluation.figures.sweeps import plot_against_shapes

    where = options.choose_device(device)
    held_out = HeldOutSplit(data=data, split=split, episodes=episodes, seed=seed, device=where)
    labeled = open_labeled_runs(runs, labels, held_out, by_method=False)
    ways = ways or _default_ways(labeled[0].evaluator.tasks)
    write_figure(plot_against_shapes(labeled, ways, shots or DEFAULT_SHOTS), out)


def _default_ways(tasks: Tasks) -> list[int]:
    """Return the default ways that the tasks have classes for, or else the most that they have."""
    if not isinstance(tasks, ClassTasks):
        return [1]
    classes = len(tasks.names)
    return [way for way in DEFAULT_WAYS if way <= classes] or [classes]


def curves(
    runs: RunFolders,
    out: FigurePath,
    labels: RunLabels = None,
    by_time: Annotated[bool, Option("--by-time", help="Against minutes, not steps.")] = False,
) -> None:
    """Draw learning curves: the training loss and the validation score."""
    from fastvrf.evaluation.figures.curves import plot_learning_curves
    from fastvrf.runs.metrics import read_metrics

    labels = labels_or_defaults(labels, folder_labels(runs))
    logs = [(label, read_metrics(run)) for label, run in zip(labels, runs, strict=True)]
    write_figure(plot_learning_curves(logs, by_time), out)
