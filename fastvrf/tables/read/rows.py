"""The rows of a text table, a block at a time. Each line ends up in a row, or in a message."""

import csv
import io
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, TextIO

import numpy as np
import pandas as pd

from fastvrf.errors import InputError
from fastvrf.tables.cells import MISSING
from fastvrf.tables.findings import Findings
from fastvrf.tables.read.header import is_padding

# What pandas may take for a missing number. "none" is not among them, for it may be 0.
NA_VALUES = {spelled for word in MISSING - {"none"} for spelled in (word, word.upper())} | {"NaN"}
NO_DECIMAL_MARK = "\x01"  # while the decimal mark is unknown, pandas may parse whole numbers only
MAX_CELL_LENGTH = 2**31 - 1


class RowReader:
    """Reads the rows below a header. Pandas parses the blocks in which each line is a row.

    The csv module parses the others, where a cell has a line break, a quote is astray, a row is too
    long, or a number is not plain.

    Args:
        file: the text, from its start.
        separator: of the cells.
        header_row: how many rows to pass over.
        names: of the columns; empty for one that must hold nothing.
        span: how many cells to read of a row, which is more than there are names.
        findings: is told of a doubtful quote.
    """

    def __init__(
        self,
        file: TextIO,
        separator: str,
        header_row: int,
        names: Sequence[str],
        span: int,
        findings: Findings,
    ) -> None:
        list(islice(csv.reader(file, delimiter=separator, skipinitialspace=True), header_row))
        self.file = file
        self.separator = separator
        self.header_row = header_row
        self.width = len(names)
        self.span = span
        self.unnamed = [p for p in range(1, span) if p >= len(names) or not names[p]]
        self.findings = findings
        self.next_row = header_row + 1
        self.has_gaps = False  # among the numbers so far; pandas is faster if it expects none
        self.unread: deque[str] = deque()  # lines that were taken from the file, and put back

    def read(self, count: int, numeric: Sequence[int], decimal: str | None) -> pd.DataFrame | None:
        """Read about ``count`` rows and drop the empty ones, or return None at the file's end.

        Args:
            count: how many.
            numeric: the columns that may come as floats. The others are strings.
            decimal: their decimal mark, if it is known.
        """
        lines = [self.unread.popleft() for _ in range(min(count, len(self.unread)))]
        lines += islice(self.file, count - len(lines))
        if not lines:
            return None
        frame = self._parse_regular(lines, numeric, decimal)
        if frame is None and numeric and not self.has_gaps:
            self.has_gaps = True
            frame = self._parse_regular(lines, numeric, decimal)
        if frame is None:
            self.unread.extendleft(reversed(lines))
            frame = self._parse_irregular(len(lines))
        frame.index = pd.RangeIndex(self.next_row, self.next_row + len(frame))
        self.next_row += len(frame)
        self._refuse_unnamed_cells(frame)
        frame = frame.iloc[:, : self.width]
        is_empty = _are_empty(frame)
        return frame[~is_empty] if is_empty.any() else frame

    def _parse_regular(
        self, lines: list[str], numeric: Sequence[int], decimal: str | None
    ) -> pd.DataFrame | None:
        """Have pandas parse lines, or return None unless it can, and each is one row."""
        if len(lines) < self.width and not numeric:  # pandas takes long to set up each column
            return None
        # After this first row, pandas refuses a longer one. It would cut a first one short.
        # It has zeros, since empty cells would be gaps among the numbers.
        text = "".join([self.separator.join("0" * self.span) + "\n", *lines])
        if self.separator == "\t" and '"' in text:  # such files often mean a quote as it is
            return None
        exact = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}  # later, always
        try:
            frame = pd.read_csv(
                io.BytesIO(text.encode()),
                sep=self.separator,
                header=None,
                dtype=dict.fromkeys(range(self.span), object) | dict.fromkeys(numeric, float),
                decimal=decimal or NO_DECIMAL_MARK,
                na_filter=self.has_gaps,
                na_values=dict.fromkeys(numeric, NA_VALUES) if self.has_gaps else None,
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
                **exact,
            ).iloc[1:]
        except ValueError:
            return None
        if len(frame) != len(lines):
            return None
        seem_empty = np.flatnonzero(_are_empty(frame))
        has_row_of_gaps = any(not is_padding(lines[row].strip()) for row in seem_empty)
        return None if has_row_of_gaps else frame

    def _parse_irregular(self, count: int) -> pd.DataFrame:
        """Parse ``count`` rows as strings, one by one. Any further cells join the last one."""
        rows = np.full((count, self.span), "", object)
        with _long_cells():
            for place in range(count):
                cells = self._next_cells(self.next_row + place)
                if cells is None:
                    return pd.DataFrame(rows[:place], dtype=object)
                cells[self.span - 1 :] = ["".join(cells[self.span - 1 :])]
                rows[place, : len(cells)] = cells
        return pd.DataFrame(rows, dtype=object)

    def _next_cells(self, row: int) -> list[str] | None:
        """Parse the next row, which may take several lines."""
        taken: list[str] = []
        dialect: dict[str, Any] = {"delimiter": self.separator, "skipinitialspace": True}
        try:
            cells = next(csv.reader(self._lines(taken), strict=True, **dialect), None)
            if not self._took_other_rows(taken, row):
                return cells
        except csv.Error:
            pass
        self.unread.extendleft(reversed(taken[1:]))
        line = taken[0].rstrip("\r\n") + "\n"
        if self.separator == "\t":
            return next(csv.reader([line], quoting=csv.QUOTE_NONE, **dialect))
        cells = next(csv.reader([line], **dialect))
        if cells[-1].endswith("\n"):
            raise InputError(
                f"row {row} of {self.findings.source} opens a quote and does not close it; delete "
                "the quote, or double it and put the cell in quotes"
            )
        return cells

    def _took_other_rows(self, lines: list[str], row: int) -> bool:
        """Whether the lines of one row are each a row of their own. If they only may be, warn."""
        separators = self.width - 1
        if len(lines) < 2 or {line.count(self.separator) for line in lines} != {separators}:
            return False
        if self.separator != "\t" and (len(lines) - 1) * separators > 2:
            problem = "a cell in quotes holds lines that look like rows; see if a quote is astray"
            self.findings.warn_of_rows([row], problem)
        return self.separator == "\t" and separators > 0

    def _lines(self, taken: list[str]) -> Iterator[str]:
        """Yield the next lines, and add each to ``taken``."""
        while line := self.unread.popleft() if self.unread else self.file.readline():
            taken.append(line)
            yield line

    def _refuse_unnamed_cells(self, frame: pd.DataFrame) -> None:
        for place in self.unnamed:
            for row, cell in frame[place][frame[place].to_numpy() != ""].items():
                if not is_padding(cell):
                    raise InputError(
                        f"row {row} of {self.findings.source} has a cell with no name in the "
                        f"header, row {self.header_row}; name every column, and quote any cell "
                        f"that holds {self.separator!r}"
                    )


def _are_empty(frame: pd.DataFrame) -> np.ndarray:
    """Which rows have only empty strings and NaN."""
    is_empty = np.ones(len(frame), bool)
    for _, column in frame.items():
        cells = column.to_numpy()
        is_empty &= cells == "" if cells.dtype == object else np.isnan(cells)
        if not is_empty.any():
            break
    return is_empty


@contextmanager
def _long_cells() -> Iterator[None]:
    """Let the csv module take cells of any length in the block, as pandas does."""
    usual = csv.field_size_limit(MAX_CELL_LENGTH)
    try:
        yield
    finally:
        csv.field_size_limit(usual)
