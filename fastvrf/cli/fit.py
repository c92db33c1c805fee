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
    from fastvrf.estimators.scorecard import Scorecard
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
    keep: Annotated[Names, _column_option("Use it, even as row names or with typos.")] = None,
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
        from fastvrf.tables.labeled_rows import Roles
    chosen_device = choose_device(device)
    _require_free_model(out, overwrite, support, unlabeled)
    own.require_free_report(report, overwrite, out, support, unlabeled)
    names_by_kind = {"keep": keep, "category": category, "text": text, "ignore": ignore}
    kinds = {name: kind for kind, names in names_by_kind.items() for name in names or ()}
    roles = Roles(label, task, merge_case, id, kinds, for_run=is_run(backbone))
    options = own.table_options(decimal, dates, encoding, no_header, sheet)
    notes = own.Notes()
    path = split_part(support, TRAINING, notes)
    examples = from_files.read_to_fit(path, roles, options, notes)
    unlabeled_inputs = None
    if unlabeled is not None:
        unlabeled_inputs = from_files.read_unlabeled_like(examples, unlabeled, options, notes)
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
    card = _print_score(model, examples, as_json, added=False)
    _finish(model, card, examples, path, notes, out, report)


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
        from fastvrf.tables.labeled_rows import Roles
    _require_free_model(out, overwrite, labeled)
    own.require_free_report(report, overwrite, out, labeled, model)
    fitted = load(model, choose_device(device))
    notes = own.Notes()
    path = split_part(labeled, TRAINING, notes)
    options = own.table_options(decimal, dates, encoding, no_header, sheet)
    roles = Roles(label, merge_case=merge_case, to_learn=True)
    examples = from_files.read_for_model(fitted, path, roles, options, notes)
    before = _descriptions(fitted)
    from_files.add_examples(fitted, examples)
    fitted.save(out, overwrite=True)
    changed = {
        name: text for name, text in _descriptions(fitted).items() if text != before.get(name)
    }
    _note_grouped("Columns that changed", changed)
    card = _print_score(fitted, examples, as_json, added=True)
    _finish(fitted, card, examples, path, notes, out, report)


def _require_free_model(out: Path, overwrite: bool, *inputs: Path | None) -> None:
    """Refuse an ``--out`` that would replace something, before any work is done."""
    from fastvrf.estimators.record import require_vacant

    own.require_apart("--out", out, *inputs)
    require_vacant(out, overwrite)


def _print_score(
    model: "Estimator", examples: "Examples", as_json: bool, added: bool
) -> "Scorecard":
    """Print the leave-one-out score of a model that was just fitted, and return it."""
    from fastvrf.cli.common.scorecards import print_json, print_scorecard
    from fastvrf.estimators.scorecard import Scorecard
    from fastvrf.tables.messages import quoted_list, with_count

    card = Scorecard(model.last_validation(), examples.names)
    inputs = model.describe_inputs()
    if as_json:
        features = list(inputs.schema.kinds) if inputs.schema else None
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
    return card


def _finish(
    model: "Estimator",
    card: "Scorecard",
    examples: "Examples",
    source: Path,
    notes: own.Notes,
    out: Path,
    report: Path | None,
) -> None:
    """Write any report of a model that was just saved, and say what comes next."""
    if report:
        from fastvrf.estimators.report import Subject, write_report

        levels = model.describe_inputs().levels
        write_report(report, card, Subject(out.name, source, examples, notes, levels))
    written = f"{out} and {report}" if report else out
    note(f"Wrote {written}. Next: fastvrf predict {out} INPUT")


def _note_columns(model: "Estimator", examples: "Examples") -> None:
    """Tell the user what each column of a table was taken for."""
    _note_grouped("Columns used", _descriptions(model))
    _note_grouped("Not used as features", examples.unused)
    if getattr(model, "class_names_", False):
        note("Each class's name serves as one more example; --no-class-names turns that off.")


def _descriptions(model: "Estimator") -> dict[str, str]:
    """What each column that the model uses was taken for."""
    schema = model.describe_inputs().schema
    return {column.name: column.describe() for column in schema.used} if schema else {}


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
