"""``fastvrf fit`` and ``fastvrf add``."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from fastvrf._progress import note
from fastvrf.cli.common import own_data as own
from fastvrf.cli.common.options import Decimal, Device, Json, choose_device
from fastvrf.errors import InputError
from fastvrf.nn.pretrained import DEFAULT, sentences

if TYPE_CHECKING:
    from fastvrf.estimators.files.labeled_table import Examples
    from fastvrf.estimators.model import Estimator

Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing model or report.")]
Task = Literal["classification", "regression"] | None
Names = list[str] | None


def _columns(text: str) -> object:
    return Option(metavar="COLUMN", help=text, rich_help_panel="Columns; all but --id repeatable")


def fit(
    support: own.Labeled,
    out: Annotated[Path, Option(metavar="MODEL", help="The file to write.")],
    backbone: Annotated[
        str | None,
        Option(
            help=f"A Hugging Face name or folder, or a run. By default {DEFAULT} for images, and "
            f"{sentences.DEFAULT} for text."
        ),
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
    id: Annotated[str | None, _columns("It names the rows, and is no feature.")] = None,
    ignore: Annotated[Names, _columns("Leave it out.")] = None,
    text: Annotated[Names, _columns("Embed it as text.")] = None,
    category: Annotated[Names, _columns("Take its cells as categories, even numbers.")] = None,
    keep: Annotated[Names, _columns("Use it, though it seems to name the rows.")] = None,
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
        from fastvrf.estimators.core.encoders import is_run
        from fastvrf.estimators.files import jobs
        from fastvrf.estimators.files.examples import TRAINING, read_examples, split_part
        from fastvrf.estimators.files.labeled_table import Roles
    where = choose_device(device)
    _require_free(out, report, overwrite, support, unlabeled)
    said = {"keep": keep, "category": category, "text": text, "ignore": ignore}
    kinds = {name: kind for kind, names in said.items() for name in names or ()}
    roles = Roles(label, task, merge_case, id, kinds, is_run(backbone))
    reading = own.reading(decimal, dates, encoding, no_header, sheet)
    examples = read_examples(split_part(support, TRAINING, note), roles, reading, note)
    if len(set(examples.labels) if examples.task == "classification" else examples.labels) < 2:
        raise InputError(f"{support} has only one class or one example; it needs two or more")
    others = unlabeled and jobs.read_beside(unlabeled, examples, reading, note)
    out.parent.mkdir(parents=True, exist_ok=True)
    options = {"class_weight": "balanced" if balanced else None, "class_names": class_names}
    model = jobs.fit_examples(examples, others, backbone=backbone, device=where, **options)
    _conclude(model, examples, out, report, as_json)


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
        from fastvrf.estimators import load
        from fastvrf.estimators.files import jobs
        from fastvrf.estimators.files.examples import TRAINING, split_part
    _require_free(out, report, overwrite, labeled)
    own.require_apart("--report", report, model)
    fitted, path = load(model, choose_device(device)), split_part(labeled, TRAINING, note)
    reading = own.reading(decimal, dates, encoding, no_header, sheet)
    examples = jobs.read_for(fitted, path, label, merge_case, reading, note)
    jobs.add_examples(fitted, examples)
    _conclude(fitted, examples, out, report, as_json, added=True)


def _require_free(out: Path, report: Path | None, overwrite: bool, *read: Path | None) -> None:
    from fastvrf.estimators.model import require_vacant

    own.require_apart("--out", out, *read)
    own.require_apart("--report", report, out, *read)
    require_vacant(out, overwrite)
    if report:
        from fastvrf.estimators.files.report import require_replaceable

        require_replaceable(report, overwrite)


def _conclude(
    model: "Estimator",
    examples: "Examples",
    out: Path,
    report: Path | None,
    as_json: bool,
    added: bool = False,
) -> None:
    from fastvrf.data.io.cells import counted, listed
    from fastvrf.estimators.files import jobs

    model.save(out, overwrite=True)
    card, columns = jobs.own_scorecard(model, examples), model._intake.columns
    if not added:
        _note_columns(model, examples)
    if as_json:
        features = [*columns.kinds] if columns else None
        own.print_json(card, "loo_", classes=card.classes, features=features)
    else:
        what = f"{len(card.classes):,} classes" if card.classes else "a regression target"
        width = model._predictor.solver.support.points.shape[1]
        count = (
            f"{len(examples.labels):,} {'more examples, and in all' if added else 'examples of'}"
        )
        print(f"{count} {what}, with {counted(width, 'feature')}")
        own.print_scorecard(card)
        lone = sorted(name for name, size in Counter(examples.labels).items() if size == 1)
        if card.classes and card.examples and lone and not added:
            print(f"not scored, having one example each: {listed(lone)}")
    if report:
        from fastvrf.estimators.files.report import write_report

        write_report(report, out.name, card, examples.inputs, model._intake.encoder.levels)
    note(f"Wrote {out}{f' and {report}' * bool(report)}. Next: fastvrf predict {out} INPUT")


def _note_columns(model: "Estimator", examples: "Examples") -> None:
    from fastvrf.data.io.cells import listed

    columns, uses = model._intake.columns, {}
    for column in columns.used if columns else ():
        uses[column.name] = column.describe()
    for title, reasons in ("Columns used", uses), ("Not used as features", examples.unused):
        alike: dict[str, list[str]] = {}
        for name, reason in reasons.items():
            alike.setdefault(reason, []).append(name)
        lines = [f"  {listed(names, 12)}: {reason}" for reason, names in alike.items()]
        if lines:
            note("\n".join([f"{title}:", *lines[:40], *["  …"] * (len(lines) > 40)]))
    if getattr(model, "class_names_", False):
        note("Each class's name serves as one more example; --no-class-names turns that off.")
