"""What is amiss in a table's cells: faults that stop the reading, and warnings that do not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fastvrf.errors import SPEAKS_IN_FLAGS, InputError
from fastvrf.tables.cells import cell_texts
from fastvrf.tables.messages import Note, as_warning, quoted_list, truncated

MAX_FAULTS = 10  # in one message
MAX_WARNINGS = 30  # about one table
LISTED_ROWS = 5  # in one warning


@dataclass
class Findings:
    """Collects one table's faults, and passes its warnings on.

    Attributes:
        source: what messages call the table.
        note: is told each warning.
        advice: how a fault about an unreadable cell ends.
        faults: their messages so far.
    """

    source: str
    note: Note = as_warning
    advice: str = ""
    faults: list[str] = field(default_factory=list)
    _told: set[tuple[str, str]] = field(default_factory=set)

    @property
    def how_to_keep(self) -> str:
        """How a warning ends that says that cells or a column are not used."""
        if SPEAKS_IN_FLAGS.get():
            return "; --keep COLUMN takes it as it is"
        return "; the kind 'keep' in column_kinds takes it as it is"

    def add_fault(self, column: pd.Series, place: Any, problem: str) -> None:
        """Record a fault that locates and quotes the cell at this place in a column."""
        [cell] = cell_texts(column.iloc[[place]])
        content = f"holds {truncated(cell)!r}" if cell else "is empty"
        where = self._locate(column.index[[place]], column.name)
        self.faults.append(f"{where} {content}; {problem}")

    def refuse_faults(self) -> None:
        """Raise an ``InputError`` that lists the recorded faults, if there are any."""
        shown = self.faults[:MAX_FAULTS]
        if len(shown) > 1:
            shown = [f"({number}) {fault}." for number, fault in enumerate(shown, 1)]
        if len(self.faults) > MAX_FAULTS:
            shown.append(f"There are {len(self.faults) - MAX_FAULTS:,} more.")
        if shown:
            raise InputError(" ".join(shown))

    def warn(self, problem: str, where: str, name: str = "") -> None:
        """Warn of a problem, unless that was done for the column of this name."""
        if (name, problem) in self._told:
            return
        self._told.add((name, problem))
        if len(self._told) <= MAX_WARNINGS:
            self.note(f"warning: {where}{problem}")
        elif len(self._told) == MAX_WARNINGS + 1:
            self.note(f"warning: {self.source} has more to warn of than is shown")

    def warn_of_rows(self, rows: Sequence[Any], problem: str) -> None:
        """Warn of whole rows, if there are any."""
        if len(rows):
            self.warn(problem, f"{_list_rows(rows)} of {self.source}: ")

    def warn_of_cells(
        self, column: pd.Series, which: np.ndarray, problem: str, show: Callable[[Any], str] = str
    ) -> None:
        """Warn of the cells that a mask selects, if any. ``show`` writes one's value."""
        if not which.any():
            return
        cells = column[which]
        values = [show(value) for value in cells.unique()[: LISTED_ROWS + 1]]
        content = quoted_list(values, LISTED_ROWS) if any(values) else "nothing"
        verb = "holds" if len(cells) == 1 else "hold"
        where = f"{self._locate(cells.index, column.name)} {verb} {content}: "
        self.warn(problem, where, str(column.name))

    def report_unreadable(self, column: pd.Series, which: np.ndarray, expected: str) -> None:
        """Warn of a few odd cells, which then count as missing. Many different ones are a fault.

        Args:
            column: the cells as they were given.
            which: the mask of those that cannot be read.
            expected: what they should be, such as "a date".
        """
        if 10 * which.sum() > len(which) and column[which].nunique() > 2:
            self.add_fault(column, which.argmax(), f"it must be {expected}{self.advice}")
        else:
            self.warn_of_cells(column, which, f"not {expected}, and so taken as missing")

    def _locate(self, rows: Sequence[Any], name: object) -> str:
        return f"{_list_rows(rows)}, column {truncated(str(name))!r} of {self.source}"


def _list_rows(rows: Sequence[Any]) -> str:
    """Write "row 4", or "rows 4, 9, 11, 12, 20 and 7 more"."""
    listed = ", ".join(truncated(str(row)) for row in rows[:LISTED_ROWS])
    if len(rows) > LISTED_ROWS:
        listed += f" and {len(rows) - LISTED_ROWS:,} more"
    return f"row {listed}" if len(rows) == 1 else f"rows {listed}"
