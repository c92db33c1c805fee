"""``fastvrf plot``. matplotlib is slow to import, so each command loads its figure itself."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from fastvrf.cli import options
from fastvrf.cli.evaluate import open_trial
from fastvrf.data.errors import InputError
from fastvrf.training.config import Config, require_bases, require_choice, require_range
from fastvrf.training.trial import Protocol, Trial

if TYPE_CHECKING:
    from matplotlib.figure import Figure

app = Typer(help="Draw the papers' figures from runs.")

WAYS, SHOTS = (5, 10, 20, 50, 100), (1, 2, 3, 5)


def _picture(path: Path) -> Path:
    require_choice("the ending of --out", path.suffix.lower(), (".png", ".svg", ".pdf"))
    return path


Runs = Annotated[list[Path], Argument(metavar="RUN...", help="Folders that fastvrf train wrote.")]
Out = Annotated[Path, Option(metavar="FILE", help="A .png, .svg or .pdf.", callback=_picture)]
Labels = Annotated[list[str] | None, Option("--label", help="A name for each run, in order.")]
Shots = Annotated[list[int] | None, Option("--shot", help="Repeat it for each shot.")]


@app.command()
def fits(
    runs: Runs,
    out: Out,
    labels: Labels = None,
    shots: Shots = None,
    functions: Annotated[int, Option(help="Rows, each with another test function.")] = 2,
    seed: options.Seed = 0,
) -> None:
    """Regression fits: each run at the shot that it was trained for, or at every --shot."""
    from fastvrf.training.figures.fits import fits

    require_range("--functions", functions, 1, 20)
    for shot in shots or []:
        require_range("--shot", shot, 1)
    protocol = Protocol(seed=seed, device=options.choose_device("cpu"))
    write(fits(_trials(runs, labels, protocol, by_method=True), shots or [], functions), out)


@app.command()
def bases(
    runs: Runs,
    out: Out,
    labels: Labels = None,
    counts: Annotated[
        list[str] | None, Option("--bases", metavar="D|exact", help="Repeat it for each D.")
    ] = None,
    way: options.Way = None,
    shot: options.Shot = None,
    data: options.Data = None,
    split: options.Split = "test",
    episodes: options.Episodes = 1000,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """The score against D: each run at its own, or at every --bases. One line for each label."""
    from fastvrf.training.figures.sweeps import against_bases

    where, wanted = options.choose_device(device), [require_bases(d) for d in counts or []]
    protocol = Protocol(data=data, split=split, episodes=episodes, seed=seed, device=where)
    write(against_bases(_trials(runs, labels, protocol, by_method=True), wanted, way, shot), out)


@app.command()
def shapes(
    runs: Runs,
    out: Out,
    labels: Labels = None,
    ways: Annotated[list[int] | None, Option("--way", help="Repeat it for each way.")] = None,
    shots: Shots = None,
    data: options.Data = None,
    split: options.Split = "test",
    episodes: options.Episodes = 200,
    seed: options.Seed = 0,
    device: options.Device = None,
) -> None:
    """The score against the test way and the test shot."""
    from fastvrf.training.figures.sweeps import against_shapes

    where = options.choose_device(device)
    protocol = Protocol(data=data, split=split, episodes=episodes, seed=seed, device=where)
    trials = _trials(runs, labels, protocol, by_method=False)
    classes = len(getattr(trials[0][1].tasks, "names", [None]))
    ways = ways or [way for way in WAYS if way <= classes] or [classes]
    write(against_shapes(trials, ways, shots or SHOTS), out)


@app.command()
def curves(
    runs: Runs,
    out: Out,
    labels: Labels = None,
    by_time: Annotated[bool, Option("--by-time", help="Against minutes, not steps.")] = False,
) -> None:
    """Learning curves: the training loss and the validation score."""
    from fastvrf.training.figures.curves import curves
    from fastvrf.training.metrics import read_metrics

    names = _names(labels, [run.resolve().name for run in runs])
    write(curves(list(zip(names, map(read_metrics, runs), strict=True)), by_time), out)


def write(figure: "Figure", out: Path) -> None:
    from fastvrf.training.figures.canvas import save

    save(figure, out)
    print(f"Wrote {out}")


def _trials(
    runs: list[Path], labels: list[str] | None, protocol: Protocol, by_method: bool
) -> list[tuple[str, Trial]]:
    trials = [open_trial(run, protocol) for run in runs]
    if len(datasets := dict.fromkeys(trial.dataset for trial in trials)) > 1:
        raise InputError(f"the runs are of {' and '.join(datasets)}; a figure takes one data set")
    methods = [_method(trial.config) for trial in trials]
    defaults = methods if by_method else [run.resolve().name for run in runs]
    return list(zip(_names(labels, defaults), trials, strict=True))


def _method(config: Config) -> str:
    return config.method if config.infer else "fixed features"


def _names(labels: list[str] | None, defaults: list[str]) -> list[str]:
    if labels and len(labels) != len(defaults):
        raise InputError(f"there are {len(defaults)} runs but {len(labels)} of --label")
    return labels or defaults
