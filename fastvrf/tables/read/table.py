"""Users' tables, read a block at a time. Rows are numbered as a spreadsheet shows them."""

import csv
import math
from collections.abc import Callable, Container, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import chain, compress, islice, pairwise
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd

from fastvrf.errors import SPEAKS_IN_FLAGS, InputError
from fastvrf.tables.cells import NUMBER_LIKE, Spelling, match_key
from fastvrf.tables.messages import truncated
from fastvrf.tables.read.sheets import (
    MAX_HEADER_LINES,
    TableOptions,
    open_text,
    read_lines,
    read_records,
    read_workbook,
)

SEPARATORS = ",;\t|"
MAX_TITLE_LENGTH = 1 << 20  # characters above the header, at most
CELLS_PER_BLOCK = 200_000
NO_DECIMAL_MARK = "\x01"  # while the decimal mark is unknown, pandas may parse whole numbers only
SUMMARY_WORDS = ("total", "totals", "grand total", "sum", "average", "mean")
ROW_NAME_HEADERS = (
    "",
    "unnamed: 0",
    "id",
    "index",
    "input",
    "name",
    "file",
    "filename",
    "path",
    "image",
)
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
    """

    def __init__(
        self,
        path: Path,
        wanted: Sequence[str] = (),
        width: int = 0,
        reading: TableOptions | None = None,
    ) -> None:
        self.path, reading = path, reading or TableOptions()
        self.records = (read_lines if reading.by_lines else read_records)(path, reading.encoding)
        self.categories: Container[str] = ()  # words that are known not to mark a row of totals
        if self.records is None:
            workbook, reading = read_workbook(path, reading, wanted)
            self._open = partial(open_text, path, reading.encoding, workbook)
            separators = SEPARATORS if workbook is None else ","
            self._find_header(separators, wanted, width or math.inf, reading.header)
        else:
            self.separator, self.header_row = ",", int(not reading.by_lines)
            self.span = self.records.shape[1] + 1
            self.names = [name.strip() for name in self.records.columns]
        if not self.names:
            raise InputError(f"{path} is empty; expected a header, and then a row for each example")
        self.spelling = Spelling(str(path), "", reading.decimal, reading.day_first, self.separator)
        self.spelling.ambiguous_decimal = self.separator == ";" or reading.usual_decimal == ","
        self.spelling.dots_tell_order = reading.usual_day_first is not False

    def find(self, names: Sequence[str], advice: str = "") -> list[int]:
        """Return the indices of the named columns. Case matters only where it tells two apart.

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
                shown = ", ".join(map(truncated, self.names[:12])) + ", …" * (len(self.names) > 12)
                header = f"its header, row {self.header_row}," if self.header_row else "it"
                is_data = any(
                    NUMBER_LIKE.fullmatch(cell) or cell.count(" ") > 2 for cell in self.names
                )
                hint = NO_HEADER_ADVICE * bool(
                    is_data and self.header_row and SPEAKS_IN_FLAGS.get()
                )
                raise InputError(
                    f"{self.path} has {len(found) or 'no'} columns named {name!r}; "
                    f"{header} has {shown}{advice}{hint}"
                )
            places += found
        return places

    def row_names(self) -> list[int]:
        """Return the indices of the columns that name rows, such as id, and so are no features."""
        return [
            place for place, name in enumerate(self.names) if match_key(name) in ROW_NAME_HEADERS
        ]

    def blocks(self, numeric: Sequence[int] = ()) -> Iterator[RowBlock]:
        """Read the rows that are not empty, a block at a time. Refuse a last row of totals.

        Args:
            numeric: columns that may come as floats, which pandas parses far faster than strings.
        """
        if self.records is not None:
            records, block_rows = self.records.set_axis(self.names, axis=1), self._rows_per_block()
            for start in range(0, len(records), block_rows):
                yield RowBlock(
                    records.iloc[start : start + block_rows],
                    min((start + block_rows) / len(records), 1),
                )
            return
        for block, following in pairwise(chain(self._text_blocks(numeric), [None])):
            assert block is not None
            if following is None:
                self._refuse_summary_row(block.cells)
            yield block

    def read(
        self, places: Sequence[int], as_words: Container[int], check_rows: Callable[[int], None]
    ) -> pd.DataFrame:
        """Read whole columns, as numbers where all their cells are, into a frame keyed by index.

        Strings take eight times the memory of numbers, so only columns that need them get them.

        Args:
            places: the indices of the columns.
            as_words: those to read as strings in any case.
            check_rows: called after each block with the number of rows so far, and may raise.
        """
        maybe_numeric, parts, rows = [place for place in places if place not in as_words], [], 0
        kept = [place for place in places if place in as_words]
        for block in self.blocks(maybe_numeric):
            check_rows(rows := rows + len(block.cells))
            if self.records is None:
                values = self.spelling.parse(block.cells.iloc[:, maybe_numeric])
                numbers = pd.DataFrame(values, block.cells.index, maybe_numeric)
                parts.append((numbers, block.cells.iloc[:, kept].copy()))
        if not rows:
            raise InputError(f"{self.path} has no rows below its header")
        if self.records is not None:
            return self.records.iloc[:, list(places)].set_axis(places, axis=1)
        numbers, strings = (pd.concat(part) for part in zip(*parts, strict=True))
        numbers = numbers.loc[:, ~np.isinf(numbers).any()]
        if len(numbers.columns) < len(maybe_numeric):
            kept = [place for place in places if place not in numbers]
            again = self._text_blocks([*numbers.columns])
            strings = pd.concat(block.cells.iloc[:, kept].copy() for block in again)
        both = [part for part in (numbers, strings.set_axis(kept, axis=1)) if part.size]
        return pd.concat(both, axis=1)[list(places)]

    def _find_header(
        self, separators: str, wanted: Sequence[str], width: float, has_header: bool
    ) -> None:
        """Set the separator, the header's row and the columns' names from the first lines."""
        with self._open() as (file, _):
            lines = list(_first_lines(file))
        if not has_header:  # a decimal comma would pass for a separator, so the others come first
            in_every_row = [
                mark for mark in separators[1:] if all(mark in row for row in lines if row.strip())
            ]
            separators = in_every_row[0] if in_every_row else separators[0]
            wanted = ()
            width = math.inf
        self.separator, self.header_row, cells = _best_header(lines, separators, wanted, width)
        self.names = _column_names(cells)
        self.span = len(cells) + 1  # one spare, to show a longer row
        if not self.names and max(map(len, lines), default=0) > csv.field_size_limit():
            raise InputError(
                f"{self.path} starts with a cell that is too long to be a column's name"
            )
        if not has_header:
            self.header_row = 0
            self.names = [f"column {place + 1}" for place in range(len(self.names))]

    def _rows_per_block(self) -> int:
        """Return how many rows make about ``CELLS_PER_BLOCK`` cells."""
        return max(CELLS_PER_BLOCK // (len(self.names) + 1), 1)

    def _refuse_summary_row(self, last: pd.DataFrame) -> None:
        """Refuse a table whose last row says "total" or the like, given its last block.

        A word that its column holds more than once is a category, as "average" may be.
        """
        for place, cell in enumerate(last.iloc[-1]):
            if match_key(str(cell)).rstrip(":") in SUMMARY_WORDS and cell not in self.categories:
                uses = sum(
                    (block.cells.iloc[:, place] == cell).sum() for block in self._text_blocks()
                )
                if uses == 1 and last.index[-1] > self.header_row + 1:
                    raise InputError(
                        f"row {last.index[-1]} of {self.path} seems to sum up the others, for it "
                        f"says {truncated(cell)!r}; delete it or, if it does not, move it up"
                    )

    def _text_blocks(self, numeric: Sequence[int] = ()) -> Iterator[RowBlock]:
        """Read a text file's blocks, with the ``numeric`` columns as floats where that is safe.

        The first block shows which of them hold numbers, and their decimal mark. Pandas parses
        those itself for as long as it can; from there on, all cells are strings again.
        """
        with closing(self._parse_blocks(())) as strings:
            if (first := next(strings, None)) is None:
                return
            yield first
            last = first.cells.index[-1]
            if numeric and len(first.cells) > self._rows_per_block() // 2:
                bad = np.isinf(self.spelling.parse(first.cells.iloc[:, list(numeric)])).any(0)
                with suppress(InputError):  # the strings will tell better what is wrong
                    parsed = self._parse_blocks([*compress(numeric, ~bad)])
                    for block in _blocks_after(last, parsed):
                        yield block
                        last = block.cells.index[-1]
                    return
            yield from _blocks_after(last, strings)

    def _parse_blocks(self, numeric: Sequence[int]) -> Generator[RowBlock, None, None]:
        """Read the file once, with these columns as floats, and drop its empty rows.

        Raises:
            InputError: for a cell under no name, or one that pandas cannot parse as asked.
        """
        width = len(self.names)
        first = next(place for place, name in enumerate(self.names) if name)  # after row names
        unnamed = [p for p in range(first, self.span) if p >= width or not self.names[p]]
        textual = sorted({*range(self.span)} - {*numeric})
        with self._open() as (file, done):
            list(islice(csv.reader(file, delimiter=self.separator), self.header_row))
            for frame in self._read_chunks(file, numeric, textual):
                rows = frame.index + self.header_row + 1
                cells = frame[textual].to_numpy(na_value="")
                filled = (
                    frame.notna().to_numpy(copy=True) if numeric else np.empty(frame.shape, bool)
                )
                filled[:, textual] = cells.astype(bool)
                if (stray := filled[:, unnamed].any(1)).any():
                    raise InputError(
                        f"row {rows[stray][0]} of {self.path} has a cell with no name in the "
                        f"header, row {self.header_row}; name every column, and quote any cell "
                        f"that holds {self.separator!r}"
                    )
                if not (kept := filled.any(1)).all() and numeric:
                    raise InputError("only its strings can tell an empty row from one of NAs")
                strings = pd.DataFrame(cells, None, textual, object, False).set_axis(frame.index)
                frame = pd.concat([frame[list(numeric)], strings], axis=1) if numeric else strings
                if kept.any():
                    frame = frame.set_axis(rows).loc[kept, range(width)]
                    yield RowBlock(frame.set_axis(self.names, axis=1), done())

    def _read_chunks(
        self, file: TextIO, numeric: Sequence[int], textual: Sequence[int]
    ) -> Iterator[pd.DataFrame]:
        """Have pandas read the rest of an open file, a block of rows at a time."""
        exact = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}  # later, always
        yield from pd.read_csv(
            file,
            sep=self.separator,
            names=range(self.span),
            index_col=False,
            dtype=dict.fromkeys(textual, object) | dict.fromkeys(numeric, float)
            if numeric
            else object,
            decimal=self.spelling.decimal or NO_DECIMAL_MARK,
            na_filter=bool(numeric),
            na_values={place: ["", "NA", "NaN", "nan", "?"] for place in numeric} or None,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            chunksize=self._rows_per_block(),
            **exact,
        )


def _blocks_after(row: int, blocks: Iterator[RowBlock]) -> Iterator[RowBlock]:
    """Skip the blocks up to this row. Every pass cuts the file into the same blocks."""
    return (block for block in blocks if block.cells.index[0] > row)


def _first_lines(file: TextIO) -> Iterator[str]:
    """Yield the lines among which the header is. Of a very wide table, that is only the first."""
    read = 0
    for line in islice(file, MAX_HEADER_LINES):
        yield line
        if (read := read + len(line)) > MAX_TITLE_LENGTH:
            return


def _best_header(
    lines: list[str], separators: str, wanted: Sequence[str], width: float
) -> tuple[str, int, list[str]]:
    """Find the likeliest header among these lines, and return its separator, row and cells.

    It has most of the wanted names, then most names up to ``width``, and then comes first.
    """
    keys, candidates = set(map(match_key, wanted)), []
    for separator in separators:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):  # under the wrong separator, a wide row is one overlong cell
            for row, cells in enumerate(rows, 1):
                names = _column_names(cells)
                fit = (len(keys.intersection(map(match_key, names))), min(len(names), width), -row)
                candidates.append((fit, (separator, row, cells)))
    return max(candidates, key=lambda candidate: candidate[0], default=(0, (",", 0, [])))[1]


def _column_names(cells: list[str]) -> list[str]:
    """Strip a header's cells, and drop the empty ones at its end."""
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names
