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

MISSING = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "--", *"?-–—."}
TRUTHS = {"true": 1.0, "false": 0.0}
MOST_FAULTS = 10  # in one message
CURRENCY = re.compile(r"[$€£¥₹]")
QUANTITY = re.compile(r"[(+−-]?[$€£¥₹]?\s?[+-]?[.,]?\d[\d.,'’\s]*(?:[eE][+-]?\d+)?\s?[%$€£¥₹)]?-?")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d[\d:.,]*\s?(?:[ap]m)?\s?(?:z|utc|gmt|[+-][\d:]+)?"
_DAYS = (
    r"\d{4}-\d\d|\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d",
    rf"(?:[a-z]+,? )?\d\d?(?:st|nd|rd|th|\.)?[ -]{_MONTH},?[ -]\d\d(?:\d\d)?",
    rf"(?:[a-z]+,? )?{_MONTH}[ -](?:\d\d?(?:st|nd|rd|th)?,? )?\d{{4}}",
)
DATE = re.compile(rf"(?:{'|'.join(_DAYS)})(?:[t ,]+{_TIME})?|{_TIME}", re.IGNORECASE)
_YEAR_LAST = r"^(\d\d?)([-/.])(\d\d?)[-/.]"
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:([, '’])\d{3}(?:\1\d{3})*|(?:,\d\d)+,\d{3})(?:\.\d*)?")
_MAYBE_THOUSANDS = re.compile(r"\D*[1-9]\d{0,2}([.,])\d{3}\D*")
_DECIMAL = {  # a cell, between NULs, in which this mark can only set off decimals
    mark: re.compile(
        rf"\0[-+−($€£¥₹\s]*(?![1-9]\d{{0,2}}[{mark}]\d{{3}}(?![\deE]))[\d{other}'’\s]*"
        rf"[{mark}]\d+(?:[eE][+-]?\d+)?[%)$€£¥₹\s]*(?=\0)"
    )
    for mark, other in (".,", ",.")
}
_SWAP = str.maketrans(".,", ",.")


@dataclass
class Spelling:
    """How one table writes numbers and dates. What is not given is settled by the first cells that
    can be read in one way only. What cannot be read is noted, for ``refuse_faults``."""

    source: str
    cure: str = ""  # for a cell that cannot be read
    decimal: str | None = None
    day_first: bool | None = None
    separator: str | None = None  # None for a DataFrame, whose user has pandas and no options
    wary: bool = False  # whether the point in 1.234 may well set off thousands
    dots_tell_order: bool = True  # whether 01.02.2024 surely has its day first
    faults: list[str] = field(default_factory=list)

    def parse(self, frame: pd.DataFrame) -> np.ndarray:
        """float64 ``[rows, columns]``: NaN where a cell is missing, infinite if it is no number."""
        typed = np.array([is_real(dtype) for dtype in frame.dtypes], bool)
        if typed.all():
            return frame.to_numpy(np.float64, na_value=np.nan)
        values, cells = np.empty(frame.shape), _strings(frame.loc[:, ~typed].to_numpy(object))
        values[:, typed] = frame.loc[:, typed].to_numpy(np.float64, na_value=np.nan)
        self.decimal = self.decimal or _decimal_mark("\0".join(["", *cells.flat, ""]))
        plain = self._plain(cells)
        values[:, ~typed] = (
            np.column_stack([*map(self._column, cells.T)]) if plain is None else plain
        )
        return values

    def numbers(self, frame: pd.DataFrame, whole: bool = False) -> np.ndarray:
        """As ``parse``, noting each column's first fault. If ``whole``, a missing cell is one."""
        values = self.parse(frame)
        bad = ~np.isfinite(values) if whole else np.isinf(values)
        for place in np.flatnonzero(bad.any(0)):
            column, row = frame.iloc[:, place], bad[:, place].argmax()
            if self._is_doubtful(str(column.iloc[row])):
                options = f"give {named('decimal', 'point')} or {named('decimal', 'comma')}"
                way = options if self.separator else "give pandas the decimal or thousands mark"
                self._note(column, row, f"its mark may set off decimals or thousands, so {way}")
            else:
                example = f"1234{self.decimal or '.'}5"
                self._note(column, row, f"it must be a number such as {example}{self.cure}")
        return values

    def dates(self, column: pd.Series) -> pd.Series:
        """In UTC, which is also taken for the zone of dates that name none."""
        if types.is_datetime64_any_dtype(column):
            return pd.to_datetime(column, utc=True)
        cells = pd.Series(words(column), column.index, object, column.name)
        given = cells.where(cells.str.fullmatch(DATE))
        given = given.str.replace(r"^(?=\d\d?:)", "1970-01-01 ", regex=True)
        dates = pd.to_datetime(given, errors="coerce", utc=True, format="ISO8601").dt.as_unit("us")
        year_last = given.str.match(_YEAR_LAST, na=False)
        for rows, day_first in (year_last, self._day_first(given)), (~year_last, False):
            if (others := given.where(rows & dates.isna())).notna().any():
                order = {"dayfirst": day_first, "format": "mixed"}
                dates = dates.fillna(pd.to_datetime(others, errors="coerce", utc=True, **order))
        if (bad := dates.isna() & ~cells.str.casefold().isin(MISSING)).any():
            self._note(cells, bad.argmax(), f"it must be a date such as 2024-12-31{self.cure}")
        return dates

    def settle_order(self, dates: pd.Series) -> None:
        """From dates that show whether the day or the month is first, as those with dots do."""
        if self.day_first is None and not types.is_datetime64_any_dtype(dates):
            first, second, marks = _leading_numbers(pd.Series(words(dates), dtype=object))
            dotted = (marks == ".") & self.dots_tell_order
            days, months = ((first > 12) | dotted).sum(), (second > 12).sum()
            self.day_first = bool(days >= months) if days or months else None

    def refuse_faults(self) -> None:
        shown, more = self.faults[:MOST_FAULTS], len(self.faults) - MOST_FAULTS
        if len(shown) > 1:
            shown = [f"({number}) {fault}." for number, fault in enumerate(shown, 1)]
        if shown:
            raise InputError(" ".join(shown) + f" There are {more:,} more." * (more > 0))

    def _plain(self, cells: np.ndarray) -> np.ndarray | None:
        """All at once, if each is empty or as a program would write it."""
        text = "\0".join(cells.flat)
        if "_" in text or ("." in text and self.wary and not self.decimal):
            return None
        with suppress(ValueError):
            if self.decimal == ",":
                cells = np.array(text.translate(_SWAP).split("\0"), object).reshape(cells.shape)
            values = np.where(cells == "", "nan", cells).astype(np.float64)
            self.decimal = self.decimal or ("." if "." in text else None)
            return values
        return None

    def _column(self, cells: np.ndarray) -> np.ndarray:
        if (values := self._plain(cells)) is not None:
            return values
        codes, distinct = pd.factorize(cells)
        keys = [key(cell) for cell in distinct]
        known = TRUTHS if set(keys) <= MISSING.union(TRUTHS, "01") else {}
        symbol = CURRENCY.search("".join(keys))  # a second currency stays, and so is refused
        if symbol:  # beside it, a dash is how accounts write 0
            bare = (cell.replace(symbol[0], "").strip() for cell in keys)
            keys = ["0" if b == "-" != cell else b for b, cell in zip(bare, keys, strict=True)]
        return np.array([known[k] if k in known else self._number(k) for k in keys])[codes]

    def _number(self, cell: str) -> float:
        if cell in MISSING:
            return math.nan
        if "_" in cell or self._is_doubtful(cell):
            return math.inf
        cell = (cell.translate(_SWAP) if self.decimal == "," else cell).replace("−", "-")
        cell = re.sub(r"^\((.*)\)$|^(\d.*)-$", r"-\1\2", cell)  # as accounts write a loss
        cell, percent = cell.removesuffix("%").strip(), cell.endswith("%")
        if _GROUPED.fullmatch(cell):
            cell = re.sub("[, '’]", "", cell)
        try:
            return float(cell + "e-2" * percent)
        except ValueError:
            return math.inf

    def _is_doubtful(self, cell: str) -> bool:
        match = None if self.decimal else _MAYBE_THOUSANDS.fullmatch(cell)
        return match is not None and (match[1] == "," or self.wary)

    def _day_first(self, cells: pd.Series) -> bool:
        self.settle_order(cells)
        first, second, _ = _leading_numbers(cells)
        if self.day_first is None and (doubtful := first.notna() & (first != second)).any():
            options = "give --dates day-first or --dates month-first"
            cure = options if self.separator else "convert it with pandas.to_datetime"
            self._note(cells, doubtful.argmax(), f"the day or the month may be first, so {cure}")
        elif (wrong := (second if self.day_first else first) > 12).any():
            order = "day" if self.day_first else "month"
            self._note(cells, wrong.argmax(), f"the table's dates have the {order} first")
        return bool(self.day_first)

    def _note(self, column: pd.Series, place: Any, advice: str) -> None:
        cell, name = words(column.iloc[[place]])[0], clipped(str(column.name))
        fault = f"holds {clipped(cell)!r}" if cell else "is empty"
        where = f"row {column.index[place]}, column {name!r} of {self.source}"
        self.faults.append(f"{where} {fault}; {advice}")


def words(column: pd.Series) -> np.ndarray:
    """Strings, empty for missing cells. Those that look alike are equal, whatever their spaces."""
    try:
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        raise InputError(
            f"the column {column.name!r} holds lists or records; give each value its own column"
        ) from error
    shown = (" ".join(unicodedata.normalize("NFC", _shown(cell)).split()) for cell in distinct)
    return np.array([*shown, ""], object)[codes]


def is_real(dtype: Any) -> bool:
    return types.is_numeric_dtype(dtype) and not types.is_complex_dtype(dtype)


def clipped(text: str) -> str:
    """Short enough for a message."""
    return text if len(text) <= 80 else f"{text[:80]}…"


def listed(names: Any, most: int = 5) -> str:
    """The first few, for a message."""
    return ", ".join(repr(clipped(name)) for name in names[:most]) + ", …" * (len(names) > most)


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def key(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _shown(cell: Any) -> str:
    if isinstance(cell, float | np.floating):
        return np.format_float_positional(cell, trim="-")
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def _strings(cells: np.ndarray) -> np.ndarray:
    if types.infer_dtype(cells.ravel(), skipna=False) == "string":
        return cells
    return np.frompyfunc(_shown, 1, 1)(np.where(pd.isna(cells), "", cells))


def _leading_numbers(dates: pd.Series) -> tuple[pd.Series, pd.Series, pd.Series]:
    """Of dates whose year is last, the first two numbers and the mark between them."""
    parts = dates.str.extract(_YEAR_LAST)
    return pd.to_numeric(parts[0]), pd.to_numeric(parts[2]), parts[1]


def _decimal_mark(text: str) -> str | None:
    """The mark of most of the cells that leave no doubt."""
    if "," not in text:
        return "." if "." in text and _DECIMAL["."].search(text) else None
    points, commas = (len(_DECIMAL[mark].findall(text)) for mark in ".,")
    return "," if commas > points else "." if points else None
