"""Whether labels are classes or a quantity. Their values decide, and their name breaks a tie."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from fastvrf.errors import InputError
from fastvrf.tables.cells import is_missing
from fastvrf.tables.messages import Note, truncated
from fastvrf.tables.spelling import NUMBER_LIKE, is_number

CLASSIFICATION, REGRESSION = "classification", "regression"
WHOLE = re.compile(r"([+-]?\d{1,300})(?:[.,]0{1,2})?")
FEW = 10  # different whole numbers, which are classes if they recur
DENSE = 0.9  # the share of the numbers from 0 or 1 that numbered classes use
_MEASURE = re.compile(r"-?\d[\d.,:]* ?[^\W\d]{0,8}")
SMOOTH = 2.5  # standard errors of correlation between the counts of neighboring numbers
_CLASS_NAME = re.compile(
    r"(?i:class|label|categor|type|kind|species|group|cluster|code|(^|[\W_])id$)|[a-z](Id|ID)$"
)


def guess_task(labels: Sequence[str], name: str, source: object, note: Note) -> str:
    """Guess classification or regression, or raise if the labels could as well be either.

    Args:
        labels: the cells.
        name: of their column.
        source: what a message calls their file.
        note: is told of a guess that may well be wrong.
    """
    filled = {cell: count for cell, count in Counter(labels).items() if not is_missing(cell)}
    numbers = {c: n for c, n in filled.items() if NUMBER_LIKE.fullmatch(c) or is_number(c)}
    if 2 * sum(numbers.values()) <= sum(filled.values()):
        _refuse_measures(filled, source)
        return CLASSIFICATION
    counts: Counter[int] = Counter()
    for cell, count in numbers.items():
        whole = WHOLE.fullmatch(cell)
        if whole is None:
            _warn_if_codes(np.array(list(numbers.values())), note)
            return REGRESSION
        counts[int(whole[1])] += count
    if any(re.match(r"0\d\d", cell) for cell in numbers):
        return CLASSIFICATION
    return _task_of_whole_numbers(counts, bool(_CLASS_NAME.search(name)), source, note)


def _task_of_whole_numbers(
    counts: Counter[int], is_named_class: bool, source: object, note: Note
) -> str:
    """Judge whole numbers by how many there are, and how often each occurs."""
    values = sorted(counts)
    sizes = np.array([counts[value] for value in values])
    are_numbered = values[0] in (0, 1) and len(values) > DENSE * (values[-1] - values[0])
    if len(values) <= FEW and (_recur(sizes) or are_numbered):
        return CLASSIFICATION
    if is_named_class and _are_even(sizes) and (_recur(sizes) or are_numbered):
        return CLASSIFICATION
    if _recur(sizes) or (are_numbered and is_named_class):
        return _task_of_many_recurring(values, sizes, are_numbered, is_named_class, note)
    are_mostly_different = len(values) > max(FEW, 0.75 * sizes.sum())
    if are_mostly_different or _are_smooth(sizes) or not is_named_class:
        return REGRESSION
    raise InputError(
        f"the labels in {source} are whole numbers, many of them seen once, so they may be "
        "classes or regression targets; add --task classification or --task regression"
    )


def _task_of_many_recurring(
    values: list[int], sizes: np.ndarray, are_numbered: bool, is_named_class: bool, note: Note
) -> str:
    """Judge many whole numbers that recur, and tell the user, for either guess may be wrong."""
    if are_numbered and is_named_class:  # they are smooth too if they are in the order of size
        are_classes = True
    elif _are_even(sizes):  # as a set of few shots is, but so is a grid of doses
        steps = set(np.diff(values))
        is_grid = len(steps) == 1 and steps != {1}
        are_classes = sizes.min() > 2 and not is_grid
    else:
        are_classes = (are_numbered or is_named_class) and not _are_smooth(sizes)
    opening = f"The labels are {len(values):,} whole numbers that recur, and are taken for"
    if are_classes:
        note(f"{opening} classes; if they are a quantity, add --task regression.")
        return CLASSIFICATION
    note(f"{opening} a regression target; if they are codes, add --task classification.")
    return REGRESSION


def _refuse_measures(counts: dict[str, int], source: object) -> None:
    """Refuse many different labels such as "70.3 kg" or "3:41:07", which are hardly classes."""
    measures = [cell for cell in counts if _MEASURE.fullmatch(cell)]
    if len(measures) > max(FEW, len(counts) / 2) and not _recur(np.array(list(counts.values()))):
        raise InputError(
            f"the labels in {source}, such as {truncated(measures[0])!r}, look like a quantity; "
            "write them as plain numbers or, if they are classes, add --task classification"
        )


def _are_even(sizes: np.ndarray) -> bool:
    """Whether the labels' counts differ far less than chance would make them."""
    return bool(sizes.var() <= sizes.mean() / 4)


def _recur(sizes: np.ndarray) -> bool:
    """Whether four in five of the different labels are seen more than once."""
    return bool(5 * np.sum(sizes == 1) <= len(sizes))


def _are_smooth(sizes: np.ndarray) -> bool:
    """Whether neighboring numbers are about as common, as those of a quantity are."""
    deviations = sizes - sizes.mean()
    likeness = deviations[1:] @ deviations[:-1]
    return bool(likeness * math.sqrt(len(sizes)) > SMOOTH * (deviations @ deviations))


def _warn_if_codes(sizes: np.ndarray, note: Note) -> None:
    """Warn of labels with fractions that are few and recur, as codes such as 250.01 would."""
    if _recur(sizes) and len(sizes) <= 10 * FEW:
        note(
            f"warning: the labels have fractions, so they are taken for a regression target, "
            f"but only {len(sizes):,} values occur; if they are codes, add --task classification"
        )
