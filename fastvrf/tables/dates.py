"""Dates, however they are written, as days since 1970 on the clock of their own place."""

import re
import warnings

import numpy as np
import pandas as pd

from fastvrf.tables.cells import Cells, is_missing, map_distinct
from fastvrf.tables.spelling import Spelling
from fastvrf.tables.times import CLOCK, ZONE, parse_time

NO_DAY = -1e7  # the day of a time that has no date; no real date lies so early
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_TIME = r"\d{1,2}:\d\d[\d:.,]*\s?(?:[ap]m)?"
_COMPACT_TIME = r"t\d{4}(?:\d\d(?:\.\d+)?)?"
_DATE_FORMS = (
    r"\d{4}-\d\d|\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])",
    r"\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d",
    rf"(?:[a-z]+,? )?\d\d?(?:st|nd|rd|th|\.)?[ -]{_MONTH},?[ -]\d\d(?:\d\d)?",
    rf"(?:[a-z]+,? )?{_MONTH}[ -](?:\d\d?(?:st|nd|rd|th)?,? )?\d{{4}}",
    rf"\d\d{_MONTH}\d{{4}}|{_MONTH}-\d\d",
)
DATE = re.compile(
    rf"(?P<local>(?:{'|'.join(_DATE_FORMS)})(?P<time>[t ,]+{_TIME}|{_COMPACT_TIME})?)"
    rf"(?(time)\s?(?P<zone>{ZONE}|(?-i:[A-Z]{{3,4}}))?)",
    re.IGNORECASE,
)
_ANY_ZONE = rf"(?: ?(?:[a-z]{{3,4}})?{ZONE}?)"
# As ctime, the date command, git and Java write it: Mon Jan  4 10:10:57 UTC 2027.
_YEAR_AFTER_TIME = re.compile(
    rf"^(?:[a-z]+,? +)?(?P<day>{_MONTH} +\d\d?|\d\d? {_MONTH}) (?P<time>{_TIME}){_ANY_ZONE}"
    rf" (?P<year>\d{{4}}){_ANY_ZONE}$",
    re.IGNORECASE,
)
_YEAR_LAST = r"^(\d\d?)([-/.])(\d\d?)[-/.]"
_SHORT_YEAR = re.compile(
    r"^(\d\d?[-/.]\d\d?[-/.]|.*[a-z]\.?,?[ -])(\d\d)(?=$|[t ,]+\d\d?:)", re.IGNORECASE
)


def match_date(text: str) -> re.Match[str] | None:
    """Match a whole text as a date, with or without a time and a zone."""
    if parts := _YEAR_AFTER_TIME.match(text):
        text = " ".join([*parts["day"].split(), parts["year"], parts["time"].strip()])
    return DATE.fullmatch(text)


def are_seasons(cells: Cells) -> bool:
    """Whether cells such as 2011-12 are pairs of years, and no months."""
    matches = [re.fullmatch(r"\d\d(\d\d)-(\d\d)", text) for text in cells.sample]
    return all(match and int(match[2]) == (int(match[1]) + 1) % 100 for match in matches)


def parse_dates(cells: Cells, spelling: Spelling, last_year: int) -> np.ndarray:
    """Parse a column of dates: NaN if missing, and infinite if no date. Zones are passed over.

    Args:
        cells: the column.
        spelling: knows whether the day is first, and is told if that is in doubt.
        last_year: the latest year that two digits can stand for.
    """
    if cells.series.dtype.kind == "M":
        return _as_days(pd.DatetimeIndex(cells.series).tz_localize(None))
    local = map_distinct(lambda text: _local_date(text, last_year), cells.texts, object)
    given = pd.Series(local, cells.series.index, object, copy=True)
    local[_check_order(cells, given, spelling)] = ""
    _check_year_is_last(cells, spelling)
    days = _as_days(pd.to_datetime(local, errors="coerce", format="ISO8601"))
    year_last = given.str.match(_YEAR_LAST).to_numpy(bool)
    for rows, day_first in (year_last, bool(spelling.day_first)), (~year_last, False):
        rest = rows & np.isnan(days) & (local != "")
        if rest.any():
            days[rest] = _parse_any_form(local[rest], day_first)
    unread = np.isnan(days)
    days[unread] = map_distinct(_without_date, cells.texts[unread], float)
    return days


def settle_order(cells: Cells, spelling: Spelling) -> None:
    """Learn whether the day or the month is first, if it is unknown and these dates show it."""
    if spelling.day_first is None and cells.series.dtype.kind != "M":
        first, second, marks = _leading_numbers(pd.Series(cells.texts, dtype=object))
        dotted = (marks == ".") & spelling.dots_tell_order
        days = ((first > 12) | dotted).sum()
        months = (second > 12).sum()
        spelling.day_first = bool(days >= months) if days or months else None


def guess_last_year(cells: Cells) -> int:
    """The latest year that two digits can stand for, such that these dates lie closest together.

    The dates end where the widest gap among their years begins, which is from 1950 to 2049.
    """
    matches = map(_SHORT_YEAR.match, map(str, cells.distinct))
    years = sorted({int(match[2]) for match in matches if match}) or [0]
    gaps = np.diff(years, append=years[0] + 100)
    latest = years[gaps.argmax()]
    return (2000 if latest < 50 else 1900) + latest + int(gaps.max()) // 2


def _local_date(text: str, last_year: int) -> str:
    """Rewrite a date with no zone and a year of four digits. Any other text becomes empty."""
    match = match_date(text)
    if match is None:
        return ""
    return _SHORT_YEAR.sub(
        lambda date: f"{date[1]}{last_year - (last_year - int(date[2])) % 100}", match["local"]
    )


def _parse_any_form(dates: np.ndarray, day_first: bool) -> np.ndarray:
    """Parse dates in the form of the first, which is fast, and then any others one by one."""
    with warnings.catch_warnings(action="ignore"):  # that it found no form
        days = _as_days(pd.to_datetime(dates, errors="coerce", dayfirst=day_first))
    rest = np.isnan(days)
    others = pd.to_datetime(dates[rest], errors="coerce", dayfirst=day_first, format="mixed")
    days[rest] = _as_days(others)
    return days


def _check_year_is_last(cells: Cells, spelling: Spelling) -> None:
    """Record a fault if dates such as 21-01-30 have last numbers that run as days do."""
    matches = [re.match(r"(\d\d)[-/.]\d\d[-/.](\d\d)\b", text) for text in cells.sample]
    numbers = np.array([(int(match[1]), int(match[2])) for match in matches if match])
    if len(numbers):
        first, last = numbers.T
        if np.ptp(first) < 10 and 1 <= last.min() < 8 and 28 <= last.max() <= 31:
            problem = "the year may be first, so write the years with four digits"
            spelling.findings.add_fault(cells.series, (cells.texts != "").argmax(), problem)


def _without_date(text: str) -> float:
    """The value of a cell that holds no date, which may yet be a time of day."""
    if is_missing(text):
        return np.nan
    return NO_DAY + parse_time(text) % 1 if CLOCK.fullmatch(text) else np.inf


def _as_days(dates: pd.DatetimeIndex) -> np.ndarray:
    return (dates.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def _check_order(cells: Cells, dates: pd.Series, spelling: Spelling) -> np.ndarray:
    """Find the dates in the other order. Record a fault if they are many, or it is unknown."""
    first, second, _ = _leading_numbers(dates)
    day, month = (first, second) if spelling.day_first else (second, first)
    ambiguous = first.notna() & (first != second)
    swapped = (month > 12) & (day <= 12)
    if spelling.day_first is None and ambiguous.any():
        remedy = "convert it with pandas.to_datetime"
        if spelling.is_file:
            remedy = "give --dates day-first or --dates month-first"
        problem = f"the day or the month may be first, so {remedy}"
        spelling.findings.add_fault(cells.series, ambiguous.argmax(), problem)
    elif 10 * swapped.sum() > (day > 12).sum():
        problem = f"the table's dates have the {'day' if spelling.day_first else 'month'} first"
        spelling.findings.add_fault(cells.series, swapped.argmax(), problem)
    return swapped.to_numpy()


def _leading_numbers(dates: pd.Series) -> tuple[pd.Series, pd.Series, pd.Series]:
    """Extract the first two numbers, and the mark between them, of dates whose year is last."""
    codes, starts = pd.factorize(np.array([date[:6] for date in dates], object))
    parts = pd.Series(starts, dtype=object).str.extract(_YEAR_LAST).iloc[codes]
    return pd.to_numeric(parts[0]), pd.to_numeric(parts[2]), parts[1]
