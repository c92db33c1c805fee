"""A column of numbers."""

import math
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from fastvrf.tables.cells import Cells, map_distinct
from fastvrf.tables.choices import are_choices
from fastvrf.tables.columns.category import are_codes
from fastvrf.tables.columns.column import Column
from fastvrf.tables.columns.quantity import Quantity
from fastvrf.tables.row_names import are_serial_numbers
from fastvrf.tables.spelling import BOOLEANS, Spelling, is_number

MOST_LEVELS = 12  # different cells, such as 1, 2 and 3+, that are categories if they all recur
_WITH_UNIT = re.compile(r"(.*\d) ?((?:[^\W\d_]|[°/²³]){1,8})")
_BOUND = re.compile(r"[<>~≈≤≥] ?[\d.,]+")


@dataclass(frozen=True)
class Number(Quantity):
    """Numbers or truth values.

    Attributes:
        unit: what may follow each number, such as "kg".
        none_is_zero: whether the word "none" is 0, and no gap.
        binary: whether the examples had only 0 and 1.
    """

    kind = "number"

    unit: str = ""
    none_is_zero: bool = False
    binary: bool = False

    @classmethod
    def detect(cls, cells: Cells) -> Column | None:
        if are_codes(cells):
            return None
        if cells.is_real or cells.share(lambda text: text.casefold() in {*BOOLEANS, *"01"}) == 1:
            return cls(cells.name)
        if are_choices(cells.distinct) or not _are_mostly_numbers(cells):
            return None
        return cls(cells.name, unit=_usual_unit(cells), none_is_zero=_counts_from_none(cells))

    def names_rows(self, cells: Cells) -> bool:
        return are_serial_numbers(cells)

    def settle(self, cells: Cells, spelling: Spelling) -> None:
        if not (spelling.decimal or cells.is_real or cells.series.dtype.kind == "m"):
            spelling.settle_decimal(self._bare_texts(cells))

    def parse(self, cells: Cells, spelling: Spelling) -> np.ndarray:
        if cells.is_real:
            values = cells.series.to_numpy(np.float64, na_value=np.nan)
        elif cells.series.dtype.kind == "m":
            values = (cells.series / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan)
        else:
            values = spelling.parse_texts(self._bare_texts(cells))
        unread = np.isinf(values)
        if not unread.any() or spelling.record_ambiguous_mark(cells.series, unread):
            return values
        expected = f"{spelling.a_number} {self.unit}".rstrip()
        return self._readable(values, cells, expected, spelling.findings)

    @property
    def is_plain_number(self) -> bool:
        return not self.has_gap_feature

    def _describe_values(self) -> str:
        if self.binary:
            return "true or false, as 1 or 0"
        if self.none_is_zero:
            return "number, with 'none' as 0"
        return f"number, in {self.unit}" if self.unit else "number"

    def _fit_known(self, amounts: np.ndarray, weights: np.ndarray) -> Self:
        column = super()._fit_known(amounts, weights)
        was_binary = self.binary or not self.factor
        is_binary = list(column.limits) == [0, 1] and not (amounts % 1).any()
        return replace(column, binary=was_binary and is_binary)

    def _bare_texts(self, cells: Cells) -> np.ndarray:
        """The cells' texts without the unit, and with 0 for "none" if that is what it means."""
        if not (self.unit or self.none_is_zero):
            return cells.texts
        return map_distinct(self._bare_text, cells.texts, object)

    def _bare_text(self, text: str) -> str:
        if self.none_is_zero and text.casefold() == "none":
            return "0"
        match = _WITH_UNIT.fullmatch(text)
        return match[1] if match and match[2].rstrip("s") == self.unit.rstrip("s") else text


def _are_mostly_numbers(cells: Cells) -> bool:
    """Whether the cells are numbers, but for a few, or for one or two words such as "unknown"."""
    others = {text for text in cells.sample if not is_number(text)}
    distinct = len(cells.distinct)
    if others and distinct <= MOST_LEVELS and len(cells.filled) >= 3 * distinct:
        return False
    has_unit = bool(_usual_unit(cells))  # then a cell in another unit is a fault, and no word
    words = {
        text for text in others if not (_BOUND.fullmatch(text) or (has_unit and _unit_of(text)))
    }
    share = cells.share(words.__contains__)
    return share <= 0.1 or (share <= 0.5 and len(words) <= 2)


def _unit_of(text: str) -> str:
    """The unit after a number, as in "74kg"; empty if the text is anything else."""
    match = _WITH_UNIT.fullmatch(text)
    if match is None or match[2] in ("st", "nd", "rd", "th"):
        return ""
    return match[2] if is_number(match[1]) and not is_number(text) else ""


def _usual_unit(cells: Cells) -> str:
    """The unit that over half of the cells with one have, unless those are few.

    Different endings in capitals, as in 12A and 14B, are parts of codes.
    """
    units = Counter(filter(None, map(_unit_of, cells.sample.elements())))
    if not units or 10 * units.total() <= cells.sample.total():
        return ""
    if len(units) > 1 and all(map(str.isupper, units)):
        return ""
    [(unit, count)] = units.most_common(1)
    return unit if 2 * count > units.total() else ""


def _counts_from_none(cells: Cells) -> bool:
    """Whether the cells count 1, 2, 3 and so on, and have "none" where they never have 0."""
    numbers = cells.whole_numbers
    if numbers is None or numbers.min(initial=math.inf) != 1:
        return False
    return any(text.casefold() == "none" for text in pd.unique(cells.texts))
