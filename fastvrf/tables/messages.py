"""How cells, names, numbers and counts are written in messages."""

import math
import warnings
from collections.abc import Callable
from typing import Any

Note = Callable[[str], None]  # is told what the user should know
MAX_QUOTED_LENGTH = 80  # characters of a cell or a name, in a message


def as_warning(message: str) -> None:
    """The ``Note`` of Python's users."""
    warnings.warn(message.removeprefix("warning: "), stacklevel=2)


def truncated(text: str) -> str:
    """Cut a long text short for a message, and end it in an ellipsis."""
    return text if len(text) <= MAX_QUOTED_LENGTH else f"{text[:MAX_QUOTED_LENGTH]}…"


def quoted_list(names: Any, limit: int = 5) -> str:
    """Quote the first few names for a message, with an ellipsis if there are more."""
    return ", ".join(repr(truncated(name)) for name in names[:limit]) + ", …" * (len(names) > limit)


def with_count(count: int, one: str, many: str = "") -> str:
    """Write a count with its noun, such as "1 row" or "2,000 rows". ``many`` is an odd plural."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def plain_number(value: float, digits: int = 4) -> str:
    """Write a number to at least so many digits, with an exponent only if it is tiny or vast."""
    if not 1e-6 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    grouping = "," if abs(value) >= 10_000 else ""  # so that years have none
    text = f"{value:{grouping}.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text
