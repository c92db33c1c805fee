"""Times of day and durations, however they are written, as fractions of a day."""

import math
import re

import pandas as pd

from fastvrf.tables.cells import is_missing

ZONE = r"(?:z|utc|gmt|[+-]\d\d?(?::?\d\d)?)"
CLOCK = re.compile(
    r"(?P<first>\d{1,9}):(?P<second>[0-5]\d(?:[.,]\d+)?)(?::(?P<third>[0-5]\d(?:[.,]\d+)?))?"
    rf" ?(?:(?P<half>[ap])\.?m\.?)? ?(?P<zone>{ZONE})?",
    re.IGNORECASE,
)
DOTTED_CLOCK = re.compile(r"([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)")
_AMOUNT = r"\d+(?:\.\d+)? ?"
_UNIT = r"(?:days?|hours?|hrs?|h|minutes?|mins?|seconds?|secs?)"
SPAN = re.compile(
    rf"-?{_AMOUNT}{_UNIT}|-?(?:{_AMOUNT}(?:{_UNIT}|[dms]),? ?){{2,4}}"
    r"|-?\d+ days?,? \+?\d\d?:\d\d:\d\d(?:\.\d+)?"
    r"|P(?:\d+D)?T(?:[\d.]+[HMS]){1,3}"
)


def parse_time(text: str, starts_with_minutes: bool = False) -> float:
    """Parse a time or a duration to days: NaN if it is missing, and infinite if it is neither.

    Args:
        text: such as "19:30", "7:05:10 PM", "08.00.00", "1 day, 6:00:00" or "1h 30m".
        starts_with_minutes: whether "19:30" is minutes and seconds.
    """
    if is_missing(text):
        return math.nan
    if DOTTED_CLOCK.fullmatch(text):
        text = text.replace(".", ":")
    if clock := CLOCK.fullmatch(text):
        return _clock_hours(clock, starts_with_minutes) / 24
    if not SPAN.fullmatch(text):
        return math.inf
    try:
        return pd.Timedelta(re.sub("(?<=hr)s|(?<=min|sec)s", "", text)) / pd.Timedelta(days=1)
    except (ValueError, OverflowError):
        return math.inf


def _clock_hours(clock: re.Match[str], starts_with_minutes: bool) -> float:
    """Convert a match of ``CLOCK`` to hours."""
    first, second, third = (
        float((clock[part] or "0").replace(",", ".")) for part in ("first", "second", "third")
    )
    if clock["half"]:
        first = first % 12 + (12 if clock["half"] in "pP" else 0)
    hours = first + second / 60 + third / 3600
    return hours / 60 if starts_with_minutes and not clock["third"] else hours
