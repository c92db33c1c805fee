"""``fastvrf fit`` and ``fastvrf add``."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from fastvrf._progress import note
from fastvrf.cli.common import own_data as own
from fastvrf.cli.common.options import Decimal, Device, Json, choose_device
from fastvrf.nn.pretrained import DEFAULT_IMAGE_MODEL, sentences
from fastvrf.nn.pretrained.speed import DTYPES

if TYPE_CHECKING:
    from fastvrf.estimators.loading import Estimator
    from fastvrf.tables.labeled_table import Examples

MOST_LINES = 40  # in a list of columns
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing model or report.")]
Task = Literal["classification", "regression"] | None
Names = list[str] | None


def _column_option(text: str) -> object:
    """An option that names a column, with this help."""
    return Option(metavar="COLUMN", help=text, rich_help_panel="Columns; all but --id repeatable")


def fit(
    support: own.Labeled,
    out: Annotated[Path, Option(metavar="MODEL", help="The file to write.")],
    backbone: Annotated[
        str | None,
        Option(
            help=f"A Hugging Face name or folder, or a run. By default {DEFAULT_IMAGE_MODEL} for "
            f"images, and {sentences.DEFAULT_SENTENCE_MODEL} for text."
        ),
    ] = None,
    backbone_size: Annotated[
        int | None,
        Option(
            metavar="PIXELS",
            help="The side of the images that a pretrained backbone sees; by default its own.",
        ),
    ] = None,
    backbone_dtype: Annotated[
        str | None,
        Option(help=f"What a pretrained backbone of images computes in: {', '.join(DTYPES)}."),
    ] = None,
    label: Annotated[
        str | None, Option(help="The column or array to predict; by default label or labels.")
    ] = None,
    task: Annotated[Task, Option(help="By default told from the labels.")] = None,
    merge_case: own.MergeCase = False,
    balanced: Annotated[
        bool, Option("--balanced", help="Find rare classes as often as common ones.")
    ] = False,
    unlabeled: Annotated[
        Path | None, Option(metavar="PATH", help="More inputs with no labels, to learn from too.")
    ] = None,
    class_names: Annotated[
        bool | None,
        Option(
            help="Use each class's name as one more text; by default if the names have meaning."
        ),
    ] = None,
    id: Annotated[str | None, _column_option("It names the rows, and is no feature.")] = None,
    ignore: Annotated[Names, _column_option("Leave it out.")] = None,
    text: Annotated[Names, _column_option("Embed it as text.")] = None,
    category: Annotated[
        Names, _column_option("Take its cells as categories, even numbers.")
    ] = None,
    keep: Annotated[Names, _column_option("Use it, though it seems to name the rows.")] = None,
    decimal: Decimal = None,
    dates: own.Dates = None,
    encoding: own.Encoding = None,
    no_header: own.NoHeader = False,
    sheet: own.Sheet = None,
    report: own.Report = None,
    as_json: Json = False,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn from a few labeled examples of your own: photos, a table, texts or embeddings."""
    with own.needs_estimators():
        from fastvrf.estimators import from_files
        from fastvrf.estimators.examples import TRAINING, split_part
        from fastvrf.estimators.run_encoder import is_run
        from fastvrf.tables.labeled_table import Roles
    chosen_device = choose_device(device)
    _require_free_model(out, overwrite, support, unlabeled)
    own.require_free_report(report, overwrite, out, support, unlabeled)
    names_by_kind = {"keep": keep, "category": category, "text": text, "ignore": ignore}
    kinds = {name: kind for kind, names in names_by_kind.items() for name in names or ()}
    roles = Roles(label, task, merge_case, id, kinds, all_numbers=is_run(backbone))
    options = own.table_options(decimal, dates, encoding, no_header, sheet)
    examples = from_files.read_to_fit(split_part(support, TRAINING, note), roles, options, note)
    unlabeled_inputs = None
    if unlabeled is not None:
        unlabeled_inputs = from_files.read_unlabeled_like(examples, unlabeled, options, note)
    out.parent.mkdir(parents=True, exist_ok=True)  # if that fails, it does so before a long fit
    model = from_files.fit_examples(
        examples,
        unlabeled_inputs,
        backbone=backbone,
        backbone_size=backbone_size,
        backbone_dtype=backbone_dtype,
        device=chosen_device,
        balanced=balanced,
        class_names=class_names,
    )
    model.save(out, overwrite=True)
    _note_columns(model, examples)
    _print_outcome(model, examples, out, report, as_json, added=False)


def add(
    model: own.Model,
    labeled: own.Labeled,
    out: Annotated[Path, Option(metavar="NEW", help="The model file to write.")],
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
    overwrite: Overwrite = False,
) -> None:
    """Add labeled examples, of known or new classes, to a fitted model."""
    with own.needs_estimators():
        from fastvrf.estimators import from_files, load
        from fastvrf.estimators.examples import TRAINING, split_part
    _require_free_model(out, overwrite, labeled)
    own.require_free_report(report, overwrite, out, labeled, model)
    fitted = load(model, choose_device(device))
    path = split_part(labeled, TRAINING, note)
    options = own.table_options(decimal, dates, encoding, no_header, sheet)
    examples = from_files.read_for_model(fitted, path, label, merge_case, options, note)
    from_files.add_examples(fitted, examples)
    fitted.save(out, overwrite=True)
    _print_outcome(fitted, examples, out, report, as_json, added=True)


def _require_free_model(out: Path, overwrite: bool, *inputs: Path | None) -> None:
    """Refuse an ``--out`` that would replace something, before any work is done."""
    from fastvrf.estimators.record import require_vacant

    own.require_apart("--out", out, *inputs)
    require_vacant(out, overwrite)


def _print_outcome(
    model: "Estimator",
    examples: "Examples",
    out: Path,
    report: Path | None,
    as_json: bool,
    added: bool,
) -> None:
    """Print the leave-one-out score of a model that was just saved, and write its report."""
    from fastvrf.cli.common.scorecards import print_json, print_scorecard
    from fastvrf.estimators.scorecard import Scorecard
    from fastvrf.tables.messages import quoted_list, with_count

    card = Scorecard(model.last_validation(), examples.names)
    inputs = model.describe_inputs()
    if as_json:
        features = list(inputs.columns.kinds) if inputs.columns else None
        print_json(card, score_key=f"loo_{card.metric}", classes=card.classes, features=features)
    else:
        count = f"{len(examples.labels):,}"
        opening = f"{count} more examples, and in all" if added else f"{count} examples of"
        labels = f"{len(card.classes):,} classes" if card.classes else "a regression target"
        print(f"{opening} {labels}, with {with_count(inputs.features, 'feature')}")
        print_scorecard(card)
        alone = sorted(name for name, size in Counter(examples.labels).items() if size == 1)
        if card.classes and card.examples and alone and not added:
            print(f"not scored, having one example each: {quoted_list(alone)}")
    if report:
        from fastvrf.estimators.report import write_report

        write_report(report, out.name, card, examples.inputs, inputs.levels)
    written = f"{out} and {report}" if report else out
    note(f"Wrote {written}. Next: fastvrf predict {out} INPUT")


def _note_columns(model: "Estimator", examples: "Examples") -> None:
    """Tell the user what each column of a table was taken for."""
    if columns := model.describe_inputs().columns:
        _note_grouped("Columns used", {column.name: column.describe() for column in columns.used})
    _note_grouped("Not used as features", examples.unused)
    if getattr(model, "class_names_", False):
        note("Each class's name serves as one more example; --no-class-names turns that off.")


def _note_grouped(title: str, descriptions: Mapping[str, str]) -> None:
    """List columns under a title, with a line for all that have the same description."""
    from fastvrf.tables.messages import quoted_list

    groups: dict[str, list[str]] = {}
    for name, description in descriptions.items():
        groups.setdefault(description, []).append(name)
    lines = [f"  {quoted_list(names, 12)}: {description}" for description, names in groups.items()]
    if len(lines) > MOST_LINES:
        lines[MOST_LINES:] = ["  …"]
    if lines:
        note("\n".join([f"{title}:", *lines]))
