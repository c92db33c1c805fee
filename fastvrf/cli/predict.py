"""``fastvrf predict`` and ``fastvrf suggest``."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fastvrf._progress import note, progress_bar
from fastvrf.cli.common import own_data as own
from fastvrf.cli.common.options import Decimal, Device, choose_device
from fastvrf.cli.common.processes import orderly_endings

if TYPE_CHECKING:
    from fastvrf.estimators.encoder import FeatureBatch
    from fastvrf.estimators.loading import Estimator
    from fastvrf.tables.read.sheets import TableOptions

Inputs = Annotated[list[Path], Argument(help="Images, folders of them, tables, .npz or .npy.")]
Out = Annotated[Path | None, Option(metavar="FILE.csv", help="By default standard output.")]
SkipUnreadable = Annotated[bool, Option("--skip-unreadable", help="Name damaged images and go on.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace a file that is not earlier predictions.")
]


def predict(
    model: own.Model,
    inputs: Inputs,
    out: Out = None,
    top: Annotated[int, Option(metavar="K", min=1, help="Give the K likeliest classes.")] = 1,
    reject: Annotated[
        float | None,
        Option(
            metavar="RATE",
            help='Answer "none of these" far from every example, at the price of about this share '
            "of true members, such as 0.05.",
        ),
    ] = None,
    skip_unreadable: SkipUnreadable = False,
    decimal: Decimal = None,
    dates: own.Dates = None,
    encoding: own.Encoding = None,
    no_header: own.NoHeader = False,
    sheet: own.Sheet = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict with a fitted model: a CSV row for each input, with a confidence."""
    with own.needs_estimators():
        from fastvrf.estimators.predictions_csv import open_output, write_predictions
    own.require_apart("--out", out, model, *inputs)
    options = own.table_options(decimal, dates, encoding, no_header, sheet)
    with (
        _model_and_queries(model, inputs, options, skip_unreadable, device) as (fitted, batches),
        open_output(out, overwrite) as file,
    ):
        if not (file is sys.stdout and file.isatty()):  # where the rows show the progress
            batches = _with_progress_bar(batches)
        rows = write_predictions(fitted, batches, file, top, reject)
    if out:
        note(f"Wrote {rows:,} predictions to {out}.")


def suggest(
    model: own.Model,
    inputs: Inputs,
    out: Out = None,
    count: Annotated[int, Option(min=1, help="How many to list.")] = 10,
    skip_unreadable: SkipUnreadable = False,
    decimal: Decimal = None,
    dates: own.Dates = None,
    encoding: own.Encoding = None,
    no_header: own.NoHeader = False,
    sheet: own.Sheet = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """List what to label next: different inputs that a fitted model is unsure of."""
    with own.needs_estimators():
        from fastvrf.estimators.predictions_csv import open_output, write_suggestions
    own.require_apart("--out", out, model, *inputs)
    options = own.table_options(decimal, dates, encoding, no_header, sheet)
    with (
        _model_and_queries(model, inputs, options, skip_unreadable, device) as (fitted, batches),
        open_output(out, overwrite) as file,
    ):
        write_suggestions(fitted, _with_progress_bar(batches), file, count)
    note(f"Label these, and then: fastvrf add {model} LABELED --out NEW")


@contextmanager
def _model_and_queries(
    model: Path,
    inputs: list[Path],
    options: "TableOptions",
    skip_unreadable: bool,
    device: str | None,
) -> "Iterator[tuple[Estimator, Iterator[FeatureBatch]]]":
    """Load a model and start to read its inputs. Inside, a signal leaves no temporary file."""
    from fastvrf.estimators import load
    from fastvrf.estimators.queries import read_queries

    on_unreadable = (lambda error: note(f"skipped: {error}")) if skip_unreadable else None
    with orderly_endings():
        fitted = load(model, choose_device(device))
        with closing(read_queries(fitted, inputs, options, on_unreadable, note)) as batches:
            yield fitted, batches


def _with_progress_bar(batches: "Iterator[FeatureBatch]") -> "Iterator[FeatureBatch]":
    with progress_bar("predict") as report:
        for batch in batches:
            yield batch
            report(batch.done)
