"""What the figures' commands share: their options, their runs and their file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fastvrf.cli.evaluate import open_trial
from fastvrf.errors import InputError
from fastvrf.evaluation.stored_run import Protocol, Trial
from fastvrf.methods.dkt import default_covariance
from fastvrf.runs.config import Config, require_choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _picture(path: Path) -> Path:
    require_choice("the ending of --out", path.suffix.lower(), (".png", ".svg", ".pdf"))
    return path


Runs = Annotated[list[Path], Argument(metavar="RUN...", help="Folders that fastvrf train wrote.")]
Out = Annotated[Path, Option(metavar="FILE", help="A .png, .svg or .pdf.", callback=_picture)]
Labels = Annotated[list[str] | None, Option("--label", help="A name for each run, in order.")]


def write(figure: "Figure", out: Path) -> None:
    from fastvrf.evaluation.figures.canvas import save

    save(figure, out)
    print(f"Wrote {out}")


def open_trials(
    runs: list[Path], labels: list[str] | None, protocol: Protocol, by_method: bool
) -> list[tuple[str, Trial]]:
    trials = [open_trial(run, protocol) for run in runs]
    if len(datasets := dict.fromkeys(trial.dataset for trial in trials)) > 1:
        raise InputError(f"the runs are of {' and '.join(datasets)}; a figure takes one data set")
    methods = [_method(trial.config) for trial in trials]
    defaults = methods if by_method else folder_names(runs)
    return list(zip(run_names(labels, defaults), trials, strict=True))


def _method(config: Config) -> str:
    if config.method == "dkt" or config.covariance:
        return f"{config.method}, {config.covariance or default_covariance(config.has_classes)}"
    return config.method if config.infer else "fixed features"


def folder_names(runs: list[Path]) -> list[str]:
    """The last part of each path, if that tells them apart."""
    names = [run.resolve().name for run in runs]
    return names if len(set(names)) == len(names) else list(map(str, runs))


def run_names(labels: list[str] | None, defaults: list[str]) -> list[str]:
    if labels and len(labels) != len(defaults):
        raise InputError(f"there are {len(defaults)} runs but {len(labels)} of --label")
    return labels or defaults
