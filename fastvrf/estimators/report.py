"""A scorecard as one HTML page that needs no other file and runs no script."""

import base64
import io
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import torch
from matplotlib.figure import Figure
from PIL import ImageOps

from fastvrf._files import write_atomically
from fastvrf.data.io.images import decode
from fastvrf.data.io.levels import Levels
from fastvrf.errors import InputError
from fastvrf.estimators.intake import Inputs
from fastvrf.estimators.scorecard import Scorecard, describe_suspect, headlines, percent
from fastvrf.estimators.validation import Validation
from fastvrf.evaluation.calibration import bin_by_confidence
from fastvrf.evaluation.figures.canvas import new_figure
from fastvrf.evaluation.figures.reliability import draw_bins, draw_diagonal
from fastvrf.tables.labeled_table import Examples
from fastvrf.tables.messages import plain_number, truncated
from fastvrf.tables.schema import TypedTable

MOST_CLASSES = 30  # in the confusion matrix
LONGEST_NAME = 40  # of a class there
MOST_POINTS = 2000  # in the scatter plot
MOST_COLUMNS = 8  # of a suspect row
MOST_LISTED = 200  # columns, in the list of them
LONGEST_CELL = 300
THUMBNAIL = 128  # pixels
OPENING = '<!doctype html><html lang="en"><meta name="generator" content="fastvrf">'


class Subject(NamedTuple):
    """What a report is about."""

    title: str
    source: Path  # of the examples
    examples: Examples  # that were read from it
    notes: Sequence[str]  # all that the user was told while they were read
    levels: Levels  # the model's, for images of more than 8 bits


class _MatrixRow(NamedTuple):
    name: str  # of the true class
    examples: int  # of that class, in all
    counts: list[int]  # of those that were taken for each class that is shown


class _ConfusionMatrix(NamedTuple):
    rows: list[_MatrixRow]
    all_classes: int  # that were a label or a prediction, shown or not


class _Suspect(NamedTuple):
    name: str
    description: str
    thumbnail: str | None  # of an image, as a data URL
    cells: list[str]  # of a table's row


def require_replaceable(path: Path, overwrite: bool) -> None:
    """Refuse a path for a report if it is a folder or, without ``overwrite``, any other file."""
    if path.exists() and not path.is_file():
        raise InputError(f"--report {path} is not a file")
    if path.exists() and not overwrite:
        with path.open("rb") as file:
            if file.read(len(OPENING)) not in (b"", OPENING.encode()):
                raise InputError(
                    f"{path} holds something else; choose another --report, or add --overwrite"
                )


def write_report(path: Path, card: Scorecard, subject: Subject) -> None:
    """Write the page of a score, whole or not at all."""
    inputs = subject.examples.inputs
    levels = subject.levels
    sections: dict[str, Any] = {"columns": _column_rows(subject.examples)}
    if card.examples:
        sections["suspects"] = [_suspect(each, inputs, levels) for each in card.suspects()]
        if card.classes is None:
            sections["figure"] = _as_data_url(_scatter_plot(card.validation))
        else:
            sections["matrix"] = _confusion_matrix(card.confusions(), card.classes)
            sections["figure"] = _as_data_url(_reliability_diagram(card.validation))
    sentences = [line[0].upper() + line[1:] for line in headlines(card)]
    page = _template().render(
        sections, opening=OPENING, subject=subject, card=card, headlines=sentences, most=MOST_LISTED
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, page.encode(errors="backslashreplace"))


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fastvrf", "estimators"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(clipped=truncated, percent=percent, thousands="{:,}".format)
    return environment.get_template("report.html.jinja")


def _column_rows(examples: Examples) -> list[tuple[str, str, str]]:
    """Each of a table's columns: its name, what it was taken for, and its range or values."""
    if not isinstance(examples.inputs, TypedTable):
        return []
    used = [(c.name, c.describe(), c.extent()) for c in examples.inputs.schema.used]
    return used + [(name, f"not used: {reason}", "") for name, reason in examples.unused.items()]


def _confusion_matrix(counts: Counter[tuple[int, int]], classes: Sequence[str]) -> _ConfusionMatrix:
    """The matrix of the most confused classes, from the counts of (true, predicted) pairs."""
    sizes: Counter[int] = Counter()
    for (truth, _), count in counts.items():
        sizes[truth] += count
    mistakes_first = sorted(counts, key=lambda pair: (pair[0] == pair[1], -counts[pair]))
    involved = list(dict.fromkeys(number for pair in mistakes_first for number in pair))
    shown = sorted(involved[:MOST_CLASSES])
    rows = []
    for truth in shown:
        name = classes[truth]
        if len(name) > LONGEST_NAME:
            name = name[:LONGEST_NAME] + "…"
        rows.append(_MatrixRow(name, sizes[truth], [counts[truth, guess] for guess in shown]))
    return _ConfusionMatrix(rows, len(involved))


def _reliability_diagram(validation: Validation) -> Figure:
    """A figure of accuracy against confidence."""
    bins = bin_by_confidence(
        torch.from_numpy(validation.confidence),
        torch.from_numpy(validation.truth == validation.predicted),
        torch.from_numpy(validation.copies),
    )
    figure, [axes] = new_figure(1)
    draw_diagonal(axes)
    draw_bins(axes, bins, f"this model: ECE {bins.ece:.1f}%", "C0")
    axes.legend(fontsize="small", loc="upper left")
    return figure


def _scatter_plot(validation: Validation) -> Figure:
    """A figure of the first output's labels against its predictions."""
    step = math.ceil(len(validation.truth) / MOST_POINTS)
    truth = validation.truth[::step, 0]
    predicted = validation.predicted[::step, 0]
    figure, [axes] = new_figure(1)
    axes.axline((truth[0], truth[0]), slope=1, color="0.6", linewidth=1, linestyle=":")
    axes.scatter(predicted, truth, 12, alpha=0.6, linewidths=0)
    axes.set_xlabel("prediction")
    axes.set_ylabel("label")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(lambda value, _: plain_number(value, 10))
    axes.locator_params(nbins=5)
    return figure


def _suspect(suspect: dict[str, Any], inputs: Inputs, levels: Levels) -> _Suspect:
    """One of a scorecard's suspects, with a photo's thumbnail or a row's first cells."""
    row = suspect["example"]
    thumbnail = _thumbnail(inputs[row], levels) if isinstance(inputs, list) else None
    cells = _first_cells(inputs, row) if isinstance(inputs, TypedTable) else []
    return _Suspect(suspect["input"], describe_suspect(suspect), thumbnail, cells)


def _first_cells(table: TypedTable, row: int) -> list[str]:
    """A row's first values, each after its column's name."""
    return [
        f"{column.name}: {column.show(table.frame[column.name].iloc[row])[:LONGEST_CELL]}"
        for column in table.schema.used[:MOST_COLUMNS]
    ]


def _thumbnail(path: Path, levels: Levels) -> str:
    """A small JPEG of an image file, as a data URL."""
    image = decode(path, str(path), THUMBNAIL, levels)
    content = io.BytesIO()
    ImageOps.contain(image, (THUMBNAIL, THUMBNAIL)).save(content, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()


def _as_data_url(figure: Figure) -> str:
    """A figure's PNG, as a data URL."""
    content = io.BytesIO()
    figure.savefig(content, format="png")
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
