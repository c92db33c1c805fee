"""The CSV files of ``fastvrf predict`` and ``fastvrf suggest``."""

import csv
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np
import torch
from torch import Tensor

from fastvrf._files import replacing
from fastvrf.errors import InputError
from fastvrf.estimators.base import least
from fastvrf.estimators.classifier import FewShotClassifier
from fastvrf.estimators.core.neighbors import stranger_test
from fastvrf.estimators.files.queries import Batch
from fastvrf.estimators.model import Estimator

NONE = "none of these"
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_HEADER = re.compile(rb"(input,prediction,(confidence|std)(,prediction_\d+,\2_\d+)*\n)?")
Answer = Callable[[Tensor], list[list[str]]]  # for each row, pairs of a prediction and its doubt


def write_predictions(
    model: Estimator, batches: Iterable[Batch], file: TextIO, top: int, reject: float | None
) -> int:
    """Returns the number of rows. Nothing is written until the first batch has been read."""
    answer, doubt = _answering(model, top, reject)
    writer, rows = csv.writer(file, lineterminator="\n"), 0
    quoting = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for batch in batches:
        answers = answer(batch.features)
        if not rows:
            endings = ["", *(f"_{rank}" for rank in range(2, len(answers[0]) // 2 + 1))]
            writer.writerow(
                ["input", *(name + e for e in endings for name in ("prediction", doubt))]
            )
        for name, cells in zip(batch.names, answers, strict=True):
            row = [as_text(name), *cells]
            (quoting if "\r" in "".join(row) else writer).writerow(row)  # csv would leave it bare
        rows += len(batch.names)
    if not rows:
        raise InputError("the inputs hold nothing to predict")
    return rows


def least_certain(model: Estimator, batches: Iterable[Batch], count: int) -> Iterator[Batch]:
    """One batch, of the inputs that the estimator's ``suggest`` would choose among them all."""
    kept, certainties = None, np.empty(0)
    for names, features, _ in batches:
        certainties = np.concatenate([certainties, model._certainty(features)])
        if kept is not None:
            names, features = [*kept.names, *names], torch.cat([kept.features, features])
        rows = least(certainties, count)
        kept, certainties = (
            Batch([names[row] for row in rows], features[rows], 1.0),
            certainties[rows],
        )
    if kept is not None:
        yield kept


def as_text(text: str) -> str:
    """With an apostrophe in front, if a spreadsheet would take it for a formula."""
    text = text.encode(errors="backslashreplace").decode()  # a file name need not be UTF-8
    risky = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if risky else text


@contextmanager
def open_output(path: Path | None, overwrite: bool) -> Iterator[TextIO]:
    """A file appears whole or not at all, and unasked it replaces only earlier predictions."""
    if path is None:
        yield sys.stdout
        return
    if path.exists() and not path.is_file():
        raise InputError(f"--out {path} is not a file; without --out, rows go to standard output")
    if path.exists() and not overwrite and not _is_disposable(path):
        raise InputError(f"{path} holds something else; choose another --out, or add --overwrite")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        yield file


def _answering(model: Estimator, top: int, reject: float | None) -> tuple[Answer, str]:
    predictor = model._predictor

    def quantities(features: Tensor) -> list[list[str]]:
        pairs = np.stack(predictor.mean_and_std(features), 2).tolist()
        return [
            [cell for mean, std in row for cell in (f"{mean:.12g}", f"{std:.6g}")] for row in pairs
        ]

    if not isinstance(model, FewShotClassifier):
        if top > 1 or reject is not None:
            raise InputError("--top and --reject are for classes, and this is a regression model")
        return quantities, "std"
    names = [as_text(str(name)) for name in model._learned_classes()]
    is_stranger = None if reject is None else stranger_test(predictor.solver, reject)

    def classes(features: Tensor) -> list[list[str]]:
        ranked = zip(
            *(part.tolist() for part in predictor.most_probable(features, top)), strict=True
        )
        rows = [
            [
                cell
                for number, chance in zip(*row, strict=True)
                for cell in (names[number], f"{chance:.6g}")
            ]
            for row in ranked
        ]
        for row in np.flatnonzero(is_stranger(features)) if is_stranger else ():
            rows[row] = [NONE, "", *rows[row][:-2]]
        return rows

    return classes, "confidence"


def _is_disposable(path: Path) -> bool:
    """Whether it is empty, or has our columns and no others."""
    with path.open("rb") as file:
        return bool(_HEADER.fullmatch(file.readline(1 << 20)))
