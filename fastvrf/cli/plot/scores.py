"""The figures of fits, scores and training."""

from typing import Annotated

from typer import Option

from fastvrf.cli.common import options
from fastvrf.cli.plot.shared import (
    Labels,
    Out,
    Runs,
    folder_names,
    open_trials,
    run_names,
    write,
)
from fastvrf.evaluation.stored_run import Protocol
from fastvrf.runs.config import require_bases, require_range

WAYS, SHOTS = (5, 10, 20, 50, 100), (1, 2, 3, 5)


def fits(
    runs: Runs,
    out: Out,
    labels: Labels = None,
    shots: Annotated[
        list[int] | None, Option("--shot", help="Support points of a task; repeat for each.")
    ] = None,
    functions: Annotated[int, Option(help="Rows, each with another test function.")] = 2,
    seed: options.Seed = 0,
) -> None:
    """Regression fits: each run at the shot that it was trained for, or at every --shot."""
    from fastvrf.evaluation.figures.fits import fits

    require_range("--functions", functions, 1, 20)
    for shot in shots or []:
        require_range("--shot", shot, 1)
    protocol = Protocol(seed=seed, device=options.choose_device("cpu"))
    write(fits(open_trials(runs, labels, protocol, by_method=True), shots or [], functions), out)


def bases(
    runs: Runs,
    out: Out,
    labels: Labels = None,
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
    """The score against D: each run at its own, or at every --bases. One line for each label.

    If every run is exact, the default is 16 to 4,096 and the limit.
    """
    from fastvrf.evaluation.figures.sweeps import against_bases

    where, wanted = options.choose_device(device), [require_bases(d) for d in counts or []]
    protocol = Protocol(data=data, split=split, episodes=episodes, seed=seed, device=where)
    write(
        against_bases(open_trials(runs, labels, protocol, by_method=True), wanted, way, shot), out
    )


def shapes(
    runs: Runs,
    out: Out,
    labels: Labels = None,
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
    """The score against the test way and the test shot."""
    from fastvrf.evaluation.figures.sweeps import against_shapes

    where = options.choose_device(device)
    protocol = Protocol(data=data, split=split, episodes=episodes, seed=seed, device=where)
    trials = open_trials(runs, labels, protocol, by_method=False)
    classes = len(getattr(trials[0][1].tasks, "names", [None]))
    ways = ways or [way for way in WAYS if way <= classes] or [classes]
    write(against_shapes(trials, ways, shots or SHOTS), out)


def curves(
    runs: Runs,
    out: Out,
    labels: Labels = None,
    by_time: Annotated[bool, Option("--by-time", help="Against minutes, not steps.")] = False,
) -> None:
    """Learning curves: the training loss and the validation score."""
    from fastvrf.evaluation.figures.curves import curves
    from fastvrf.runs.metrics import read_metrics

    names = run_names(labels, folder_names(runs))
    write(curves(list(zip(names, map(read_metrics, runs), strict=True)), by_time), out)
