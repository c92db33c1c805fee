"""The most rows and numbers that are taken, checked before anything is encoded."""

from fastvrf.errors import InputError

MAX_EXAMPLES = 1_000_000  # in one call, whose time is linear in them
MAX_WIDTH = 16_384  # features in a file
MAX_NUMBERS = 2**28  # in a file, a table or a sparse matrix, which can hide how many they make


def require_few_examples(examples: int, source: object) -> None:
    """Refuse too many examples in one call. The error names ``source``."""
    if examples > MAX_EXAMPLES:
        raise InputError(
            f"{source} has more than {MAX_EXAMPLES:,} examples, the limit; use fewer, or "
            "give an estimator the rest by partial_fit"
        )


def require_few_numbers(rows: int, width: int, source: object) -> None:
    """Refuse inputs that would make too large a dense matrix."""
    if rows * width > MAX_NUMBERS:
        raise InputError(
            f"{source} makes more than {MAX_NUMBERS:,} numbers, the limit; "
            "use fewer rows or columns"
        )


def require_small_file(rows: int, width: int, file: object) -> None:
    """Refuse a file with too many rows, features or numbers."""
    require_few_examples(rows, file)
    if width > MAX_WIDTH:
        raise InputError(f"{file} has {width:,} features, and the limit is {MAX_WIDTH:,}")
    require_few_numbers(rows, width, file)
