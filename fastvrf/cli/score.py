"""``fastvrf score``."""

from typing import Annotated

from typer import Option

from fastvrf._progress import note
from fastvrf.cli.common import own_data as own
from fastvrf.cli.common.options import Decimal, Device, Json, choose_device


def score(
    model: own.Model,
    labeled: own.Labeled,
    label: own.FittedLabel = None,
    merge_case: own.MergeCase = False,
    decimal: Decimal = None,
    dates: own.Dates = None,
    encoding: own.Encoding = None,
    no_header: own.NoHeader = False,
    sheet: own.Sheet = None,
    report: own.Report = None,
    as_json: Json = False,
    device: Device = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a file that is not an earlier report.")
    ] = False,
) -> None:
    """Score a fitted model on labeled examples that it has not seen."""
    with own.needs_estimators():
        from fastvrf.estimators import load
        from fastvrf.estimators.files import jobs
        from fastvrf.estimators.files.examples import HELD_OUT, split_part
        from fastvrf.estimators.files.report import require_replaceable, write_report
    own.require_apart("--report", report, model, labeled)
    if report:
        require_replaceable(report, overwrite)
    fitted, path = load(model, choose_device(device)), split_part(labeled, HELD_OUT, note)
    reading = own.reading(decimal, dates, encoding, no_header, sheet)
    examples = jobs.read_for(fitted, path, label, merge_case, reading, note)
    card = jobs.score_examples(fitted, examples, note)
    if as_json:
        own.print_json(card, "")
    else:
        print(f"{card.examples:,} examples")
        own.print_scorecard(card)
    if report:
        title = f"{model.name} on {path.name}"
        write_report(report, title, card, examples.inputs, fitted._intake.encoder.levels)
        note(f"Wrote {report}.")
