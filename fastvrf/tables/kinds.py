"""What each column of a table holds: numbers, dates, categories, text, or the rows' names."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from pandas.api import types

from fastvrf.data.io.images import is_image
from fastvrf.tables.cells import DATE, MISSING, NUMBER_LIKE, Spelling, cell_texts, is_real

KINDS = ("number", "date", "category", "text", "ignore")
ENOUGH = 8  # rows, to tell that a column names them
_SERIAL = re.compile(r"(?i:(^|[\W_])(id|serial)$)|[a-z](Id|ID)$")
_MEASURE = re.compile(r"[<>~≈≤≥] ?[\d.,]+|[+-]?(\d*[.,]\d+ ?|\d+ )[a-zA-Zµ°/²³]{1,4}")  # <5, 2 kg
_TIME = re.compile(r"(?i)^[tx]$|time|sec|minute|hour|day|week|month|year|step|epoch|\bage")
_PROSE = re.compile(r"\w\S*\s+\S*\w\S*\s+\S*\w|[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{6}")


def guess_kinds(
    frame: pd.DataFrame, spelling: Spelling, given: Mapping[str, str]
) -> dict[str, str]:
    """Each column's kind. Those that are empty or that name the rows get ``"ignore"``.

    Of one that is ``given`` as ``"keep"``, only the kind is guessed.
    """
    kinds = {name: given.get(name) or _kind(frame[name], spelling) for name in frame}
    kinds |= {name: _kind_kept(frame[name], spelling) for name in frame if kinds[name] == "keep"}
    used = [name for name, kind in kinds.items() if kind != "ignore"]
    for name in used or [name for name in frame if not is_empty(frame[name])]:
        if len(used) < 2 and name not in given:
            kinds[name] = _kind_alone(frame[name], spelling)
    return kinds


def typed(frame: pd.DataFrame, kinds: Mapping[str, str], spelling: Spelling) -> pd.DataFrame:
    """The columns that are used, as floats, dates and strings. ``spelling`` notes the faults."""
    numeric = [name for name, kind in kinds.items() if kind == "number"]
    numbers = pd.DataFrame(spelling.numbers(_durations_in_days(frame[numeric])), None, numeric)
    for name in [name for name, kind in kinds.items() if kind == "date"]:
        spelling.settle_order(frame[name])
    others = {
        name: spelling.dates(frame[name]).array if kind == "date" else cell_texts(frame[name])
        for name, kind in kinds.items()
        if kind not in ("number", "ignore")
    }
    used = [name for name, kind in kinds.items() if kind != "ignore"]
    both = pd.concat([numbers, pd.DataFrame(others)], axis=1) if others else numbers
    return both[used].set_axis(frame.index)


def counts_rows(column: pd.Series) -> bool:
    """Whether a column is consecutive whole numbers in any order, unless its name suggests time."""
    if len(column) < ENOUGH or not is_real(column.dtype) or _TIME.search(str(column.name)):
        return False
    values = column.to_numpy(float, na_value=np.nan)
    return bool(values[0] % 1 == 0 and (np.diff(np.sort(values)) == 1).all())


def is_empty(column: pd.Series) -> bool:
    if is_real(column.dtype):
        return bool(column.isna().all())
    return {cell.casefold() for cell in pd.unique(cell_texts(column))} <= MISSING


def _kind(column: pd.Series, spelling: Spelling, keep: bool = False) -> str:
    """Guess which of ``KINDS`` a column is. With ``keep``, unique ids are not ignored."""
    if is_empty(column):
        return "ignore"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    if types.is_datetime64_any_dtype(column):
        return "date"
    typed_so = is_real(column.dtype) or types.is_timedelta64_dtype(column)
    if typed_so or not np.isinf(spelling.parse(column.to_frame())).any():
        serial = _SERIAL.search(str(column.name)) and len(column) >= ENOUGH / 2 and not keep
        whole = serial and column.is_unique and not (spelling.parse(column.to_frame()) % 1).any()
        return "ignore" if whole else "number"
    counts = pd.Series(cell_texts(column)).value_counts()
    return _kind_of_words(counts[~counts.index.str.casefold().isin(MISSING)], keep)


def _kind_of_words(counts: pd.Series, keep: bool) -> str:
    """Guess a column's kind from its cells' counts. Numbers and dates may have stray words."""
    cells, distinct = counts.sum(), len(counts)

    def matches(test: re.Pattern[str], whole: bool = True) -> np.ndarray:
        return np.array([bool((test.fullmatch if whole else test.search)(c)) for c in counts.index])

    if 2 * counts[[*map(is_image, counts.index)]].sum() > cells:
        return "ignore"  # a folder's name would be the label
    if 2 * counts[matches(DATE)].sum() > cells:
        return "date"
    strays = counts[~matches(NUMBER_LIKE) & ~matches(_MEASURE)]
    levels = distinct <= 12 and cells >= 3 * distinct and not matches(NUMBER_LIKE).all()  # 1, 2, 3+
    if (
        2 * strays.sum() <= cells
        and not levels
        and (len(strays) <= 2 or 10 * strays.sum() <= cells)
    ):
        return "number"
    if 2 * distinct > cells and 2 * counts[matches(_PROSE, whole=False)].sum() > cells:
        return "text"
    return "ignore" if distinct == cells >= ENOUGH and not keep else "category"


def _kind_kept(column: pd.Series, spelling: Spelling) -> str:
    """Guess the kind of a column that the user keeps, which is ignored only if it is empty."""
    kind = _kind(column, spelling, keep=True)
    return "category" if kind == "ignore" and not is_empty(column) else kind


def _kind_alone(column: pd.Series, spelling: Spelling) -> str:
    """Guess the kind of a table's only feature. Words that mostly differ are taken as text."""
    kind = _kind(column, spelling, keep=True)
    varied = 2 * column.nunique() > len(column) >= ENOUGH
    return "text" if kind == "category" != column.dtype.name and varied else kind


def _durations_in_days(frame: pd.DataFrame) -> pd.DataFrame:
    durations = frame.select_dtypes("timedelta")
    if not durations.size:
        return frame
    days = durations / pd.Timedelta(days=1)
    return pd.concat([frame.drop(columns=days.columns), days], axis=1)[frame.columns]
