"""A table's cells as numbers, dates or words, however people and spreadsheets spell them."""

import math
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from fastvrf.errors import InputError, named
from fastvrf.tables.messages import truncated

MISSING = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "--", *"?-–—."}
BOOLEANS = {"true": 1.0, "false": 0.0}
MAX_FAULTS = 10  # in one message
CURRENCY = re.compile(r"[$€£¥₹]")
NUMBER_LIKE = re.compile(
    r"[(+−-]?[$€£¥₹]?\s?[+-]?[.,]?\d[\d.,'’\s]*(?:[eE][+-]?\d+)?\s?[%$€£¥₹)]?-?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d[\d:.,]*\s?(?:[ap]m)?\s?(?:z|utc|gmt|[+-][\d:]+)?"
_DATE_FORMS = (
    r"\d{4}-\d\d|\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d",
    rf"(?:[a-z]+,? )?\d\d?(?:st|nd|rd|th|\.)?[ -]{_MONTH},?[ -]\d\d(?:\d\d)?",
    rf"(?:[a-z]+,? )?{_MONTH}[ -](?:\d\d?(?:st|nd|rd|th)?,? )?\d{{4}}",
)
DATE = re.compile(rf"(?:{'|'.join(_DATE_FORMS)})(?:[t ,]+{_TIME})?|{_TIME}", re.IGNORECASE)
_YEAR_LAST = r"^(\d\d?)([-/.])(\d\d?)[-/.]"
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
_SWAP_MARKS = str.maketrans(".,", ",.")


@dataclass
class Spelling:
    """Parses one table's numbers and dates, and remembers how that table writes them.

    What is not given is settled by the first cells that can be read in one way only. Cells that
    cannot be read are recorded, for ``refuse_faults``.

    Attributes:
        source: what messages call the table.
        advice: how a message about an unreadable cell ends.
        decimal: the decimal mark, once it is known.
        day_first: whether a date's day comes before its month, once that is known.
        separator: the file's; None for a DataFrame, whose user has pandas and no options.
        ambiguous_decimal: whether the point in 1.234 may well set off thousands.
        dots_tell_order: whether 01.02.2024 surely has its day first.
        faults: the messages so far.
    """

    source: str
    advice: str = ""
    decimal: str | None = None
    day_first: bool | None = None
    separator: str | None = None
    ambiguous_decimal: bool = False
    dots_tell_order: bool = True
    faults: list[str] = field(default_factory=list)

    def parse(self, frame: pd.DataFrame) -> np.ndarray:
        """Parse cells to float64 ``[rows, columns]``: NaN if missing, and infinite if no number."""
        typed = np.array([is_real(dtype) for dtype in frame.dtypes], bool)
        if typed.all():
            return frame.to_numpy(np.float64, na_value=np.nan)
        values, cells = np.empty(frame.shape), _as_strings(frame.loc[:, ~typed].to_numpy(object))
        values[:, typed] = frame.loc[:, typed].to_numpy(np.float64, na_value=np.nan)
        self.decimal = self.decimal or _guess_decimal_mark("\0".join(["", *cells.flat, ""]))
        plain = self._parse_plain(cells)
        values[:, ~typed] = (
            np.column_stack([*map(self._parse_column, cells.T)]) if plain is None else plain
        )
        return values

    def numbers(self, frame: pd.DataFrame, whole: bool = False) -> np.ndarray:
        """Parse cells as ``parse`` does, and record each column's first cell that is no number.

        Args:
            frame: the cells.
            whole: record a missing cell too.
        """
        values = self.parse(frame)
        bad = ~np.isfinite(values) if whole else np.isinf(values)
        for index in np.flatnonzero(bad.any(0)):
            column, row = frame.iloc[:, index], bad[:, index].argmax()
            if self._has_ambiguous_mark(str(column.iloc[row])):
                options = f"give {named('decimal', 'point')} or {named('decimal', 'comma')}"
                remedy = options if self.separator else "give pandas the decimal or thousands mark"
                self._record_fault(
                    column, row, f"its mark may set off decimals or thousands, so {remedy}"
                )
            else:
                example = f"1234{self.decimal or '.'}5"
                self._record_fault(
                    column, row, f"it must be a number such as {example}{self.advice}"
                )
        return values

    def dates(self, column: pd.Series) -> pd.Series:
        """Parse a column of dates to UTC, and record its first cell that is no date.

        A date that names no zone is taken to be in UTC.
        """
        if types.is_datetime64_any_dtype(column):
            return pd.to_datetime(column, utc=True)
        cells = pd.Series(cell_texts(column), column.index, object, column.name)
        given = cells.where(cells.str.fullmatch(DATE))
        given = given.str.replace(r"^(?=\d\d?:)", "1970-01-01 ", regex=True)
        dates = pd.to_datetime(given, errors="coerce", utc=True, format="ISO8601").dt.as_unit("us")
        year_last = given.str.match(_YEAR_LAST, na=False)
        for rows, day_first in (year_last, self._check_date_order(given)), (~year_last, False):
            if (others := given.where(rows & dates.isna())).notna().any():
                order = {"dayfirst": day_first, "format": "mixed"}
                dates = dates.fillna(pd.to_datetime(others, errors="coerce", utc=True, **order))
        if (bad := dates.isna() & ~cells.str.casefold().isin(MISSING)).any():
            self._record_fault(
                cells, bad.argmax(), f"it must be a date such as 2024-12-31{self.advice}"
            )
        return dates

    def settle_order(self, dates: pd.Series) -> None:
        """Learn whether the day or the month is first, if it is unknown and these dates show it."""
        if self.day_first is None and not types.is_datetime64_any_dtype(dates):
            first, second, marks = _leading_numbers(pd.Series(cell_texts(dates), dtype=object))
            dotted = (marks == ".") & self.dots_tell_order
            days, months = ((first > 12) | dotted).sum(), (second > 12).sum()
            self.day_first = bool(days >= months) if days or months else None

    def refuse_faults(self) -> None:
        """Raise an ``InputError`` that lists the recorded faults, if there are any."""
        shown, more = self.faults[:MAX_FAULTS], len(self.faults) - MAX_FAULTS
        if len(shown) > 1:
            shown = [f"({number}) {fault}." for number, fault in enumerate(shown, 1)]
        if shown:
            raise InputError(" ".join(shown) + f" There are {more:,} more." * (more > 0))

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

    def _parse_column(self, cells: np.ndarray) -> np.ndarray:
        """Parse one column, which may have booleans, a currency or any form of ``_parse_cell``."""
        if (values := self._parse_plain(cells)) is not None:
            return values
        codes, distinct = pd.factorize(cells)
        keys = [match_key(cell) for cell in distinct]
        known = BOOLEANS if set(keys) <= MISSING.union(BOOLEANS, "01") else {}
        symbol = CURRENCY.search("".join(keys))  # a second currency stays, and so is refused
        if symbol:  # beside it, a dash is how accounts write 0
            bare = (cell.replace(symbol[0], "").strip() for cell in keys)
            keys = ["0" if b == "-" != cell else b for b, cell in zip(bare, keys, strict=True)]
        return np.array([known[k] if k in known else self._parse_cell(k) for k in keys])[codes]

    def _parse_cell(self, cell: str) -> float:
        """Parse a number that may have grouped thousands, a percent sign or an accountant's minus.

        A missing cell gives NaN, and anything else that is no number gives infinity.
        """
        if cell in MISSING:
            return math.nan
        if "_" in cell or self._has_ambiguous_mark(cell):
            return math.inf
        cell = (cell.translate(_SWAP_MARKS) if self.decimal == "," else cell).replace("−", "-")
        cell = re.sub(r"^\((.*)\)$|^(\d.*)-$", r"-\1\2", cell)  # as accounts write a loss
        cell, percent = cell.removesuffix("%").strip(), cell.endswith("%")
        if _WITH_THOUSANDS.fullmatch(cell):
            cell = re.sub("[, '’]", "", cell)
        try:
            return float(cell + "e-2" * percent)
        except ValueError:
            return math.inf

    def _has_ambiguous_mark(self, cell: str) -> bool:
        """Tell whether the mark in a cell such as 1,234 could set off decimals or thousands."""
        match = None if self.decimal else _MAYBE_THOUSANDS.fullmatch(cell)
        return match is not None and (match[1] == "," or self.ambiguous_decimal)

    def _check_date_order(self, cells: pd.Series) -> bool:
        """Return whether the day is first. Record a fault if that is unknown, or a date differs."""
        self.settle_order(cells)
        first, second, _ = _leading_numbers(cells)
        if self.day_first is None and (ambiguous := first.notna() & (first != second)).any():
            options = "give --dates day-first or --dates month-first"
            remedy = options if self.separator else "convert it with pandas.to_datetime"
            self._record_fault(
                cells, ambiguous.argmax(), f"the day or the month may be first, so {remedy}"
            )
        elif (wrong := (second if self.day_first else first) > 12).any():
            order = "day" if self.day_first else "month"
            self._record_fault(cells, wrong.argmax(), f"the table's dates have the {order} first")
        return bool(self.day_first)

    def _record_fault(self, column: pd.Series, index: Any, advice: str) -> None:
        """Add a message that locates and quotes one cell of a column, and ends in this advice."""
        cell, name = cell_texts(column.iloc[[index]])[0], truncated(str(column.name))
        fault = f"holds {truncated(cell)!r}" if cell else "is empty"
        where = f"row {column.index[index]}, column {name!r} of {self.source}"
        self.faults.append(f"{where} {fault}; {advice}")


def cell_texts(column: pd.Series) -> np.ndarray:
    """Convert a column's cells to strings with normalized spaces and accents; empty if missing."""
    try:
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        raise InputError(
            f"the column {column.name!r} holds lists or records; give each value its own column"
        ) from error
    texts = (" ".join(unicodedata.normalize("NFC", _cell_text(cell)).split()) for cell in distinct)
    return np.array([*texts, ""], object)[codes]


def is_real(dtype: Any) -> bool:
    """Tell whether a pandas dtype holds real numbers or booleans."""
    return types.is_numeric_dtype(dtype) and not types.is_complex_dtype(dtype)


def match_key(name: str) -> str:
    """Reduce a name or a cell for comparison, ignoring case, outer spaces and Unicode variants."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _cell_text(cell: Any) -> str:
    """Write one typed cell as a string; a float gets no exponent and no trailing zeros."""
    if isinstance(cell, float | np.floating):
        return np.format_float_positional(cell, trim="-")
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def _as_strings(cells: np.ndarray) -> np.ndarray:
    """Convert an array of cells of any type to strings; empty for missing ones."""
    if types.infer_dtype(cells.ravel(), skipna=False) == "string":
        return cells
    return np.frompyfunc(_cell_text, 1, 1)(np.where(pd.isna(cells), "", cells))


def _leading_numbers(dates: pd.Series) -> tuple[pd.Series, pd.Series, pd.Series]:
    """Extract the first two numbers, and the mark between them, of dates whose year is last."""
    parts = dates.str.extract(_YEAR_LAST)
    return pd.to_numeric(parts[0]), pd.to_numeric(parts[2]), parts[1]


def _guess_decimal_mark(text: str) -> str | None:
    """Return the decimal mark of most cells that leave no doubt, or None. NULs part the cells."""
    if "," not in text:
        return "." if "." in text and _SURE_DECIMAL["."].search(text) else None
    points, commas = (len(_SURE_DECIMAL[mark].findall(text)) for mark in ".,")
    return "," if commas > points else "." if points else None
