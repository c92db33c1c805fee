"""A scorecard as one HTML page that needs no other file and runs no script."""

import base64
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

import pandas as pd
import torch
from matplotlib.figure import Figure
from PIL import ImageOps

from fastvrf._files import write_atomically
from fastvrf.data.io.cells import clipped, words
from fastvrf.data.io.images import decode
from fastvrf.data.io.levels import Levels
from fastvrf.errors import InputError
from fastvrf.estimators.core.intake import Inputs
from fastvrf.estimators.core.scorecard import Scorecard
from fastvrf.estimators.files.wording import headlines, percent, verdict
from fastvrf.evaluation.calibration import binned
from fastvrf.evaluation.figures.canvas import panels
from fastvrf.evaluation.figures.reliability import draw_bins, draw_diagonal

MOST_CLASSES, MOST_POINTS, MOST_COLUMNS, THUMBNAIL = 30, 2000, 8, 128
OPENING = '<!doctype html><html lang="en"><meta name="generator" content="fastvrf">'
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 62rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin: 2rem 0 0 } h2 + p, small { color: #56606e } h2 + p { margin-top: 0 }
.lead { font-size: 1.25rem; font-weight: 600 } img { max-width: 100% } .wide { overflow-x: auto }
table { border-collapse: collapse } th, td { padding: .2rem .7rem; text-align: right }
tr { border-bottom: 1px solid #e2e6ec } tr > :first-child, .text td { text-align: left }
.matrix { font-size: 13px; white-space: nowrap } .matrix tr { border: 0 }
.matrix td { text-align: center; padding: .15rem; min-width: 1.3rem; border: 1px solid #e2e6ec }
.matrix th { font-weight: 400; padding: .15rem; text-align: right }
.matrix thead th { writing-mode: sideways-lr; text-align: left }
"""


def require_replaceable(path: Path, overwrite: bool) -> None:
    """Unasked, a report replaces only an earlier one."""
    if path.exists() and not path.is_file():
        raise InputError(f"--report {path} is not a file")
    if path.exists() and not overwrite:
        with path.open("rb") as file:
            if file.read(len(OPENING)) not in (b"", OPENING.encode()):
                raise InputError(
                    f"{path} holds something else; choose another --report, or add --overwrite"
                )


def write_report(path: Path, title: str, card: Scorecard, inputs: Inputs, levels: Levels) -> None:
    """``levels`` are the model's, for images of more than 8 bits."""
    lead, *rest = (escape(line[0].upper() + line[1:]) for line in headlines(card))
    parts = [
        OPENING,
        '<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>",
        f'<p class="lead">{lead}</p>',
        *(f"<p>{line}.</p>" for line in rest),
    ]
    if card.examples:
        parts += _quantity(card) if card.classes is None else _classes(card, card.classes)
        parts += _suspects(card, inputs, levels)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, "\n".join([*parts, "</html>\n"]).encode(errors="backslashreplace"))


def _classes(card: Scorecard, classes: Sequence[str]) -> Iterator[str]:
    yield from _confusion_matrix(card.confusions(), classes)
    truth, predicted, confidence = map(torch.from_numpy, card.validation[:3])
    bins = binned(confidence, truth == predicted, torch.from_numpy(card.validation.copies))
    figure, [axes] = panels(1)
    draw_diagonal(axes)
    draw_bins(axes, bins, f"this model: ECE {bins.ece:.1f}%", "C0")
    axes.legend(fontsize="small", loc="upper left")
    yield _heading(
        "Reliability diagram",
        "On the dotted line, answers are right as often as their confidence says. "
        "A marker's area is its share of the examples.",
    )
    yield _figure(figure, "accuracy against confidence")
    yield _heading(
        "Each class",
        "Recall is the share of its examples that were found; precision, the share of the answers "
        "naming it that were right. The weakest come first.",
    )
    yield "<table>" + _row(["class", "examples", "recall", "precision"], "th")
    for result in sorted(card.per_class(), key=lambda result: result["recall"]):
        shares = map(percent, (result["recall"], result["precision"]))
        yield _row([escape(clipped(result["class"])), f"{result['examples']:,}", *shares])
    yield "</table>"


def _confusion_matrix(pairs: Counter[tuple[int, int]], classes: Sequence[str]) -> Iterator[str]:
    sizes: Counter[int] = Counter()
    for (truth, _), count in pairs.items():
        sizes[truth] += count
    ranked = sorted(pairs, key=lambda pair: (pair[0] == pair[1], -pairs[pair]))
    involved = [*dict.fromkeys(number for pair in ranked for number in pair)]
    shown = sorted(involved[:MOST_CLASSES])
    names = [escape(classes[n][:40] + "…" * (len(classes[n]) > 40)) for n in shown]
    some = f" These are the {len(shown)} most confused of {len(involved):,} classes."
    text = "Each row is a true class, and each column a predicted one."
    yield _heading("Confusion matrix", text + some * (len(shown) < len(involved)))
    yield f'<div class="wide"><table class="matrix"><thead>{_row(["", *names], "th")}</thead>'
    for truth, name in zip(shown, names, strict=True):
        yield f"<tr><th>{name}"
        for predicted in shown:
            count, color = (
                pairs[truth, predicted],
                "70 130 210" if truth == predicted else "235 110 60",
            )
            depth = count and 0.15 + 0.55 * count / sizes[truth]
            yield f'<td style="background: rgb({color} / {depth:.2f})">{count or ""}'
    yield "</table></div>"


def _quantity(card: Scorecard) -> Iterator[str]:
    step = -(-len(card.validation.truth) // MOST_POINTS)
    truth, predicted = card.validation.truth[::step, 0], card.validation.predicted[::step, 0]
    figure, [axes] = panels(1)
    axes.axline((truth[0], truth[0]), slope=1, color="0.6", linewidth=1, linestyle=":")
    axes.scatter(predicted, truth, 12, alpha=0.6, linewidths=0)
    axes.set(xlabel="prediction", ylabel="label")
    yield _heading("Labels against predictions", "A perfect prediction is on the dotted line.")
    yield _figure(figure, "labels against predictions")


def _suspects(card: Scorecard, inputs: Inputs, levels: Levels) -> Iterator[str]:
    suspects = card.suspects()
    text = "Check these labels first: the model is surest that they are wrong, though it may err."
    yield _heading("Most likely mislabeled", text if suspects else "No label stands out.")
    yield '<table class="text">'
    for suspect in suspects:
        said = f"{escape(suspect['input'])}<br><small>{escape(verdict(suspect))}</small>"
        yield _row([said, _glimpse(inputs, suspect["example"], levels)])
    yield "</table>"


def _glimpse(inputs: Inputs, row: int, levels: Levels) -> str:
    """A photo's thumbnail, or a row's first cells."""
    if isinstance(inputs, list):
        image, content = decode(inputs[row], str(inputs[row]), THUMBNAIL, levels), io.BytesIO()
        ImageOps.contain(image, (THUMBNAIL, THUMBNAIL)).save(content, "JPEG", quality=85)
        return _image(content, "jpeg", "the example")
    if not isinstance(inputs, pd.DataFrame):
        return ""
    cells = inputs.iloc[row, :MOST_COLUMNS]
    shown = (f"{name}: {cell[:300]}" for name, cell in zip(cells.index, words(cells), strict=True))
    return escape(" · ".join(shown))


def _heading(title: str, text: str) -> str:
    return f"<h2>{title}</h2><p>{text}</p>"


def _row(cells: Iterable[str], tag: str = "td") -> str:
    return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in cells) + "</tr>"


def _figure(figure: Figure, description: str) -> str:
    figure.savefig(content := io.BytesIO(), format="png")
    return _image(content, "png", description)


def _image(content: io.BytesIO, kind: str, description: str) -> str:
    data = base64.b64encode(content.getvalue()).decode()
    return f'<img src="data:image/{kind};base64,{data}" alt="{description}">'
