"""The tables that experiments return, and the wording of their cells."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fastvrf.evaluation.scoring import Score
from fastvrf.evaluation.stored_run import RunEvaluator
from fastvrf.evaluation.uncertainty import score_uncertainty

DIGITS = {"accuracy": 2, "mse": 4}
REGRESSION_COLUMNS = ("MSE", "coverage, %", "NLL")


class Table(NamedTuple):
    """Column names, and rows of cells in Markdown."""

    head: Sequence[str]
    rows: Sequence[Sequence[str]]


def shape_names(shapes: Sequence[tuple[int, int]]) -> list[str]:
    """Word each pair of a way and a shot."""
    return [f"{way:,}-way {shot}-shot" for way, shot in shapes]


def mean(score: Score) -> str:
    """Word a score alone."""
    return f"{score.mean:.{_digits(score)}f}"


def with_interval(score: Score) -> str:
    """Word a score with its 95% interval."""
    return f"{mean(score)} ± {score.ci95:.{_digits(score)}f}"


def against(score: Score, baseline: Score) -> str:
    """Word a score with its paired difference from a baseline, unless it is that baseline."""
    if score is baseline:
        return with_interval(score)
    difference = score - baseline
    digits = _digits(score)
    gap = f"{difference.mean:+.{digits}f} ± {difference.ci95:.{digits}f}"
    return f"{mean(score)} ({_with_minus_sign(gap)})"


def paired_rows(scores: dict[str, list[Score]]) -> list[list[str]]:
    """Make a row for each model, with its differences from the first model's scores."""
    baselines = next(iter(scores.values()))
    return [[name, *map(against, own, baselines)] for name, own in scores.items()]


def regression_cells(evaluator: RunEvaluator) -> list[str]:
    """Score a run for ``REGRESSION_COLUMNS``. A method with no variance has only an error."""
    shape = evaluator.shape()
    score = evaluator.score(shape)
    band = score_uncertainty(evaluator, evaluator.model, shape, len(score.each))
    if not band:
        return [with_interval(score), "", ""]
    return [with_interval(score), f"{band['coverage']:.1f}", _with_minus_sign(f"{band['nll']:.2f}")]


def _digits(score: Score) -> int:
    """Return the usual number of decimals, or more if the interval would be shown as zero."""
    needed = -math.floor(math.log10(score.ci95)) if score.ci95 > 0 else 0
    return max(DIGITS[score.metric], needed)


def _with_minus_sign(number: str) -> str:
    return number.replace("-", "−")
