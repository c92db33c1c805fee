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
        from fastvrf.cli.common.scorecards import print_json, print_scorecard
        from fastvrf.estimators import from_files, load
        from fastvrf.estimators.examples import HELD_OUT, split_part
        from fastvrf.tables.labeled_rows import Roles
    own.require_free_report(report, overwrite, model, labeled)
    fitted = load(model, choose_device(device))
    notes = own.Notes()
    path = split_part(labeled, HELD_OUT, notes)
    options = own.table_options(decimal, dates, encoding, no_header, sheet)
    roles = Roles(label, merge_case=merge_case)
    examples = from_files.read_for_model(fitted, path, roles, options, notes)
    card = from_files.score_examples(fitted, examples, notes)
    if as_json:
        print_json(card, score_key=card.metric)
    else:
        print(f"{card.examples:,} examples")
        print_scorecard(card)
    if report:
        from fastvrf.estimators.report import Subject, write_report

        title = f"{model.name} on {path.name}"
        levels = fitted.describe_inputs().levels
        write_report(report, card, Subject(title, path, examples, notes, levels))
        note(f"Wrote {report}.")
