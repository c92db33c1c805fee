"""The DataFrames that users give an estimator: typed at ``fit``, and matched to that later."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fastvrf.errors import InputError
from fastvrf.tables.cells import Spelling
from fastvrf.tables.columns import Columns, fit_columns
from fastvrf.tables.kinds import KINDS, guess_kinds, is_empty, typed
from fastvrf.tables.messages import quoted_list

Layout = Mapping[str, Any]  # how the examples' table was spelled and, of a file, laid out
_CURE = "; column_kinds can make the column a category, or ignore it"


@dataclass(frozen=True, eq=False)
class TypedTable:
    """The columns that a fitted model uses, already found and typed. It takes this as ``X``."""

    frame: pd.DataFrame


def read_frame(
    frame: pd.DataFrame, given: Mapping[Any, str], weights: np.ndarray
) -> tuple[pd.DataFrame, Columns, Layout]:
    """The examples' table, typed; how its columns become features; and how it was spelled."""
    named = frame.columns.is_unique and all(isinstance(name, str) for name in frame.columns)
    places = {name: str(place) for place, name in enumerate(frame.columns) if not named}
    for name, kind in given.items():
        if name not in frame or kind not in KINDS:
            raise InputError(f"column_kinds has {name!r}: {kind!r}; it maps X's columns to {KINDS}")
    given = {places.get(name, name): kind for name, kind in given.items()}
    frame = frame if named else frame.set_axis([*map(str, range(frame.shape[1]))], axis=1)
    spelling, weighed = Spelling("X", _CURE), frame[weights > 0]
    kinds = guess_kinds(weighed, spelling, given)
    ignored = [name for name, kind in kinds.items() if kind == "ignore"]
    if len(ignored) == len(kinds):
        raise InputError(
            "X has no columns of features; see column_kinds, and give images as a list"
        )
    if names := [name for name in ignored if name not in given and not is_empty(weighed[name])]:
        message = (
            f"not used, for they seem to name the rows: {quoted_list(names)}; see column_kinds"
        )
        warnings.warn(message, stacklevel=2)
    frame = typed(frame, kinds, spelling)
    spelling.refuse_faults()
    return frame, fit_columns(frame, kinds, named, weights), spelling_layout(spelling)


def spelling_layout(spelling: Spelling) -> dict[str, Any]:
    """The entries of a layout that say how numbers and dates were written."""
    return {"decimal": spelling.decimal, "day_first": spelling.day_first}


def match_frame(frame: pd.DataFrame, columns: Columns, layout: Layout) -> pd.DataFrame:
    """Other rows, typed. Their columns are found by name if they have names, else by place."""
    if not (columns.named and any(isinstance(name, str) for name in frame.columns)):
        if frame.shape[1] != len(columns.every):
            raise InputError(
                f"X has {frame.shape[1]} features, but the model is expecting "
                f"{len(columns.every)} features as input"
            )
        frame = frame.set_axis([column.name for column in columns.every], axis=1)
    counts = frame.columns.value_counts()
    if wrong := [name for name in columns.kinds if counts.get(name) != 1]:
        raise InputError(
            f"X must have one column of each name in fit, and fails {quoted_list(wrong)}"
        )
    spelling = Spelling(
        "X", day_first=layout.get("day_first"), ambiguous_decimal=layout.get("decimal") == ","
    )
    frame = typed(frame, columns.kinds, spelling)
    spelling.refuse_faults()
    return frame
