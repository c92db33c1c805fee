"""The labels in a user's file: classes or quantities, and what seems amiss with them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from fastvrf.errors import InputError
from fastvrf.tables.cells import BOOLEANS, MISSING, NUMBER_LIKE
from fastvrf.tables.messages import Note, quoted_list, truncated

_WHOLE = re.compile(r"([+-]?\d+)(?:[.,]0{1,2})?")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def guess_task(labels: Sequence[str], source: object, note: Note) -> str:
    """Guess classification or regression from the labels, or raise if they could be either."""
    counts = Counter(
        {cell: n for cell, n in Counter(labels).items() if NUMBER_LIKE.fullmatch(cell)}
    )
    if 2 * counts.total() <= sum(label.casefold() not in MISSING for label in labels):
        return "classification"
    whole = [_WHOLE.fullmatch(label) for label in counts]
    repeated = 5 * list(counts.values()).count(1) <= len(counts)
    if not all(whole):
        if repeated:
            note(
                f"warning: the labels have fractions, so they are taken for a regression target, "
                f"but only {len(counts):,} values occur; if they are codes, add "
                "--task classification"
            )
        return "regression"
    values = {int(match[1]) for match in whole if match}
    if repeated or (min(values) in (0, 1) and max(values) - min(values) == len(values) - 1):
        return "classification"
    raise InputError(
        f"the labels in {source} are whole numbers, many of them seen once, so they may be classes "
        "or regression targets; add --task classification or --task regression"
    )


def as_classes(
    labels: Sequence[str], known: Sequence[str], merge_case: bool, note: Note
) -> np.ndarray:
    """Return the labels as classes, merging the spellings of one whole number or truth value."""
    counts, spelled = Counter(labels), {label: label for label in known}
    for group in _group_spellings(
        [*known, *(label for label, _ in counts.most_common())], merge_case
    ):
        chosen = group[0] if group[0] in spelled else min(group, key=len)
        spelled = dict.fromkeys(group, chosen) | spelled
        if others := [label for label in group if spelled[label] != label]:
            note(f"Merged the labels {quoted_list(others)} into {truncated(chosen)!r}.")
    classes = sorted({*spelled.values()})
    if pairs := [g for g in _group_spellings(classes, True) if len(g) > 1 and not {*g} <= {*known}]:
        shown = "; ".join(map(quoted_list, pairs[:5])) + "; …" * (len(pairs) > 5)
        note(f"warning: some classes differ only in case ({shown}); --merge-case makes each one")
    if doubtful := [label for label in _likely_missing(classes) if label not in known]:
        note(
            f"warning: {quoted_list(doubtful)} may stand for a missing label, but is taken for a "
            "class; to leave those rows out, empty their labels"
        )
    return np.array([spelled[label] for label in labels], object)


def as_values(labels: np.ndarray) -> np.ndarray:
    """Convert labels to integers or booleans, if all are written as Python writes those."""
    distinct = {*labels}
    if distinct <= {"True", "False"}:
        return labels == "True"
    return labels.astype(np.int64) if all(map(_INTEGER.fullmatch, distinct)) else labels


def leaks(frame: pd.DataFrame, kinds: Mapping[str, str], labels: np.ndarray) -> Iterator[str]:
    """The columns that are the label by another name, or in other units."""
    if labels.dtype.kind == "f":
        numbers = frame[[name for name, kind in kinds.items() if kind == "number"]]
        with np.errstate(all="ignore"):
            likeness = numbers.corrwith(pd.Series(labels, frame.index)).abs()
        yield from likeness.index[(likeness > 0.9999) & (numbers.count() >= 6)]
        return
    codes, classes = pd.factorize(labels)
    for name in frame:
        values, distinct = pd.factorize(frame[name], use_na_sentinel=False)
        repeated = len(labels) >= max(2 * len(distinct), len(distinct) + 6)  # or it is chance
        if repeated and len(np.unique(values * len(classes) + codes)) == len(distinct):
            yield name


def _group_spellings(labels: Sequence[str], any_case: bool) -> list[list[str]]:
    """Group the spellings of one whole number, truth value or, with ``any_case``, word."""
    groups: dict[str, list[str]] = {}
    for label in dict.fromkeys(labels):
        folded, whole = label.casefold(), _WHOLE.fullmatch(label)
        form = whole[1] if whole else folded if any_case or folded in BOOLEANS else label
        groups.setdefault(form, []).append(label)
    return [*groups.values()]


def _likely_missing(classes: Sequence[str]) -> list[str]:
    """The classes that may mean a missing label; none if all are codes, such as EU and NA."""
    codes = len(classes) > 1 and all(re.fullmatch("[A-Z]{2,5}", label) for label in classes)
    return [] if codes else [label for label in classes if label.casefold() in MISSING]
