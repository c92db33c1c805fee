"""The data frames that users give an estimator: typed at ``fit``, and matched to that later."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from fastvrf.errors import InputError
from fastvrf.tables.cells import Cells, cells_of
from fastvrf.tables.columns import KINDS, Column, Number, Unused
from fastvrf.tables.columns.unused import NAMES_ROWS
from fastvrf.tables.detection import KEEP, detect_columns, warn_of_choices
from fastvrf.tables.examples import are_examples
from fastvrf.tables.findings import Findings
from fastvrf.tables.messages import quoted_list
from fastvrf.tables.schema import Layout, Schema, TypedTable
from fastvrf.tables.spelling import Spelling

_CURE = "; column_kinds can make the column a category, or ignore it"


class FrameExamples(NamedTuple):
    """The arguments of a fit to a DataFrame."""

    frame: pd.DataFrame
    targets: np.ndarray | None  # of a regression with one output
    weights: np.ndarray
    keeps_rows: bool  # whether the user has said what each row counts for


def as_pandas(X: Any) -> Any:
    """Convert another library's data frame or series to pandas, and return all else as it is."""
    if isinstance(X, pd.DataFrame | pd.Series):
        return X
    other = nw.from_native(X, eager_only=True, allow_series=True, pass_through=True)
    return other.to_pandas() if isinstance(other, nw.DataFrame | nw.Series) else X


def read_first_frame(
    examples: FrameExamples, given: Mapping[Any, str], for_run: bool
) -> tuple[TypedTable, np.ndarray]:
    """Type the examples of a new model.

    Args:
        examples: the rows.
        given: the kinds of some of the columns.
        for_run: whether a trained run is to take the rows, as plain numbers.

    Returns:
        The rows that are to be learned, and every row's weight, which is 0 for the others.
    """
    frame = examples.frame
    for name, kind in given.items():
        if name not in frame or kind not in (*KINDS, KEEP):
            raise InputError(
                f"column_kinds has {name!r}: {kind!r}; it maps X's columns to {(*KINDS, KEEP)}"
            )
    named = frame.columns.is_unique and all(isinstance(name, str) for name in frame.columns)
    if not named:
        places = {name: str(place) for place, name in enumerate(frame.columns)}
        given = {places[name]: kind for name, kind in given.items()}
        frame = frame.set_axis([str(place) for place in range(frame.shape[1])], axis=1)
    table = cells_of(frame[examples.weights > 0])
    spelling = Spelling(Findings("X", advice=_CURE))
    if for_run:
        columns = columns_for_run(table, given)
    else:
        columns = detect_columns(table, given)
        warn_of_choices(columns, table, given, spelling.findings)
    schema = Schema(columns, named)
    _tell_of_unused(schema, spelling.findings)
    schema, values, weights = _learn(schema, table, examples, spelling)
    return TypedTable(values, schema, spelling.to_layout()), weights


def read_further_frame(
    examples: FrameExamples, schema: Schema, layout: Layout
) -> tuple[TypedTable, np.ndarray]:
    """Type more examples for a fitted model, and return what ``read_first_frame`` does."""
    table = _find_columns(examples.frame[examples.weights > 0], schema)
    spelling = _spelling_as_in(layout)
    schema = schema.with_filled(table, spelling.findings)
    schema, values, weights = _learn(schema, table, examples, spelling)
    return TypedTable(values, schema, layout), weights


def read_query_frame(frame: pd.DataFrame, schema: Schema, layout: Layout) -> pd.DataFrame:
    """Type rows to predict from."""
    return schema.read_queries(_find_columns(frame, schema), _spelling_as_in(layout))


def columns_for_run(table: Mapping[str, Cells], given: Mapping[str, str]) -> list[Column]:
    """The columns for a trained run, which takes numbers as they are, one for each column."""
    kinds = dict.fromkeys(table, Number.kind) | dict(given)
    return [
        replace(column, flags_gaps=False, screened=False) if isinstance(column, Number) else column
        for column in detect_columns(table, kinds)
    ]


def _learn(
    schema: Schema, table: Mapping[str, Cells], examples: FrameExamples, spelling: Spelling
) -> tuple[Schema, pd.DataFrame, np.ndarray]:
    """Fit a schema to the rows that have weight, leaving out any that are no examples."""
    values = schema.parse(table, spelling)
    weights = examples.weights
    targets = None
    if examples.targets is not None:
        targets = pd.Series(examples.targets[weights > 0], values.index, name="y")
    if not examples.keeps_rows:  # so all rows have weight
        is_example = are_examples(schema, values, targets, spelling.findings)
        values = values[is_example]
        targets = None if targets is None else targets[is_example]
        weights = weights * is_example
    return *schema.fit(values, targets, weights[weights > 0], spelling.findings), weights


def _tell_of_unused(schema: Schema, findings: Findings) -> None:
    """Refuse a table with no features, and warn of the columns that name its rows."""
    if not schema.used:
        raise InputError(
            "X has no columns of features; see column_kinds, and give images as a list"
        )
    names = [c.name for c in schema.every if isinstance(c, Unused) and c.reason == NAMES_ROWS]
    if names:
        problem = f"not used, for they seem to name the rows: {quoted_list(names)}"
        findings.warn(problem + findings.how_to_keep, "")


def _spelling_as_in(layout: Layout) -> Spelling:
    return Spelling(
        Findings("X"),
        day_first=layout.get("day_first"),
        ambiguous_decimal=layout.get("decimal") == ",",
    )


def _find_columns(frame: pd.DataFrame, schema: Schema) -> dict[str, Cells]:
    """Find a schema's columns in a later frame: by name if both have names, and else by place."""
    if not (schema.named and any(isinstance(name, str) for name in frame.columns)):
        columns = schema.used if frame.shape[1] == len(schema.used) else schema.every
        if frame.shape[1] != len(columns):
            raise InputError(
                f"X has {frame.shape[1]} features, but the model is expecting "
                f"{len(columns)} features as input"
            )
        frame = frame.set_axis([column.name for column in columns], axis=1)
        if schema.named:
            message = "X does not have valid feature names, so its columns are taken in order"
            warnings.warn(message, stacklevel=2)
    counts = frame.columns.value_counts().to_dict()
    if wrong := [name for name in schema.kinds if counts.get(name) != 1]:
        raise InputError(
            f"X must have one column of each name in fit, and fails {quoted_list(wrong)}"
        )
    return cells_of(frame)
