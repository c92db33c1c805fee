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

from fastvrf.data.io.cells import QUANTITY, Spelling, clipped, key
from fastvrf.data.io.sheets import (
    HEADER_WITHIN,
    Reading,
    open_text,
    read_lines,
    read_records,
    read_workbook,
)
from fastvrf.errors import SPEAKS_IN_FLAGS, InputError

SEPARATORS = ",;\t|"
TITLES = 1 << 20  # characters above the header, at most
CELLS = 200_000  # in a block
NO_MARK = "\x01"  # while the decimal mark is unknown, pandas may parse whole numbers only
TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")
ROW_NAMES = ("", "unnamed: 0", "id", "index", "input", "name", "file", "filename", "path", "image")
NO_HEADER = "; if that row is no header, add --no-header"


class Block(NamedTuple):
    cells: pd.DataFrame  # indexed by the rows' numbers; strings, or typed
    done: float  # the share of the file that has been read


class Table:
    """The header is the row that names the ``wanted`` columns, or the first ``width`` wide.

    Without a header, the columns are called "column 1" and so on, or by their bare numbers.
    """

    def __init__(
        self, path: Path, wanted: Sequence[str] = (), width: int = 0, reading: Reading | None = None
    ) -> None:
        self.path, reading = path, reading or Reading()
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
        self.spelling.wary = self.separator == ";" or reading.usual_decimal == ","
        self.spelling.dots_tell_order = reading.usual_day_first is not False

    def find(self, names: Sequence[str], cure: str = "") -> list[int]:
        """The columns' places. Case matters only where it tells two columns apart."""
        alike: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            alike.setdefault(key(name), []).append(place)
            if not self.header_row and name == f"column {place + 1}":
                alike.setdefault(str(place + 1), []).append(place)
        places = []
        for name in names:
            found = alike.get(key(name), [])
            found = [place for place in found if self.names[place] == name] or found
            if len(found) != 1:
                shown = ", ".join(map(clipped, self.names[:12])) + ", …" * (len(self.names) > 12)
                header = f"its header, row {self.header_row}," if self.header_row else "it"
                data = any(QUANTITY.fullmatch(cell) or cell.count(" ") > 2 for cell in self.names)
                hint = NO_HEADER * bool(data and self.header_row and SPEAKS_IN_FLAGS.get())
                raise InputError(
                    f"{self.path} has {len(found) or 'no'} columns named {name!r}; "
                    f"{header} has {shown}{cure}{hint}"
                )
            places += found
        return places

    def row_names(self) -> list[int]:
        """The columns that name rows rather than describe them."""
        return [place for place, name in enumerate(self.names) if key(name) in ROW_NAMES]

    def blocks(self, numeric: Sequence[int] = ()) -> Iterator[Block]:
        """The rows that are not empty. A last row of totals is refused, in place of its block.

        Columns that may be ``numeric`` can come as floats, which pandas parses far faster.
        """
        if self.records is not None:
            records, step = self.records.set_axis(self.names, axis=1), self._step()
            for start in range(0, len(records), step):
                yield Block(
                    records.iloc[start : start + step], min((start + step) / len(records), 1)
                )
            return
        for block, following in pairwise(chain(self._blocks(numeric), [None])):
            assert block is not None
            if following is None:
                self._refuse_totals(block.cells)
            yield block

    def read(
        self, places: Sequence[int], as_words: Container[int], check_rows: Callable[[int], None]
    ) -> pd.DataFrame:
        """Whole columns, under their places. Strings take eight times the memory of numbers, so
        only the columns that hold something else, and those ``as_words``, are read as strings."""
        tried, parts, rows = [place for place in places if place not in as_words], [], 0
        kept = [place for place in places if place in as_words]
        for block in self.blocks(tried):
            check_rows(rows := rows + len(block.cells))
            if self.records is None:
                values = self.spelling.parse(block.cells.iloc[:, tried])
                numbers = pd.DataFrame(values, block.cells.index, tried)
                parts.append((numbers, block.cells.iloc[:, kept].copy()))
        if not rows:
            raise InputError(f"{self.path} has no rows below its header")
        if self.records is not None:
            return self.records.iloc[:, list(places)].set_axis(places, axis=1)
        numbers, strings = (pd.concat(part) for part in zip(*parts, strict=True))
        numbers = numbers.loc[:, ~np.isinf(numbers).any()]
        if len(numbers.columns) < len(tried):
            kept = [place for place in places if place not in numbers]
            again = self._blocks([*numbers.columns])
            strings = pd.concat(block.cells.iloc[:, kept].copy() for block in again)
        both = [part for part in (numbers, strings.set_axis(kept, axis=1)) if part.size]
        return pd.concat(both, axis=1)[list(places)]

    def _find_header(self, separators: str, wanted: Sequence[str], width: float, has: bool) -> None:
        with self._open() as (file, _):
            lines = list(_first_lines(file))
        if not has:  # a decimal comma would pass for a separator, so the others come first
            apt = [
                mark for mark in separators[1:] if all(mark in row for row in lines if row.strip())
            ]
            separators, wanted, width = apt[0] if apt else separators[0], (), math.inf
        self.separator, self.header_row, cells = _header(lines, separators, wanted, width)
        self.names, self.span = _names(cells), len(cells) + 1  # one spare, to show a longer row
        if not self.names and max(map(len, lines), default=0) > csv.field_size_limit():
            raise InputError(
                f"{self.path} starts with a cell that is too long to be a column's name"
            )
        if not has:
            self.header_row = 0
            self.names = [f"column {place + 1}" for place in range(len(self.names))]

    def _step(self) -> int:
        return max(CELLS // (len(self.names) + 1), 1)

    def _refuse_totals(self, last: pd.DataFrame) -> None:
        """A word that its column holds more than once is a category, as "average" may be."""
        for place, cell in enumerate(last.iloc[-1]):
            if key(str(cell)).rstrip(":") in TOTALS and cell not in self.categories:
                uses = sum((block.cells.iloc[:, place] == cell).sum() for block in self._blocks())
                if uses == 1 and last.index[-1] > self.header_row + 1:
                    raise InputError(
                        f"row {last.index[-1]} of {self.path} seems to sum up the others, for it "
                        f"says {clipped(cell)!r}; delete it or, if it does not, move it up"
                    )

    def _blocks(self, numeric: Sequence[int] = ()) -> Iterator[Block]:
        """The first block shows which columns hold numbers, and their decimal mark. Pandas parses
        those itself for as long as it can; from there on, all cells are strings again."""
        with closing(self._parsed(())) as strings:
            if (first := next(strings, None)) is None:
                return
            yield first
            last = first.cells.index[-1]
            if numeric and len(first.cells) > self._step() // 2:
                bad = np.isinf(self.spelling.parse(first.cells.iloc[:, list(numeric)])).any(0)
                with suppress(InputError):  # the strings will tell better what is wrong
                    for block in _after(last, self._parsed([*compress(numeric, ~bad)])):
                        yield block
                        last = block.cells.index[-1]
                    return
            yield from _after(last, strings)

    def _parsed(self, numeric: Sequence[int]) -> Generator[Block, None, None]:
        width = len(self.names)
        first = next(place for place, name in enumerate(self.names) if name)  # after row names
        unnamed = [p for p in range(first, self.span) if p >= width or not self.names[p]]
        worded = sorted({*range(self.span)} - {*numeric})
        with self._open() as (file, done):
            list(islice(csv.reader(file, delimiter=self.separator), self.header_row))
            for frame in self._frames(file, numeric, worded):
                rows, cells = frame.index + self.header_row + 1, frame[worded].to_numpy(na_value="")
                filled = (
                    frame.notna().to_numpy(copy=True) if numeric else np.empty(frame.shape, bool)
                )
                filled[:, worded] = cells.astype(bool)
                if (stray := filled[:, unnamed].any(1)).any():
                    raise InputError(
                        f"row {rows[stray][0]} of {self.path} has a cell with no name in the "
                        f"header, row {self.header_row}; name every column, and quote any cell "
                        f"that holds {self.separator!r}"
                    )
                if not (kept := filled.any(1)).all() and numeric:
                    raise InputError("only its strings can tell an empty row from one of NAs")
                strings = pd.DataFrame(cells, None, worded, object, False).set_axis(frame.index)
                frame = pd.concat([frame[list(numeric)], strings], axis=1) if numeric else strings
                if kept.any():
                    frame = frame.set_axis(rows).loc[kept, range(width)]
                    yield Block(frame.set_axis(self.names, axis=1), done())

    def _frames(
        self, file: TextIO, numeric: Sequence[int], worded: Sequence[int]
    ) -> Iterator[pd.DataFrame]:
        exact = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}  # later, always
        yield from pd.read_csv(
            file,
            sep=self.separator,
            names=range(self.span),
            index_col=False,
            dtype=dict.fromkeys(worded, object) | dict.fromkeys(numeric, float)
            if numeric
            else object,
            decimal=self.spelling.decimal or NO_MARK,
            na_filter=bool(numeric),
            na_values={place: ["", "NA", "NaN", "nan", "?"] for place in numeric} or None,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            chunksize=self._step(),
            **exact,
        )


def _after(row: int, blocks: Iterator[Block]) -> Iterator[Block]:
    """Every pass cuts the file into the same blocks."""
    return (block for block in blocks if block.cells.index[0] > row)


def _first_lines(file: TextIO) -> Iterator[str]:
    """Those among which the header is. Of a very wide table, that is only the first."""
    read = 0
    for line in islice(file, HEADER_WITHIN):
        yield line
        if (read := read + len(line)) > TITLES:
            return


def _header(
    lines: list[str], separators: str, wanted: Sequence[str], width: float
) -> tuple[str, int, list[str]]:
    """The separator, row and cells of the first among the rows that fit best."""
    keys, candidates = set(map(key, wanted)), []
    for separator in separators:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):  # under the wrong separator, a wide row is one overlong cell
            for row, cells in enumerate(rows, 1):
                names = _names(cells)
                fit = (len(keys.intersection(map(key, names))), min(len(names), width), -row)
                candidates.append((fit, (separator, row, cells)))
    return max(candidates, key=lambda candidate: candidate[0], default=(0, (",", 0, [])))[1]


def _names(cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names
