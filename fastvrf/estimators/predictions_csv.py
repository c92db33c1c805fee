"""The CSV files of ``fastvrf predict`` and ``fastvrf suggest``."""

import csv
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

import numpy as np

from fastvrf._files import replacing
from fastvrf.errors import InputError
from fastvrf.estimators.classifier import FewShotClassifier
from fastvrf.estimators.encoder import FeatureBatch
from fastvrf.estimators.loading import Estimator
from fastvrf.estimators.regressor import FewShotRegressor
from fastvrf.estimators.suggestions import shortlist_of_batches

REJECTED = "none of these"
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_HEADER = re.compile(rb"(input,prediction,(confidence|std)(,prediction_\d+,\2_\d+)*\n)?")
_Answer = list[tuple[str, str]]  # one input's predictions, each with its confidence or its std


def write_predictions(
    model: Estimator, batches: Iterable[FeatureBatch], file: TextIO, top: int, reject: float | None
) -> int:
    """Write a row for each input, and return their number.

    Args:
        model: the fitted estimator.
        batches: its encoded inputs. Nothing is written until the first has been answered.
        file: where to write.
        top: how many classes to give.
        reject: the rate at which to answer "none of these", if at all.
    """
    if isinstance(model, FewShotClassifier):
        names = [_as_text(str(name)) for name in model.classes_]
        answer = partial(_class_answers, model, names, top, reject)
        return _write_rows(file, batches, answer, "confidence")
    if top > 1 or reject is not None:
        raise InputError("--top and --reject are for classes, and this is a regression model")
    return _write_rows(file, batches, partial(_regression_answers, model), "std")


def write_suggestions(
    model: Estimator, batches: Iterable[FeatureBatch], file: TextIO, count: int
) -> None:
    """Write the predictions of the inputs that the model suggests, with any runner-up class."""
    candidates = shortlist_of_batches(model.certainty, batches, count)
    chosen = [] if candidates is None else [candidates.rows(model.suggest(candidates, count))]
    top = 2 if isinstance(model, FewShotClassifier) else 1
    write_predictions(model, chosen, file, top, reject=None)


@contextmanager
def open_output(path: Path | None, overwrite: bool) -> Iterator[TextIO]:
    """Open a file that appears whole or not at all, or with no path the standard output.

    Without ``overwrite``, it replaces only earlier predictions.
    """
    if path is None:
        yield sys.stdout
        return
    if path.exists() and not path.is_file():
        raise InputError(f"--out {path} is not a file; without --out, rows go to standard output")
    if path.exists() and not overwrite and not _is_predictions_or_empty(path):
        raise InputError(f"{path} holds something else; choose another --out, or add --overwrite")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        yield file


def _write_rows(
    file: TextIO,
    batches: Iterable[FeatureBatch],
    answer: Callable[[FeatureBatch], list[_Answer]],
    uncertainty: str,
) -> int:
    """Write a header and the answers, and count them. ``uncertainty`` names every second column."""
    writer = csv.writer(file, lineterminator="\n")
    quoting_writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    rows = 0
    for batch in batches:
        answers = answer(batch)
        if not rows:
            writer.writerow(_header(len(answers[0]), uncertainty))
        for name, pairs in zip(batch.names, answers, strict=True):
            row = [_as_text(name), *(cell for pair in pairs for cell in pair)]
            has_return = "\r" in "".join(row)  # which csv would leave bare
            (quoting_writer if has_return else writer).writerow(row)
        rows += len(batch.names)
    if not rows:
        raise InputError("the inputs hold nothing to predict")
    return rows


def _header(predictions: int, uncertainty: str) -> list[str]:
    names = ["input", "prediction", uncertainty]
    for rank in range(2, predictions + 1):
        names += [f"prediction_{rank}", f"{uncertainty}_{rank}"]
    return names


def _class_answers(
    model: FewShotClassifier, names: list[str], top: int, reject: float | None, batch: FeatureBatch
) -> list[_Answer]:
    """Each input's likeliest classes. Those of a rejected one follow "none of these"."""
    places, probabilities = model.most_probable(batch, top)
    answers = [
        [(names[place], f"{probability:.6g}") for place, probability in zip(*row, strict=True)]
        for row in zip(places.tolist(), probabilities.tolist(), strict=True)
    ]
    if reject is not None:
        for row in np.flatnonzero(model.reject(batch, reject)):
            answers[row] = [(REJECTED, ""), *answers[row][:-1]]
    return answers


def _regression_answers(model: FewShotRegressor, batch: FeatureBatch) -> list[_Answer]:
    """Each input's mean and standard deviation, for each output."""
    moments = np.stack(model.predict(batch, return_std=True), -1).reshape(-1, model.n_outputs_, 2)
    return [[(f"{mean:.12g}", f"{std:.6g}") for mean, std in row] for row in moments.tolist()]


def _as_text(text: str) -> str:
    """The text as a cell: with an apostrophe first, if a spreadsheet would take it as a formula."""
    text = text.encode(errors="backslashreplace").decode()  # a file name need not be UTF-8
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def _is_predictions_or_empty(path: Path) -> bool:
    """Whether a file is empty, or has our columns and no others."""
    with path.open("rb") as file:
        return bool(_HEADER.fullmatch(file.readline(1 << 20)))
