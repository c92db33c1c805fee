"""Rows that are no examples: totals, further rows of the header, and remarks at the end."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fastvrf.tables.cells import Cells, cell_texts, is_missing, is_real
from fastvrf.tables.spelling import is_number

LEAST_SUMMED = 3  # rows under a total
MOST_COLUMNS = 32  # that are looked at
LEAST_DIGITS = 4  # that a total must share with its sums, over all columns, to be no accident
MOST_FOOTER_ROWS = 20
TOLERANCE = 1e-4  # relative, for totals of numbers that were rounded afterwards


def find_totals(columns: Sequence[np.ndarray]) -> list[int]:
    """Find the rows that are the sum of all the others, or of those since the last such row."""
    if not columns:
        return []
    values = np.nan_to_num(np.column_stack(columns[:MOST_COLUMNS]))
    totals: list[int] = []
    start = 0
    while (row := _first_running_total(values[start:])) is not None:
        totals.append(start + row)
        start += row + 1
    values[totals] = 0
    if len(values) - len(totals) > LEAST_SUMMED:
        # Each column's largest number is the only one that can be its grand total.
        for row in set(np.abs(values).argmax(0).tolist()):
            if _is_total(values[row], np.delete(values, row, 0), below=values[:0]):
                return sorted([*totals, row])
    return totals


def find_header_rows(frame: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Which rows repeat the header, or continue it, as a row of units does."""
    words = [place for place, dtype in enumerate(frame.dtypes) if not is_real(dtype)]
    found = np.full(len(frame), len(words) == len(names) > 1)
    for place in words:
        if found.any():
            found &= (frame.iloc[:, place] == names[place]).to_numpy(bool, na_value=False)
    found[0] |= _first_row_is_header(frame)
    return found


def count_footer_rows(features: pd.DataFrame, labels: pd.Series) -> int:
    """Count the last rows that have nothing but a remark, in the column of the labels."""
    for count, label in enumerate(labels.iloc[::-1]):
        if any(cell_texts(features.iloc[-1 - count])) or not label or is_number(label):
            return count
        if count == MOST_FOOTER_ROWS or (labels == label).sum() > 1:
            return count
    return 0


def _first_running_total(values: np.ndarray) -> int | None:
    """Find the first row that is the sum of all above it. The cost follows its distance."""
    length = 64
    while True:
        part = values[:length]
        above = np.cumsum(part, 0) - part
        likely = (np.abs(above - part) < TOLERANCE * np.abs(part)).sum(1)
        filled = np.count_nonzero(part, 1)
        for row in np.flatnonzero((likely > 0) & (2 * likely >= filled)).tolist():
            below = values[row + 1 : row + 6]
            if row >= LEAST_SUMMED and _is_total(part[row], part[:row], below):
                return row
        if length >= len(values):
            return None
        length *= 16


def _is_total(row: np.ndarray, others: np.ndarray, below: np.ndarray) -> bool:
    """Whether at least half of a row's numbers are the others' sums, in enough digits.

    They must stand out from the rows below too, as the 3 in 0, 1, 2, 3, 4 does not.
    """
    is_sum = np.abs(others.sum(0) - row) < TOLERANCE * np.abs(row)
    is_sum &= np.abs(row) > np.abs(others).max(0)
    if len(below) > 2:
        is_sum &= np.abs(row) > np.median(np.abs(below), 0)
    digits = sum(len(f"{x:.3e}".split("e")[0].replace(".", "").strip("-0")) for x in row[is_sum])
    return bool(2 * is_sum.sum() >= np.count_nonzero(row) and digits >= LEAST_DIGITS)


def _first_row_is_header(frame: pd.DataFrame) -> bool:
    """Whether the first row has words that are strange to two columns or more, and fits none."""
    strange = 0
    for _, column in frame.items():
        [first] = Cells(column.iloc[:1]).texts
        if is_missing(first):
            continue
        if is_number(first) or (column == column.iloc[0]).sum() > 1:
            return False
        rest = Cells(column.iloc[1:])
        all_recur = min(rest.sample.values(), default=0) > 1
        strange += rest.sample.total() > 3 and (all_recur or rest.share(is_number) == 1)
    return strange > 1
