"""The labels in a user's file: their classes, and what seems amiss with them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from fastvrf.tables.cells import is_missing, loose_key
from fastvrf.tables.columns import Number
from fastvrf.tables.messages import Note, quoted_list, truncated
from fastvrf.tables.schema import TypedTable
from fastvrf.tables.spelling import BOOLEANS
from fastvrf.tables.task import WHOLE

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NO_LABEL = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "?"}  # "none" and "-" may be


def missing_classes(labels: Sequence[str], known: Sequence[str]) -> list[str]:
    """The labels that say that a row has none. Beside a code such as EU, NA is one too."""
    distinct = set(labels)
    has_codes = any(re.fullmatch("(?!NA|NO|OK)[A-Z]{2}", label) for label in distinct)
    classes = {*known, "NA"} if has_codes else {*known}
    return [label for label in distinct - classes if label.casefold() in _NO_LABEL]


def as_classes(
    labels: Sequence[str], known: Sequence[str], merge_case: bool, note: Note
) -> np.ndarray:
    """Return the labels as classes, merging the spellings of one whole number or truth value."""
    commonest_first = [label for label, _ in Counter(labels).most_common()]
    spelled = {label: label for label in known}
    for group in _group_spellings([*known, *commonest_first], merge_case):
        chosen = group[0] if group[0] in spelled else min(group, key=len)
        spelled = dict.fromkeys(group, chosen) | spelled
        if others := [label for label in group if spelled[label] != label]:
            note(f"Merged the labels {quoted_list(others)} into {truncated(chosen)!r}.")
    classes = sorted({*spelled.values()})
    if pairs := [g for g in _group_spellings(classes, True) if len(g) > 1 and not {*g} <= {*known}]:
        shown = "; ".join(map(quoted_list, pairs[:5])) + "; …" * (len(pairs) > 5)
        note(
            f"warning: some classes differ only in case or by a final period ({shown}); "
            "--merge-case makes each one"
        )
    if doubtful := [label for label in _maybe_missing(classes) if label not in known]:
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


def are_copies(frame: pd.DataFrame, labels: np.ndarray) -> np.ndarray:
    """Which rows repeat an earlier one, in every feature and in the label."""
    hashes = pd.util.hash_pandas_object(frame, index=False, categorize=False).to_numpy()
    return pd.DataFrame({"row": hashes, "label": labels}).duplicated().to_numpy()


def leaks(table: TypedTable, labels: np.ndarray, copies: int) -> Iterator[str]:
    """The columns that are the label by another name, or in other units.

    Args:
        table: the examples' features.
        labels: their classes or targets.
        copies: how many rows repeat another, and so say nothing new of a column of many values.
    """
    frame = table.frame
    if labels.dtype.kind == "f":
        numbers = frame[[c.name for c in table.schema.used if isinstance(c, Number)]]
        with np.errstate(all="ignore"):
            likeness = numbers.corrwith(pd.Series(labels, frame.index)).abs()
        yield from likeness.index[(likeness > 0.9999) & (numbers.count() >= 6)]
        return
    codes, classes = pd.factorize(labels)
    for name, column in frame.items():
        values, distinct = pd.factorize(column, use_na_sentinel=False)
        rows = len(labels) - (copies if len(distinct) > 2 * len(classes) else 0)
        recur = rows >= max(2 * len(distinct), len(distinct) + 6)  # or it is chance
        if recur and len(np.unique(values * len(classes) + codes)) == len(distinct):
            yield name


def _group_spellings(labels: Sequence[str], loosely: bool) -> list[list[str]]:
    """Group the spellings of one whole number, truth value or, if ``loosely``, word."""
    groups: dict[str, list[str]] = {}
    for label in dict.fromkeys(labels):
        form = loose_key(label) if loosely else label
        if whole := WHOLE.fullmatch(label):
            form = whole[1]
        elif label.casefold() in BOOLEANS:
            form = label.casefold()
        groups.setdefault(form, []).append(label)
    return [*groups.values()]


def _maybe_missing(classes: Sequence[str]) -> list[str]:
    """The classes that may mean a missing label; none if all are codes, such as EU and NA."""
    codes = len(classes) > 1 and all(re.fullmatch("[A-Z]{2,5}", label) for label in classes)
    return [] if codes else [label for label in classes if is_missing(label)]
