"""A column's cells as they were given, and as text."""

import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from fastvrf.errors import InputError

MISSING = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "--", *"?-–—."}
SAMPLED = 1000  # cells of a column, at most, that are matched against a pattern


class Cells:
    """One column of a table, with the views of it by which its kind is told."""

    def __init__(self, series: pd.Series) -> None:
        self.series = series
        self.name = str(series.name)
        self.is_real = is_real(series.dtype)

    @cached_property
    def texts(self) -> np.ndarray:
        return cell_texts(self.series)

    @cached_property
    def filled(self) -> np.ndarray:
        """The cells that are not missing: floats if the column holds those, and else texts."""
        if self.is_real:
            numbers = self.series.to_numpy(np.float64, na_value=np.nan)
            return numbers[~np.isnan(numbers)]
        return self.texts[~map_distinct(is_missing, self.texts, bool)]

    @cached_property
    def distinct(self) -> np.ndarray:
        """The different values among ``filled``."""
        return pd.unique(self.filled)

    @cached_property
    def sample(self) -> Counter[str]:
        """Counts the texts of up to ``SAMPLED`` filled cells, evenly spread over the rows."""
        step = len(self.filled) // SAMPLED + 1
        return Counter(map(_cell_text, self.filled[::step]))

    @cached_property
    def whole_numbers(self) -> np.ndarray | None:
        """The filled cells as floats, if they are whole numbers but for a word in a hundred."""
        if self.is_real:
            is_whole = np.isfinite(self.filled).all() and not (self.filled % 1).any()
            return self.filled if is_whole else None
        if self.share(str.isdecimal) < 0.99:
            return None
        return self.filled[map_distinct(str.isdecimal, self.filled, bool)].astype(np.float64)

    def share(self, test: Callable[[str], object]) -> float:
        """The share of the filled cells whose text passes a test, judged by ``sample``."""
        passed = sum(count for text, count in self.sample.items() if test(text))
        return passed / max(self.sample.total(), 1)


def cells_of(frame: pd.DataFrame) -> dict[str, Cells]:
    return {name: Cells(series) for name, series in frame.items()}


def cell_texts(column: pd.Series) -> np.ndarray:
    """Convert a column's cells to strings with normalized spaces and accents; empty if missing."""
    try:
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        raise InputError(
            f"the column {column.name!r} holds lists or records; give each value its own column"
        ) from error
    written = (_cell_text(cell).replace("\0", " ") for cell in distinct.tolist())  # as padding
    texts = [" ".join(unicodedata.normalize("NFC", text).split()) for text in written]
    return np.array([*texts, ""], object)[codes]


def as_strings(cells: np.ndarray) -> np.ndarray:
    """Convert an array of cells of any type to strings as they are; empty for missing ones."""
    if types.infer_dtype(cells.ravel(), skipna=False) == "string":
        return cells
    return np.frompyfunc(_cell_text, 1, 1)(np.where(pd.isna(cells), "", cells))


def map_distinct(function: Callable[[str], Any], texts: np.ndarray, dtype: type) -> np.ndarray:
    """Apply a function to every text, calling it once for each different one."""
    codes, distinct = pd.factorize(texts)
    return np.array([function(text) for text in distinct], dtype)[codes]


def is_missing(text: str) -> bool:
    return text.casefold() in MISSING


def is_real(dtype: Any) -> bool:
    """Tell whether a pandas dtype holds real numbers or booleans."""
    return types.is_numeric_dtype(dtype) and not types.is_complex_dtype(dtype)


def match_key(name: str) -> str:
    """Reduce a name or a cell for comparison, ignoring case, outer spaces and Unicode variants."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def loose_key(text: str) -> str:
    """Reduce a class or a category as ``match_key`` does, and drop a final period."""
    return match_key(text).removesuffix(".")


def _cell_text(cell: Any) -> str:
    """Write one typed cell as a string; a float gets no exponent and no trailing zeros."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float | np.floating):
        return np.format_float_positional(cell, trim="-")
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
