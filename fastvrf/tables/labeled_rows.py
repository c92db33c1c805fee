"""The rows of a file's table that have a label, with that label parsed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastvrf.errors import InputError
from fastvrf.tables.cells import Cells, cell_texts
from fastvrf.tables.columns import Number
from fastvrf.tables.labels import as_classes, missing_classes
from fastvrf.tables.limits import require_small_file
from fastvrf.tables.messages import quoted_list, truncated
from fastvrf.tables.other_rows import count_footer_rows, find_header_rows
from fastvrf.tables.read.table import NO_HEADER_ADVICE, Table
from fastvrf.tables.spelling import NUMBER_LIKE
from fastvrf.tables.task import CLASSIFICATION, REGRESSION, guess_task


class Roles(NamedTuple):
    """What a user has said of the labels and the columns."""

    label: str | None = None
    task: str | None = None
    merge_case: bool = False
    id: str | None = None
    kinds: Mapping[str, str] = {}  # text, category, ignore or keep
    for_run: bool = False  # whether a trained run is to take the rows, as plain numbers
    known: Sequence[str] = ()  # a fitted model's classes
    to_learn: bool = False  # whether a fitted model is to learn the rows, and not be scored


class LabeledRows(NamedTuple):
    """Each part is indexed by the rows' numbers."""

    cells: pd.DataFrame  # of the features, not yet parsed
    labels: pd.Series  # class names, or real targets
    own_names: pd.Series | None

    @property
    def targets(self) -> pd.Series | None:
        """The labels if they are regression targets."""
        return self.labels if self.labels.dtype.kind == "f" else None


def read_labeled_rows(
    table: Table,
    places: Mapping[str, int],
    words: Sequence[str],
    target: int,
    own: int | None,
    roles: Roles,
) -> LabeledRows:
    """Read the rows that have a label. Faults of the labels are left in the table's findings.

    Args:
        table: the file.
        places: of the features' columns, by the names that they are to have.
        words: the features to read as strings, even if they look like numbers.
        target: the place of the labels.
        own: that of the rows' names, if there are any.
        roles: what the user has said.
    """
    require_small_file(0, len(places), table.path)
    table.spelling.merge_case = roles.merge_case
    beside = [target] if own is None else [target, own]
    every = table.read(
        [*places.values(), *beside],
        as_words={*beside, *(places[name] for name in words)},
        check_rows=lambda rows: require_small_file(rows, len(places), table.path),
    )
    is_header = find_header_rows(every, [table.names[place] for place in every])
    table.findings.warn_of_rows(every.index[is_header], "part of a header, and so left out")
    given = every[target][~is_header].rename(table.names[target])
    texts = pd.Series(cell_texts(given), given.index, object, given.name)
    _refuse_row_as_header(table, target, texts)
    if places and (footer := count_footer_rows(every[[*places.values()]], texts)):
        table.findings.warn_of_rows(texts.index[-footer:], "only a remark, and so left out")
        texts = texts.iloc[:-footer]
    labels = _parse_labels(table, texts, roles)
    if len(labels) < len(every):
        every = every.loc[labels.index]
    cells = every[[*places.values()]].set_axis([*places], axis=1)
    return LabeledRows(cells, labels, None if own is None else every[own])


def _parse_labels(table: Table, texts: pd.Series, roles: Roles) -> pd.Series:
    """Parse the labels as classes or as targets, and leave out those that are missing."""
    findings = table.findings
    try:
        task = roles.task or guess_task(texts.tolist(), str(texts.name), table.path, findings.note)
    except InputError as error:  # it is raised with the features' faults
        findings.faults.append(str(error))
        task = REGRESSION
    if task == CLASSIFICATION:
        texts = _without(texts, texts.isin(missing_classes(texts.tolist(), roles.known)), table)
        classes = as_classes(texts.tolist(), roles.known, roles.merge_case, findings.note)
        return pd.Series(classes, texts.index, object, texts.name)
    findings.advice = "; for classes, add --task classification" if roles.task is None else ""
    cells = Cells(texts)
    target = Number(cells.name)
    target.settle(cells, table.spelling)
    numbers = target.parse(cells, table.spelling)
    findings.advice = ""
    return _without(pd.Series(numbers, texts.index, name=texts.name), np.isnan(numbers), table)


def _without(labels: pd.Series, is_missing: pd.Series | np.ndarray, table: Table) -> pd.Series:
    """Drop the missing labels and tell the user, or raise if all are."""
    if is_missing.all():
        table.findings.refuse_faults()
        raise InputError(f"no row of {table.path} has a label")
    if is_missing.any():
        table.findings.note(
            f"Left out {is_missing.sum():,} of the rows, which have no label; "
            f"the first is row {labels.index[is_missing.argmax()]}."
        )
    return labels[~is_missing]


def _refuse_row_as_header(table: Table, target: int, labels: pd.Series) -> None:
    """Refuse a header that looks like an example: it has numbers, and one of the labels."""
    name = table.names[target]
    others = table.names[:target] + table.names[target + 1 :]
    numbered = table.names == [str(place) for place in range(len(table.names))]
    doubtful = table.header_row and not numbered and any(map(NUMBER_LIKE.fullmatch, others))
    if doubtful and table.records is None and (labels == name).any():
        raise InputError(
            f"row {table.header_row} of {table.path}, which has {quoted_list(table.names)}, looks "
            f"like an example{NO_HEADER_ADVICE}, or else rename {truncated(name)!r}"
        )
