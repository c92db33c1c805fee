"""Checks of one option's value. Each takes the option's name as its user writes it."""

from collections.abc import Collection
from numbers import Integral

from fastvrf.errors import InputError, named

MAX_SEED = 2**63 - 1
MAX_COUNT = 10**9  # so that a product of two sizes fits in 64 bits
HUGE = 1e30  # within float32


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    """Refuse a value that is not among the choices."""
    if value not in choices:
        raise InputError(f"{name} is {value!r}; it must be one of {', '.join(choices)}")


def require_range(name: str, value: int, least: int = 1, most: int = MAX_COUNT) -> None:
    """Refuse all but a whole number from ``least`` to ``most``."""
    if not isinstance(value, Integral):
        raise InputError(f"{name} is {value!r}; it must be a whole number")
    if not least <= value <= most:
        raise InputError(f"{name} is {value}; it must be from {least} to {most:,}")


def require_counts(**options: int | None) -> None:
    """Refuse each option that is neither None nor a whole number above 0."""
    for name, value in options.items():
        if value is not None:
            require_range(named(name), value)


def require_seed(name: str, value: int) -> None:
    """Refuse a seed that the random generators cannot take."""
    require_range(name, value, 0, MAX_SEED)


def require_positive(name: str, value: float) -> None:
    """Refuse a number that is not above 0, or is too large for float32."""
    if not 0 < value < HUGE:
        raise InputError(f"{name} is {value!r}; it must be above 0 and below {HUGE}")


def require_nonnegative(name: str, value: float, limit: float = HUGE) -> None:
    """Refuse a number that is below 0, or not below the limit."""
    if not 0 <= value < limit:
        raise InputError(f"{name} is {value!r}; it must be at least 0 and below {limit}")
