"""The largest systems that the estimators solve."""

from fastvrf.errors import InputError

MAX_EXACT = 16_384  # distinct examples: the exact solver holds float64 matrices of this squared
MAX_CLASSES = 16_384


def require_few_classes(classes: int) -> None:
    """Refuse more classes than one-hot targets can hold."""
    if classes > MAX_CLASSES:
        raise InputError(f"there are {classes:,} classes, and the limit is {MAX_CLASSES:,}")
