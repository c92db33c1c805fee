"""``fastvrf predict`` and ``fastvrf suggest``."""

import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fastvrf._progress import note, progress_bar
from fastvrf.cli.common import own_data as own
from fastvrf.cli.common.options import Decimal, Device, choose_device
from fastvrf.cli.common.processes import orderly_endings

if TYPE_CHECKING:
    from fastvrf.estimators.files.queries import Batch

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
    table = decimal, dates, encoding, no_header, sheet
    rows = _answer(model, inputs, out, skip_unreadable, table, device, overwrite, top, reject)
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
    """List what to label next: the inputs that a fitted model is least sure of."""
    table = decimal, dates, encoding, no_header, sheet
    _answer(model, inputs, out, skip_unreadable, table, device, overwrite, count=count)
    note(f"Label these, and then: fastvrf add {model} LABELED --out NEW")


def _answer(
    model: Path,
    inputs: list[Path],
    out: Path | None,
    skip_unreadable: bool,
    table: tuple[str | None, str | None, str | None, bool, str | None],
    device: str | None,
    overwrite: bool,
    top: int = 1,
    reject: float | None = None,
    count: int | None = None,
) -> int:
    """Writes a row for every input, or for the ``count`` least certain with their runner-up."""
    with own.needs_estimators():
        from fastvrf.estimators import load
        from fastvrf.estimators.files.predictions import (
            least_certain,
            open_output,
            write_predictions,
        )
        from fastvrf.estimators.files.queries import read_queries
    own.require_apart("--out", out, model, *inputs)
    with orderly_endings():
        fitted = load(model, choose_device(device))
    skip = (lambda error: note(f"skipped: {error}")) if skip_unreadable else None
    queries = read_queries(fitted, inputs, own.reading(*table), skip, note)
    with orderly_endings(), closing(queries), open_output(out, overwrite) as file:
        on_screen = file is sys.stdout and file.isatty() and not count  # rows show the progress
        batches = queries if on_screen else _with_bar(queries)
        if count:
            batches, top = least_certain(fitted, batches, count), 1 + hasattr(fitted, "classes_")
        return write_predictions(fitted, batches, file, top, reject)


def _with_bar(batches: "Iterator[Batch]") -> "Iterator[Batch]":
    with progress_bar("predict") as report:
        for batch in batches:
            yield batch
            report(batch.done)
