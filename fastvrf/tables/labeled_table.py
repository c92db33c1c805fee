"""A file's table of labeled examples, for a new model or for a fitted one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastvrf.errors import InputError
from fastvrf.tables.cells import cells_of
from fastvrf.tables.columns import Column, Unused
from fastvrf.tables.columns.unused import EMPTY, NAMES_ROWS
from fastvrf.tables.detection import KEEP, detect_columns, warn_of_choices
from fastvrf.tables.examples import are_examples
from fastvrf.tables.expected import Expected
from fastvrf.tables.frames import columns_for_run
from fastvrf.tables.labeled_rows import LabeledRows, Roles, read_labeled_rows
from fastvrf.tables.labels import are_copies, leaks
from fastvrf.tables.messages import Note, truncated
from fastvrf.tables.read.sheets import TableOptions
from fastvrf.tables.read.table import Table
from fastvrf.tables.row_names import has_usual_name
from fastvrf.tables.schema import Schema, TypedTable
from fastvrf.tables.task import CLASSIFICATION, REGRESSION

_GUESSED = f"{NAMES_ROWS}, it seems; if it is a feature, add --keep"
_CURE = "; --ignore leaves a column out, and --category takes its cells as words"


class Examples(NamedTuple):
    """Labeled inputs, from any kind of file."""

    inputs: Any  # as an estimator takes them
    labels: np.ndarray  # class names as objects, or real targets
    names: Sequence[str]
    label: str = ""  # the name of the column or the array that held the labels
    unused: Mapping[str, str] = {}  # a table's columns that are no features, and why

    @property
    def task(self) -> str:
        return REGRESSION if self.labels.dtype.kind == "f" else CLASSIFICATION


def read_for_new_model(path: Path, roles: Roles, reading: TableOptions, note: Note) -> Examples:
    """Read a table of examples for a new model, telling each column's kind from its cells."""
    table = Table(path, [roles.label or "label"], 0, reading, note)
    target = _find_label(table, roles.label or ("label" if reading.header else table.names[-1]))
    given, own = _given_columns(table, target, roles)
    unused = {place: "ignored" for place, kind in given.items() if kind == Unused.kind}
    if own is not None:
        unused[own] = NAMES_ROWS
    places = {name: p for p, name in enumerate(table.names) if p != target and p not in unused}
    if len(places) + len({*unused, target}) < len(table.names):
        table.find([*places])  # predictions will need each name to stand for one column
    kinds = {name: given[place] for name, place in places.items() if place in given}
    words = [name for name, kind in kinds.items() if kind != KEEP]
    rows = read_labeled_rows(table, places, words, target, own, roles)

    cells = cells_of(rows.cells)
    if roles.for_run:
        columns = columns_for_run(cells, kinds)
    else:
        columns = detect_columns(cells, kinds)
        warn_of_choices(columns, cells, kinds, table.findings)
    naming = [column.name for column in columns if _names_rows(column)]
    if own is None and naming:
        own = places[max(naming, key=lambda name: bool(name) and has_usual_name(name))]
        rows = rows._replace(own_names=rows.cells[table.names[own]])
    schema = Schema([column for column in columns if column.name not in naming])
    if not schema.used:
        raise InputError(
            f"{path} has no columns of features beside {table.names[target]!r}; "
            "--keep takes one that only seems to name the rows"
        )
    table.findings.advice = _CURE
    values = schema.parse(cells, table.spelling)
    keeps_rows = given.get(target) == KEEP
    if not keeps_rows:
        values, rows = _only_examples(table, schema, values, rows)
    schema, values = schema.fit(values, rows.targets, np.ones(len(values)), table.findings)

    layout = {
        "header": table.names,
        "label": table.names[target],
        "id": None if own is None else table.names[own],
        "keeps_rows": keeps_rows,
        **table.spelling.to_layout(),
    }
    unused |= {places[name]: _GUESSED for name in naming}
    unused |= {places[name]: EMPTY for name in schema.empty}
    reasons = {table.names[p] or "(no name)": unused[p] for p in sorted(unused) if p != target}
    examples = _as_examples(table, TypedTable(values, schema, layout), rows)
    _tell_of_copies_and_leaks(examples, note)
    return examples._replace(unused=reasons)


def read_for_fitted_model(
    path: Path, expected: Expected, roles: Roles, reading: TableOptions, note: Note
) -> Examples:
    """Read a table of examples to score a fitted model on or, if ``roles`` say so, to add to it."""
    label = roles.label or expected.layout.get("label") or "label"
    table, places = expected.open(path, reading, note, label, roles.known)
    target = _find_label(table, label)
    if target in places.values():
        raise InputError(f"the column {label!r} is a feature of the model, so it holds no labels")
    schema = expected.schema
    numeric = set(expected.numeric)
    words = [name for name in places if name not in numeric]
    if schema and schema.named and roles.to_learn:
        present = [name for name in schema.empty if table.has(name)]
        places |= dict(zip(present, table.find(present), strict=True))
    own = table.naming_column(expected.layout.get("id"), [target, *places.values()])
    rows = read_labeled_rows(table, places, words, target, own, roles)
    if schema is None:
        return _as_examples(table, expected.read_queries(rows.cells, table), rows)

    cells = cells_of(rows.cells)
    schema = schema.with_filled(cells, table.findings)
    values = schema.parse(cells, table.spelling)
    if not expected.layout.get("keeps_rows"):
        values, rows = _only_examples(table, schema, values, rows, with_typos=not roles.to_learn)
    if roles.to_learn:
        schema, values = schema.fit(values, rows.targets, np.ones(len(values)), table.findings)
    else:
        if values.empty:
            raise InputError(f"no row of {path} is left to score")
        values = schema.check(values, table.findings)
    return _as_examples(table, TypedTable(values, schema, expected.layout), rows)


def _find_label(table: Table, label: str) -> int:
    """Return the place of the column of labels."""
    return table.find([label], "; name the column to predict with --label")[0]


def _given_columns(table: Table, target: int, roles: Roles) -> tuple[dict[int, str], int | None]:
    """Find the columns whose kinds the user gave, and the one that is to name the rows."""
    given = dict(zip(table.find([*roles.kinds]), roles.kinds.values(), strict=True))
    own = table.find([roles.id])[0] if roles.id else None
    if own in (target, *given):
        raise InputError(f"--id {roles.id} is a column that has another part already")
    if given.get(target, KEEP) not in (KEEP, Unused.kind):
        raise InputError(
            f"the column {table.names[target]!r} holds the labels, so it is no feature"
        )
    return given, own


def _names_rows(column: Column) -> bool:
    return isinstance(column, Unused) and column.reason == NAMES_ROWS


def _only_examples(
    table: Table, schema: Schema, values: pd.DataFrame, rows: LabeledRows, with_typos: bool = False
) -> tuple[pd.DataFrame, LabeledRows]:
    """Leave out the totals, and the rows whose target is far from the others."""
    is_example = are_examples(schema, values, rows.targets, table.findings, with_typos)
    if is_example.all():
        return values, rows
    return values[is_example], rows._replace(labels=rows.labels[is_example])


def _as_examples(table: Table, inputs: Any, rows: LabeledRows) -> Examples:
    numbers = rows.labels.index
    own_names = None if rows.own_names is None else rows.own_names.loc[numbers]
    names = table.name_rows(own_names, numbers)
    return Examples(inputs, rows.labels.to_numpy(copy=True), names, str(rows.labels.name))


def _tell_of_copies_and_leaks(examples: Examples, note: Note) -> None:
    """Tell of the two things that make a leave-one-out score too good."""
    frame = examples.inputs.frame
    copies = frame.index[are_copies(frame, examples.labels)]
    if len(copies):
        note(
            f"{len(copies):,} of the rows are copies of earlier ones; the first is row "
            f"{copies[0]}. A copy helps to predict its original, so delete any accidental ones."
        )
    for name in leaks(examples.inputs, examples.labels, len(copies)):
        note(
            f"warning: the column {truncated(name)!r} gives the label away; unless it will be "
            "known when you predict, leave it out with --ignore"
        )
