"""A table's columns together: from cells to values, and from values to features."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastvrf._legacy.date_column import RELEASED_KINDS
from fastvrf.errors import InputError
from fastvrf.tables.cells import Cells
from fastvrf.tables.columns import KINDS, Column, Number, Text, Unused
from fastvrf.tables.columns.column import GAPS, Embed, Encoding
from fastvrf.tables.columns.unused import EMPTY
from fastvrf.tables.detection import detect_column
from fastvrf.tables.findings import Findings
from fastvrf.tables.limits import require_few_numbers
from fastvrf.tables.messages import truncated
from fastvrf.tables.spelling import Spelling

Layout = Mapping[str, Any]  # how the examples' table was spelled and, in a file, laid out


class Widening(NamedTuple):
    """How the features of earlier examples fit into those of a schema that has learned more."""

    places: np.ndarray  # of each old feature among the new
    fill: np.ndarray  # what the earlier examples have in each new feature
    groups: np.ndarray  # of the new features, as ``Schema.features`` gives them

    @property
    def adds_features(self) -> bool:
        return len(self.fill) > len(self.places)

    def points(self, old: np.ndarray) -> np.ndarray:
        """Widen the earlier examples' features, ``[n, d]``."""
        new = np.tile(self.fill, (len(old), 1))
        new[:, self.places] = old
        return new

    def padded(self, old: np.ndarray) -> np.ndarray:
        """Widen any array whose last dimension is the features, with zeros."""
        new = np.zeros((*old.shape[:-1], len(self.fill)))
        new[..., self.places] = old
        return new


@dataclass(frozen=True)
class Schema:
    """The columns of a model's table. A fitted model stores it.

    Attributes:
        every: the columns as they were given, with those that are unused.
        named: whether they are found by name, and not by their order.
        standardized: whether each gets a variance of about 1. Plain numbers alone, and one text
            alone, stay as they are, and the search chooses their scaling. The first fit settles it.
        text_length: of a standardized text's features. The first fit settles that too.
        rows: how many examples it has learned from.
        target_limits: the least and the largest of their regression targets, if those are known.
    """

    every: Sequence[Column]
    named: bool = True
    standardized: bool | None = None
    text_length: float = 1.0
    rows: int = 0
    target_limits: Sequence[float] = ()

    @cached_property
    def used(self) -> list[Column]:
        return [column for column in self.every if not isinstance(column, Unused)]

    @property
    def kinds(self) -> dict[str, str]:
        return {column.name: column.kind for column in self.used}

    @property
    def empty(self) -> list[str]:
        """The names of the columns that no example has filled so far."""
        return [c.name for c in self.every if isinstance(c, Unused) and c.reason == EMPTY]

    @property
    def has_text(self) -> bool:
        return any(isinstance(column, Text) for column in self.used)

    @property
    def only_text(self) -> bool:
        return self.has_text and len(self.used) == 1

    def to_json(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return values | {"every": [column.to_json() for column in self.every]}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Schema":
        kinds = {**KINDS, **RELEASED_KINDS}
        every = [kinds[column.pop("kind")](**column) for column in map(dict, values["every"])]
        return replace(cls(**values), every=every)

    def with_filled(self, table: Mapping[str, Cells], findings: Findings) -> "Schema":
        """Give a kind to each column that was empty, if further examples fill it."""
        filled = {}
        for name in [name for name in self.empty if name in table]:
            column = detect_column(table[name])
            if isinstance(column, Text) and not self.has_text:
                where = f"the column {truncated(name)!r} of {findings.source} "
                findings.warn("now holds text, which only a new fit can take up", where, name)
            elif not column.names_rows(table[name]):
                filled[name] = column.after_gaps(self.rows)
        return replace(self, every=[filled.get(column.name, column) for column in self.every])

    def parse(self, table: Mapping[str, Cells], spelling: Spelling) -> pd.DataFrame:
        """The values of the columns that are used. It raises if the table has any fault."""
        for column in self.used:
            column.settle(table[column.name], spelling)
        values = {column.name: column.parse(table[column.name], spelling) for column in self.used}
        spelling.findings.refuse_faults()
        return _as_frame(values, table[self.used[0].name].series.index)

    def fit(
        self,
        frame: pd.DataFrame,
        targets: pd.Series | None,
        weights: np.ndarray,
        findings: Findings,
    ) -> tuple["Schema", pd.DataFrame]:
        """Learn from the values of examples, first or further ones, whose weights are positive.

        Returns:
            The new schema, and the values to learn from, in which typos are missing.
        """
        if frame.empty:
            raise InputError(f"no row of {findings.source} is left to learn from")
        columns = {column.name: column for column in self.every}
        values = {}
        for name, given in frame.items():
            columns[name], values[name] = columns[name].fit(given, weights, findings)
        schema = replace(self, every=list(columns.values()), rows=self.rows + len(frame))
        if targets is not None and (self.target_limits or self.standardized is None):
            every = np.append(targets, self.target_limits)
            schema = replace(schema, target_limits=[float(every.min()), float(every.max())])
        if schema.standardized is None:
            is_plain = schema.only_text or all(column.is_plain_number for column in schema.used)
            others = sum(not isinstance(column, Text) for column in schema.used)
            schema = replace(schema, standardized=not is_plain, text_length=math.sqrt(others or 1))
        return schema, _as_frame({name: values[name] for name in schema.kinds}, frame.index)

    def read_queries(self, table: Mapping[str, Cells], spelling: Spelling) -> pd.DataFrame:
        """Parse rows to predict from, and warn of what in them is unlike the examples."""
        return self.check(self.parse(table, spelling), spelling.findings)

    def check(self, frame: pd.DataFrame, findings: Findings) -> pd.DataFrame:
        """Warn of values that are unlike the examples', and return those to predict from."""
        given = dict(frame.items())
        values = {column.name: column.check(given[column.name], findings) for column in self.used}
        return _as_frame(values, frame.index)

    def features(self, frame: pd.DataFrame, embed: Embed) -> tuple[np.ndarray, np.ndarray]:
        """Encode values as ``[rows, d]``. Features of one lengthscale share a number, ``[d]``."""
        values = {name: column.to_numpy() for name, column in frame.items()}
        first = self._parts({name: column[:1] for name, column in values.items()}, _no_embedding)
        require_few_numbers(len(frame), sum(part.shape[1] for part in first.values()), "the table")
        parts = self._parts(values, embed)
        return np.hstack(list(parts.values())), _groups(parts)

    def widening(self, earlier: "Schema", embed: Embed) -> Widening:
        """Say where the features of an earlier state of this schema now stand."""
        blanks = {column.name: np.array([column.blank]) for column in self.used}
        widths = {key: part.shape[1] for key, part in earlier._parts(blanks, embed).items()}
        were_used = earlier.kinds
        starts = {}
        fill: list[float] = []
        parts = self._parts(blanks, embed)
        for (name, key), [blank] in parts.items():
            starts[name, key] = len(fill)
            fill += [0.0] * len(blank) if name in were_used else blank.tolist()
        places = [starts[key] + np.arange(width) for key, width in widths.items()]
        return Widening(np.concatenate(places), np.array(fill), _groups(parts))

    def _parts(
        self, values: Mapping[str, np.ndarray], embed: Embed
    ) -> dict[tuple[str, str], np.ndarray]:
        """The features by column and part, in the order of stored models: numbers come first."""
        encoding = Encoding(bool(self.standardized), embed, self.text_length)
        return {
            (column.name, key): part
            for column in sorted(self.used, key=lambda column: not isinstance(column, Number))
            for key, part in column.transform(values[column.name], encoding).items()
        }


@dataclass(frozen=True, eq=False)
class TypedTable:
    """A table's values, with the schema that has read them. An estimator takes this as ``X``."""

    frame: pd.DataFrame
    schema: Schema
    layout: Layout = field(default_factory=dict)


def _groups(parts: Mapping[tuple[str, str], np.ndarray]) -> np.ndarray:
    """Number the parts, and repeat each number for its features. All gaps get one number."""
    numbers: dict[object, int] = {}
    groups = [numbers.setdefault(GAPS if key[1] == GAPS else key, len(numbers)) for key in parts]
    return np.repeat(groups, [part.shape[1] for part in parts.values()])


def _as_frame(values: Mapping[str, np.ndarray], index: pd.Index) -> pd.DataFrame:
    """Make a frame of arrays, in which strings stay Python's own."""
    series = {
        name: pd.Series(array, dtype=object) if array.dtype == object else array
        for name, array in values.items()
    }
    return pd.DataFrame(series, pd.RangeIndex(len(index))).set_axis(index)


def _no_embedding(texts: Sequence[str]) -> np.ndarray:
    """Stand in for a sentence encoder, where only the other columns' widths are wanted."""
    return np.ones((len(texts), 1))
