"""Users' tables, read a block at a time. Rows are numbered as a spreadsheet shows them."""

import math
import re
from collections.abc import Callable, Container, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastvrf.errors import SPEAKS_IN_FLAGS, InputError
from fastvrf.tables.cells import cell_texts, match_key
from fastvrf.tables.choices import may_be_choices
from fastvrf.tables.findings import Findings
from fastvrf.tables.messages import Note, as_warning, truncated
from fastvrf.tables.read.header import SEPARATORS, Header, find_header, make_header
from fastvrf.tables.read.rows import NA_VALUES, RowReader
from fastvrf.tables.read.sheets import (
    TableOptions,
    open_text,
    read_lines,
    read_records,
    read_workbook,
)
from fastvrf.tables.row_names import ROW_NAME_HEADERS
from fastvrf.tables.spelling import NUMBER_LIKE, Spelling

CELLS_PER_BLOCK = 400_000
# Pandas takes long to set up each column, so a wide file that is kept whole has larger blocks.
MOST_BLOCKS_AT_ONCE = 10
COLUMNS_PER_BLOCK = 100  # for each so many, one more block is read at once
PROBED_CELLS = 10_000  # at the top, which show what columns hold plain numbers
SUMMARY_WORDS = ("total", "totals", "grand total", "sum", "average", "mean")
NO_HEADER_ADVICE = "; if that row is no header, add --no-header"


class RowBlock(NamedTuple):
    """Consecutive rows of a table, and how far into its file they are."""

    cells: pd.DataFrame  # indexed by the rows' numbers; strings, or typed
    done: float  # the share of the file that has been read


class Table:
    """A table's file, whose header has been found and whose rows can be read in blocks.

    Without a header, the columns are called "column 1" and so on, or by their bare numbers.

    Args:
        path: the file.
        wanted: names of columns. The header is the row that has most of them.
        width: among such rows, it is the first with this many names; by default the widest.
        reading: how to read the file.
        note: is told the warnings about its cells.
    """

    def __init__(
        self,
        path: Path,
        wanted: Sequence[str] = (),
        width: int = 0,
        reading: TableOptions | None = None,
        note: Note = as_warning,
    ) -> None:
        reading = reading or TableOptions()
        self.path = path
        self.records = (read_lines if reading.by_lines else read_records)(path, reading.encoding)
        self.categories: Container[str] = ()  # words that are known not to mark a row of totals
        if self.records is None:
            workbook, reading = read_workbook(path, reading, wanted)
            self._open = partial(open_text, path, reading.encoding, workbook)
            separators = SEPARATORS if workbook is None else ","
            with self._open() as (file, _):
                if reading.header:
                    header = find_header(file, path, separators, wanted, width or math.inf)
                else:
                    header = make_header(file, separators)
        else:
            names = [name.strip() for name in self.records.columns]
            header = Header(",", int(not reading.by_lines), names, len(names))
        if not header.names:
            raise InputError(f"{path} is empty; expected a header, and then a row for each example")
        self.separator = header.separator
        self.header_row = header.row
        self.names = header.names
        self.span = header.cells + 1  # one spare, to show a longer row
        self.findings = Findings(str(path), note)
        self.findings.warn_of_rows(header.rows_above, "above the header, and so left out")
        self.spelling = Spelling(
            self.findings,
            reading.decimal,
            reading.day_first,
            is_file=True,
            ambiguous_decimal=self.separator == ";" or reading.usual_decimal == ",",
            dots_tell_order=reading.usual_day_first is not False,
        )

    def has(self, name: str) -> bool:
        return match_key(name) in map(match_key, self.names)

    def find(self, names: Sequence[str], advice: str = "") -> list[int]:
        """Return the places of the named columns. Case matters only where it tells two apart.

        Args:
            names: each must match exactly one column.
            advice: how the message ends if one does not.
        """
        by_key: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            by_key.setdefault(match_key(name), []).append(place)
            if not self.header_row and name == f"column {place + 1}":
                by_key.setdefault(str(place + 1), []).append(place)
        places = []
        for name in names:
            found = by_key.get(match_key(name), [])
            found = [place for place in found if self.names[place] == name] or found
            if len(found) != 1:
                raise InputError(
                    f"{self.path} has {len(found) or 'no'} columns named {name!r}; "
                    + self._describe_header(advice)
                )
            places += found
        return places

    def naming_column(self, name: str | None, taken: Container[int]) -> int | None:
        """Of the columns that are not taken, the one with that name, or else one such as id."""
        free = {place: other for place, other in enumerate(self.names) if place not in taken}
        own = [p for p in free if name is not None and match_key(free[p]) == match_key(name)]
        usual = [p for p in free if match_key(free[p]) in ROW_NAME_HEADERS]
        usual.sort(key=lambda place: not free[place])
        return next(chain(own, usual), None)

    def name_rows(self, column: pd.Series | None, rows: pd.Index) -> list[str]:
        """Each row's cell in the column, or where that is empty ``FILE:ROW``."""
        own = [""] * len(rows) if column is None else cell_texts(column)
        path = str(self.path)
        return [name or f"{path}:{row}" for name, row in zip(own, rows.tolist(), strict=True)]

    def blocks(self, numeric: Sequence[int] = ()) -> Iterator[RowBlock]:
        """Read the rows that are not empty, a block at a time. Refuse a last row of totals.

        Args:
            numeric: columns that may come as floats, which pandas parses far faster than strings.
        """
        if self.records is None:
            return self._checked_blocks(self._with_plain_numbers(numeric), CELLS_PER_BLOCK)
        records = self.records.set_axis(self.names, axis=1)
        step = self._rows_in(CELLS_PER_BLOCK)
        return (
            RowBlock(records.iloc[start : start + step], min((start + step) / len(records), 1))
            for start in range(0, len(records), step)
        )

    def read(
        self, places: Sequence[int], as_words: Container[int], check_rows: Callable[[int], None]
    ) -> pd.DataFrame:
        """Read whole columns into a frame keyed by place, as floats where all cells are plain.

        Strings take eight times the memory of numbers, so only columns that need them get them.

        Args:
            places: of the columns.
            as_words: those to read as strings in any case.
            check_rows: called after each block with the number of rows so far, and may raise.
        """
        if self.records is not None:
            check_rows(len(self.records))
            self._require_rows(len(self.records))
            return self.records.iloc[:, list(places)].set_axis(places, axis=1)
        numeric = self._with_plain_numbers([place for place in places if place not in as_words])
        frame = self._read_whole(places, numeric, check_rows)
        has_words = np.isinf(frame[numeric].to_numpy()).any(0)
        if has_words.any():  # they came below the probed rows
            numeric = [place for place, late in zip(numeric, has_words, strict=True) if not late]
            frame = self._read_whole(places, numeric, check_rows)
        return frame

    def _read_whole(
        self, places: Sequence[int], numeric: list[int], check_rows: Callable[[int], None]
    ) -> pd.DataFrame:
        """Read the file once. In the ``numeric`` columns, a cell that is no number is infinite."""
        words = sorted({*places} - {*numeric})
        numbers, strings = [], []
        rows = 0
        cells = CELLS_PER_BLOCK * min(1 + len(self.names) // COLUMNS_PER_BLOCK, MOST_BLOCKS_AT_ONCE)
        for block in self._checked_blocks(numeric, cells):
            rows += len(block.cells)
            check_rows(rows)
            numbers.append(self.spelling.parse(block.cells.iloc[:, numeric]))
            strings.append(block.cells.iloc[:, words].copy())
        self._require_rows(rows)
        of_words = pd.concat(strings).set_axis(words, axis=1)
        of_numbers = pd.DataFrame(np.concatenate(numbers), of_words.index, numeric, copy=False)
        return pd.concat([of_numbers, of_words], axis=1)[list(places)]

    def _require_rows(self, rows: int) -> None:
        if not rows:
            raise InputError(f"{self.path} has no rows below its header")

    def _describe_header(self, advice: str) -> str:
        """Say what names the table has, and how to go on if they look like a row of data."""
        shown = ", ".join(map(truncated, self.names[:12])) + (", …" if self.names[12:] else "")
        if not self.header_row:
            return f"it has {shown}{advice}"
        is_data = any(NUMBER_LIKE.fullmatch(name) or name.count(" ") > 2 for name in self.names)
        hint = NO_HEADER_ADVICE if is_data and SPEAKS_IN_FLAGS.get() else ""
        return f"its header, row {self.header_row}, has {shown}{advice}{hint}"

    def _rows_in(self, cells: int) -> int:
        return max(cells // (len(self.names) + 1), 1)

    def _with_plain_numbers(self, places: Sequence[int]) -> list[int]:
        """Those of the columns whose first cells lose nothing as floats. They settle the mark."""
        if not places:
            return []
        with closing(self._text_blocks((), min(PROBED_CELLS, CELLS_PER_BLOCK))) as blocks:
            first = next(blocks, None)
        if first is None:
            return []
        probed = first.cells.to_numpy()
        # The commas in lists of choices say nothing of the mark.
        places = [place for place in places if not may_be_choices(set(probed[:, place]))]
        cells = probed[:, places]
        self.spelling.settle_decimal(cells)
        decimals = rf"(?:[{self.spelling.decimal}]\d*)?" if self.spelling.decimal else ""
        plain = re.compile(rf"[-+]?(?!0\d|\d{{16}})(?=.?\d)\d*{decimals}(?:[eE][-+]?\d+)? *")
        return [
            place
            for place, column in zip(places, cells.T, strict=True)
            if all(map(plain.fullmatch, set(column) - NA_VALUES)) and not _may_be_codes(column)
        ]

    def _checked_blocks(self, numeric: Sequence[int], cells: int) -> Iterator[RowBlock]:
        for block, following in pairwise(chain(self._text_blocks(numeric, cells), [None])):
            assert block is not None
            if following is None:
                self._refuse_summary_row(block.cells)
            yield block

    def _refuse_summary_row(self, last: pd.DataFrame) -> None:
        """Refuse a table whose last row says "total" or the like, given its last block.

        A word that its column holds more than once is a category, as "average" may be.
        """
        for place, cell in enumerate(last.iloc[-1]):
            if match_key(str(cell)).rstrip(":") in SUMMARY_WORDS and cell not in self.categories:
                blocks = self._text_blocks((), CELLS_PER_BLOCK)
                uses = sum((block.cells.iloc[:, place] == cell).sum() for block in blocks)
                if uses == 1 and last.index[-1] > self.header_row + 1:
                    raise InputError(
                        f"row {last.index[-1]} of {self.path} seems to sum up the others, for it "
                        f"says {truncated(cell)!r}; delete it or, if it does not, move it up"
                    )

    def _text_blocks(self, numeric: Sequence[int], cells: int) -> Generator[RowBlock, None, None]:
        """Read a text file once, in blocks of so many cells."""
        count = self._rows_in(cells)
        with self._open() as (file, done):
            reader = RowReader(
                file, self.separator, self.header_row, self.names, self.span, self.findings
            )
            while (frame := reader.read(count, numeric, self.spelling.decimal)) is not None:
                if len(frame):
                    yield RowBlock(frame.set_axis(self.names, axis=1), done())


def _may_be_codes(cells: np.ndarray) -> bool:
    """Whether cells are digits of one length, so that later ones may have leading zeros."""
    filled = set(cells) - NA_VALUES
    lengths = set(map(len, filled))
    return len(lengths) == 1 and min(lengths) > 2 and all(map(str.isdecimal, filled))
