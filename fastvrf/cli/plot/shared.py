"""What the figures' commands share: their options, their runs and their file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fastvrf.cli.evaluate import open_evaluator
from fastvrf.errors import InputError
from fastvrf.evaluation.figures.labeled_run import LabeledRun
from fastvrf.evaluation.stored_run import HeldOutSplit
from fastvrf.methods.checks import require_choice
from fastvrf.methods.spec import ModelSpec

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _checked_figure_path(path: Path) -> Path:
    """Return the path of ``--out``, if its suffix names a format that can be written."""
    require_choice("the ending of --out", path.suffix.lower(), (".png", ".svg", ".pdf"))
    return path


RunFolders = Annotated[
    list[Path], Argument(metavar="RUN...", help="Folders that fastvrf train wrote.")
]
FigurePath = Annotated[
    Path, Option(metavar="FILE", help="A .png, .svg or .pdf.", callback=_checked_figure_path)
]
RunLabels = Annotated[list[str] | None, Option("--label", help="A name for each run, in order.")]


def write_figure(figure: "Figure", out: Path) -> None:
    """Save a figure, and print where it went."""
    from fastvrf.evaluation.figures.canvas import save

    save(figure, out)
    print(f"Wrote {out}")


def open_labeled_runs(
    folders: list[Path], labels: list[str] | None, held_out: HeldOutSplit, by_method: bool
) -> list[LabeledRun]:
    """Open runs of one data set for scoring, and give each its name in the figure.

    Args:
        folders: the runs.
        labels: the user's names for them, if any.
        held_out: which tasks to score them on.
        by_method: without labels, name each run after its method, and not after its folder.
    """
    evaluators = [open_evaluator(folder, held_out) for folder in folders]
    datasets = dict.fromkeys(evaluator.dataset for evaluator in evaluators)
    if len(datasets) > 1:
        raise InputError(f"the runs are of {' and '.join(datasets)}; a figure takes one data set")
    if by_method:
        defaults = [_method_label(evaluator.config.model) for evaluator in evaluators]
    else:
        defaults = folder_labels(folders)
    labels = labels_or_defaults(labels, defaults)
    return [
        LabeledRun(label, evaluator) for label, evaluator in zip(labels, evaluators, strict=True)
    ]


def _method_label(spec: ModelSpec) -> str:
    """Name a run after its method, with its kernel function if it has a choice of one."""
    options = spec.options | spec.given_options
    if covariance := options.get("covariance"):
        return f"{spec.method}, {covariance}"
    return spec.method if options.get("infer", True) else "fixed features"


def folder_labels(folders: list[Path]) -> list[str]:
    """Name each run after its folder, or after its whole path if two folders have one name."""
    names = [folder.resolve().name for folder in folders]
    if len(set(names)) == len(names):
        return names
    return [str(folder) for folder in folders]


def labels_or_defaults(labels: list[str] | None, defaults: list[str]) -> list[str]:
    """Return the user's labels, which must be one for each run, or else the defaults."""
    if labels and len(labels) != len(defaults):
        raise InputError(f"there are {len(defaults)} runs but {len(labels)} of --label")
    return labels or defaults
