"""Numbers, however people and spreadsheets spell them."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fastvrf.errors import named
from fastvrf.tables.cells import MISSING, as_strings, is_real, match_key
from fastvrf.tables.findings import Findings

BOOLEANS = {"true": 1.0, "false": 0.0}
CURRENCY = re.compile(r"[$€£¥₹]")
NUMBER_LIKE = re.compile(
    r"[(+−-]?[$€£¥₹]?\s?[+-]?[.,]?\d[\d.,'’\s]*(?:[eE][+-]?\d+)?\s?[%$€£¥₹)]?-?"
)
_MAGNITUDES = {"k": "e3", "m": "e6", "b": "e9", "bn": "e9"}  # of sums of money, as in $56.7M
_WITH_MAGNITUDE = re.compile(r"(.*\d) ?(k|m|bn?)")
_WITH_THOUSANDS = re.compile(
    r"[+-]?[1-9]\d{0,2}(?:([, '’])\d{3}(?:\1\d{3})*|(?:,\d\d)+,\d{3})(?:\.\d*)?"
)
_MAYBE_THOUSANDS = re.compile(r"\D*[1-9]\d{0,2}([.,])\d{3}\D*")
_SURE_DECIMAL = {  # a cell, between NULs, in which this mark can only set off decimals
    mark: re.compile(
        rf"\0[-+−($€£¥₹\s]*(?![1-9]\d{{0,2}}[{mark}]\d{{3}}(?![\deE]))[\d{other}'’\s]*"
        rf"[{mark}]\d+(?:[eE][+-]?\d+)?[%)$€£¥₹\s]*(?=\0)"
    )
    for mark, other in (".,", ",.")
}
_SURE_OTHER_THOUSANDS = {  # likewise, a cell in which the other mark can only set off thousands
    ".": re.compile(r"\0[-+(]?(?:[$£]\d{1,3}|\d{1,3},\d{3})(?:,\d{3})+\)?\0"),
    ",": re.compile(r"\0[-+]?\d{1,3}(?:\.\d{3}){2,}\0"),
}
_SWAP_MARKS = str.maketrans(".,", ",.")


@dataclass
class Spelling:
    """Remembers how one table writes its cells, and parses its numbers.

    What is not given is settled by the first cells that can be read in one way only.

    Attributes:
        findings: is told of the cells that cannot be read.
        decimal: the decimal mark, once it is known.
        day_first: whether a date's day comes before its month, once that is known.
        is_file: false for a DataFrame, whose user has pandas and no options.
        ambiguous_decimal: whether the point in 1.234 may well set off thousands.
        dots_tell_order: whether 01.02.2024 surely has its day first.
        merge_case: whether categories that differ only in case are one.
    """

    findings: Findings
    decimal: str | None = None
    day_first: bool | None = None
    is_file: bool = False
    ambiguous_decimal: bool = False
    dots_tell_order: bool = True
    merge_case: bool = False

    def to_layout(self) -> dict[str, Any]:
        """The entries of a layout that say how numbers and dates were written."""
        return {"decimal": self.decimal, "day_first": self.day_first}

    def settle_decimal(self, texts: np.ndarray) -> None:
        """Learn the decimal mark, if it is unknown and these cells show it."""
        self.decimal = self.decimal or _guess_decimal_mark("\0".join(["", *texts.flat, ""]))

    def parse(self, frame: pd.DataFrame) -> np.ndarray:
        """Parse cells to float64 ``[rows, columns]``: NaN if missing, and infinite if no number."""
        typed = np.array([is_real(dtype) for dtype in frame.dtypes], bool)
        if typed.all():
            return frame.to_numpy(np.float64, na_value=np.nan)
        cells = as_strings(frame.loc[:, ~typed].to_numpy(object))
        self.settle_decimal(cells)
        values = np.empty(frame.shape)
        values[:, typed] = frame.loc[:, typed].to_numpy(np.float64, na_value=np.nan)
        plain = self._parse_plain(cells)
        if plain is None:
            plain = np.column_stack([self.parse_texts(column) for column in cells.T])
        values[:, ~typed] = plain
        return values

    def parse_texts(self, cells: np.ndarray) -> np.ndarray:
        """Parse one column of strings as ``parse`` does. It may have booleans, or a currency."""
        if (values := self._parse_plain(cells)) is not None:
            return values
        codes, distinct = pd.factorize(cells)
        keys = [match_key(cell) for cell in distinct]
        if symbol := CURRENCY.search("".join(keys)):  # a second currency stays, and is no number
            keys = [_without_currency(key, symbol[0]) for key in keys]
        return np.array([self._parse_cell(key) for key in keys])[codes]

    def numbers(self, frame: pd.DataFrame, whole: bool = False) -> np.ndarray:
        """Parse cells as ``parse`` does, and record each column's first that is no number.

        Args:
            frame: the cells.
            whole: record a missing cell too.
        """
        values = self.parse(frame)
        bad = ~np.isfinite(values) if whole else np.isinf(values)
        for index in np.flatnonzero(bad.any(0)):
            column = frame.iloc[:, index]
            if not self.record_ambiguous_mark(column, bad[:, index]):
                problem = f"it must be {self.a_number}{self.findings.advice}"
                self.findings.add_fault(column, bad[:, index].argmax(), problem)
        return values

    @property
    def a_number(self) -> str:
        """What a message says that a cell should be."""
        return f"a number such as 1234{self.decimal or '.'}5"

    def record_ambiguous_mark(self, column: pd.Series, unread: np.ndarray) -> bool:
        """Record a fault if one of the unread cells is such as 1,234, and say whether one is."""
        for place, cell in zip(np.flatnonzero(unread), column[unread], strict=True):
            if self._has_ambiguous_mark(str(cell)):
                remedy = "give pandas the decimal or thousands mark"
                if self.is_file:
                    remedy = f"give {named('decimal', 'point')} or {named('decimal', 'comma')}"
                problem = f"its mark may set off decimals or thousands, so {remedy}"
                self.findings.add_fault(column, place, problem)
                return True
        return False

    def _parse_plain(self, cells: np.ndarray) -> np.ndarray | None:
        """Parse all cells at once if each is empty or a plain number, and else return None."""
        text = "\0".join(cells.flat)
        if "_" in text or ("." in text and self.ambiguous_decimal and not self.decimal):
            return None
        with suppress(ValueError):
            if self.decimal == ",":
                swapped = text.translate(_SWAP_MARKS).split("\0")
                cells = np.array(swapped, object).reshape(cells.shape)
            values = np.where(cells == "", "nan", cells).astype(np.float64)
            self.decimal = self.decimal or ("." if "." in text else None)
            return values
        return None

    def _parse_cell(self, cell: str) -> float:
        """Parse one cell: NaN if it is missing, and infinite if it is no number."""
        if cell in MISSING:
            return math.nan
        if cell in BOOLEANS:
            return BOOLEANS[cell]
        return math.inf if self._has_ambiguous_mark(cell) else _parse_number(cell, self.decimal)

    def _has_ambiguous_mark(self, cell: str) -> bool:
        """Tell whether the mark in a cell such as 1,234 could set off decimals or thousands."""
        match = None if self.decimal else _MAYBE_THOUSANDS.fullmatch(cell)
        return match is not None and (match[1] == "," or self.ambiguous_decimal)


def is_number(text: str) -> bool:
    """Tell whether a cell is a number under either decimal mark."""
    key = match_key(text)
    if symbol := CURRENCY.search(key):
        key = _without_currency(key, symbol[0])
    return any(math.isfinite(_parse_number(key, mark)) for mark in ".,")


def _parse_number(cell: str, decimal: str | None) -> float:
    """Parse a number with grouped thousands, a percent sign or an accountant's minus; else inf."""
    if decimal == ",":
        cell = cell.translate(_SWAP_MARKS)
    cell = re.sub(r"^\((.*)\)$|^(\d.*)-$", r"-\1\2", cell.replace("−", "-"))
    exponent = "e-2" if cell.endswith("%") else ""
    cell = cell.removesuffix("%").strip()
    if _WITH_THOUSANDS.fullmatch(cell):
        cell = re.sub("[, '’]", "", cell)
    try:
        return math.inf if "_" in cell else float(cell + exponent)
    except ValueError:
        return math.inf


def _without_currency(cell: str, symbol: str) -> str:
    """Rewrite a sum of money as a bare number."""
    bare = cell.replace(symbol, "").strip()
    if bare == "-" != cell:  # as accounts write 0
        return "0"
    match = _WITH_MAGNITUDE.fullmatch(bare)
    return match[1] + _MAGNITUDES[match[2]] if match else bare


def _guess_decimal_mark(text: str) -> str | None:
    """Return the decimal mark of most cells that leave no doubt, or None. NULs part the cells."""
    if "," not in text and _SURE_DECIMAL["."].search(text):
        return "."
    points, commas = (len(_SURE_DECIMAL[m].findall(text)) if m in text else 0 for m in ".,")
    if points or commas:
        return "," if commas > points else "."
    return next((mark for mark in ".," if _SURE_OTHER_THOUSANDS[mark].search(text)), None)
