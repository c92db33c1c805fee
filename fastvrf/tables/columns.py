"""How a table's columns become features. It is all JSON values, which the model's file stores.

A table of numbers alone keeps them as they are, and the search chooses their scaling. In any other,
each column gets a variance of about 1, and a text that of all the other columns together.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.preprocessing import normalize

from fastvrf.errors import InputError
from fastvrf.estimators.support_set import varies
from fastvrf.tables.cells import MISSING
from fastvrf.tables.limits import require_few_numbers
from fastvrf.tables.messages import quoted_list, truncated, with_count

MOST_CATEGORIES = 128  # of a column; rarer ones count as unseen
CYCLES = {"time of day": 1.0, "day of the week": 7.0, "time of year": 365.2425}  # in days
Embed = Callable[[Sequence[str]], np.ndarray]


class Column(NamedTuple):
    name: str
    kind: str
    mean: float | None = None  # of numbers, or of dates in days; it fills the missing ones
    factor: float = 1.0  # that gives them a variance of 1
    values: Sequence[str] = ()  # its categories, or its dates' cycles
    missing: int = 0  # among the examples
    binary: bool = False  # whether those had only 0 and 1

    def describe(self) -> str:
        """What the column was taken for, in words for the user."""
        if self.kind == "category":
            text = with_count(len(self.values), "category", "categories")
            if len(self.values) == MOST_CATEGORIES:
                text = f"the commonest {text}"
            if self.missing:
                text += f"; {self.missing:,} missing"
            return f"{text}, which is one of them" if "" in self.values else text
        text = "true or false, as 1 or 0" if self.binary else self.kind
        if self.values:
            text += f", with its {', '.join(self.values)}"
        if self.missing:
            text += f"; {self.missing:,} missing, filled with the mean"
        return text


class Columns(NamedTuple):
    """``features`` and ``surprises`` take what ``kinds.typed`` gives."""

    every: list[Column]  # as they were given, with those that are ignored
    named: bool = True  # else they are taken in order

    @property
    def used(self) -> list[Column]:
        return [column for column in self.every if column.kind != "ignore"]

    @property
    def kinds(self) -> dict[str, str]:
        return {column.name: column.kind for column in self.used}

    @property
    def only_text(self) -> bool:
        return [*self.kinds.values()] == ["text"]

    @property
    def mixed(self) -> bool:
        """Whether the table is neither all numbers nor one text, so that ``features`` scales it."""
        return not self.only_text and {*self.kinds.values()} != {"number"}

    def to_json(self) -> dict[str, Any]:
        return {"named": self.named, "every": [column._asdict() for column in self.every]}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Columns":
        return cls([Column(**column) for column in values["every"]], values["named"])

    def features(self, frame: pd.DataFrame, embed: Embed) -> tuple[np.ndarray, np.ndarray]:
        """Encode a table as ``[rows, d]``, with a group number, ``[d]``, for related features."""
        numeric, mixed = [column for column in self.used if column.kind == "number"], self.mixed
        numbers = _filled(frame[[column.name for column in numeric]].to_numpy(float), numeric)
        if mixed:
            numbers = (numbers - [c.mean for c in numeric]) * [c.factor for c in numeric]
        others = max(1, sum(column.kind != "text" for column in self.used))
        parts = []
        for column in self.used:
            if column.kind == "text":
                vectors = embed(frame[column.name].tolist())
                parts.append(normalize(vectors) * math.sqrt(others) if mixed else vectors)
            elif column.kind == "category":
                parts.append(
                    _codes(frame[column.name], column)[:, None] == range(len(column.values))
                )
            elif column.kind == "date":
                parts += _date_features(_days(frame[column.name]), column)
        widths = [1] * len(numeric) + [part.shape[1] for part in parts]
        return np.hstack([numbers, *parts]), np.arange(len(widths)).repeat(widths)

    def rescaled_for(self, frame: pd.DataFrame) -> "Columns":
        """Give a scale to each constant column that now varies. The old rows' features stay 0."""

        def rescaled(column: Column) -> Column:
            values = _values(frame[column.name], column.kind)
            values = np.r_[column.mean, values[~np.isnan(values)]]
            spread = np.sqrt(np.square(values - values[0]).mean())
            moved = varies(torch.tensor(values[:, None]))
            return column._replace(factor=float(1 / spread)) if moved else column

        return self._replace(every=[c if c.factor else rescaled(c) for c in self.every])

    def surprises(self, frame: pd.DataFrame) -> Iterator[tuple[str, str]]:
        """Yield a name and a warning for each column with unseen categories or new gaps."""
        gaps = frame.isna().any()
        for column in self.used:
            name = f"the column {truncated(column.name)!r}"
            if gaps[column.name] and not column.missing:
                yield column.name, f"{name} has missing cells, which get the examples' mean"
            elif column.kind == "category":
                new = frame[column.name][_codes(frame[column.name], column) < 0].unique()
                if len(new):
                    yield column.name, f"{name} has {quoted_list(new)}, unlike every known category"


def fit_columns(
    frame: pd.DataFrame, kinds: Mapping[str, str], named: bool, weights: np.ndarray
) -> Columns:
    """Learn each column's mean and scale, categories or cycles from the rows of some weight."""
    frame, weights = frame[weights > 0], weights[weights > 0]
    numeric = [name for name, kind in kinds.items() if kind == "number"]
    fitted = {c.name: c for c in _quantities(numeric, frame[numeric].to_numpy(float), weights)}
    for name, kind in kinds.items():
        if kind == "category":
            fitted[name] = _categories(frame[name], weights)
        elif kind == "date":
            fitted[name] = _dates(frame[name], weights)
    columns = Columns([fitted.get(name, Column(name, kind)) for name, kind in kinds.items()], named)
    require_few_numbers(len(frame), sum(len(c.values) or 1 for c in columns.used), "the table")
    return columns


def _quantities(names: Sequence[str], values: np.ndarray, weights: np.ndarray) -> list[Column]:
    """Describe numeric columns by their weighted means and scales. Refuse an empty one."""
    gaps = np.isnan(values)
    if (empty := gaps.all(0)).any():
        raise InputError(f"the column {names[empty.argmax()]!r} is empty")
    totals = weights @ ~gaps
    means = weights @ np.where(gaps, 0, values) / totals
    filled = np.where(gaps, means, values)
    wide = varies(torch.from_numpy(filled)).numpy()
    factors = wide / np.sqrt(np.where(wide, weights @ np.square(filled - means) / totals, 1))
    binary = wide & (gaps | (values == 0) | (values == 1)).all(0)
    parts = (part.tolist() for part in (means, factors, gaps.sum(0), binary))
    return [
        Column(name, "number", mean, factor, (), missing, two)
        for name, mean, factor, missing, two in zip(names, *parts, strict=True)
    ]


def _categories(cells: pd.Series, weights: np.ndarray) -> Column:
    """Describe a column by its commonest categories, ``MOST_CATEGORIES`` at most."""
    totals = pd.Series(weights).groupby(cells.to_numpy()).sum()
    commonest = sorted(totals.nlargest(MOST_CATEGORIES).index)
    return Column(cells.name, "category", values=commonest, missing=int((cells == "").sum()))


def _dates(cells: pd.Series, weights: np.ndarray) -> Column:
    """Describe a column of dates, with each cycle that they span twice and vary within."""
    [column] = _quantities([cells.name], _days(cells)[:, None], weights)
    days = _days(cells.dropna())
    cycles = [
        cycle
        for cycle, period in CYCLES.items()
        if np.ptp(days) >= 2 * period and _cycle_features(days, period).var(0).sum() > 0.1
    ]
    return column._replace(kind="date", values=cycles, binary=False)


def _values(cells: pd.Series, kind: str) -> np.ndarray:
    """Convert a column of numbers or dates to floats, with dates in days."""
    return _days(cells) if kind == "date" else cells.to_numpy(float)


def _filled(numbers: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Replace each missing number by its column's mean, or raise if the model has none."""
    if not (gaps := np.isnan(numbers)).any():
        return numbers
    means = np.array([column.mean for column in columns], float)
    if (unknown := gaps.any(0) & np.isnan(means)).any():
        raise InputError(
            f"the column {columns[unknown.argmax()].name!r} has a missing cell, and this model has "
            "no mean to fill it with; fill it, or fit the model again"
        )
    return np.where(gaps, means, numbers)


def _codes(cells: pd.Series, column: Column) -> np.ndarray:
    """Each cell's category number, allowing for other spellings; -1 for an unseen category."""
    exact = {value: code for code, value in enumerate(column.values)}
    alike = Counter(map(_category_key, exact))
    loose = {
        _category_key(value): code
        for value, code in exact.items()
        if alike[_category_key(value)] == 1
    }
    places, distinct = pd.factorize(cells)
    return np.array([exact.get(cell, loose.get(_category_key(cell), -1)) for cell in distinct])[
        places
    ]


def _category_key(cell: str) -> str:
    """Reduce a cell for comparison: no case, no final ".0", and empty if it means missing."""
    cell = cell.casefold()
    return "" if cell in MISSING else cell.removesuffix(".0")


def _days(dates: pd.Series) -> np.ndarray:
    """Convert dates to days since 1970."""
    return ((dates - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta(days=1)).to_numpy(float)


def _cycle_features(days: np.ndarray, period: float) -> np.ndarray:
    """The cosine and the sine of each date's phase in a cycle of this period, ``[rows, 2]``."""
    angles = days / period % 1 * math.tau
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _date_features(days: np.ndarray, column: Column) -> list[np.ndarray]:
    parts = [(days[:, None] - column.mean) * column.factor]
    parts += [_cycle_features(days, CYCLES[cycle]) for cycle in column.values]
    return [np.nan_to_num(part) / math.sqrt(len(parts)) for part in parts]
