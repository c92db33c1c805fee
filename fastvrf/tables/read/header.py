"""Finds a text table's separator and its header, below any titles."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from fastvrf.errors import InputError
from fastvrf.tables.cells import match_key

SEPARATORS = ",;\t|"
MAX_HEADER_LINES = 50  # from the top, among which the header is looked for
MAX_TITLE_LENGTH = 1 << 14  # characters above the header, at most


class Header(NamedTuple):
    separator: str
    row: int  # from 1; 0 if the table has none
    names: list[str]
    cells: int  # in its row, with the empty ones at its end
    rows_above: Sequence[int] = ()  # that are as wide as it, and so may be no titles


def find_header(
    file: TextIO, path: Path, separators: str, wanted: Sequence[str], width: float
) -> Header:
    """Find the row with most of the wanted names, then with most names up to ``width``."""
    lines = list(_first_lines(file))
    header = _best_header(lines, separators, wanted, width)
    if not header.names and max(map(len, lines), default=0) > csv.field_size_limit():
        raise InputError(f"{path} starts with a cell that is too long to be a column's name")
    return header


def make_header(file: TextIO, separators: str) -> Header:
    """Find the separator and the width of a table that has no header, and number its columns."""
    lines = list(_first_lines(file))
    # A decimal comma would pass for a separator, so the others come first.
    in_every_row = (m for m in separators[1:] if all(m in line for line in lines if line.strip()))
    widest = _best_header(lines, next(in_every_row, separators[0]), (), float("inf"))
    names = [f"column {place + 1}" for place in range(len(widest.names))]
    return widest._replace(row=0, names=names, rows_above=())


def is_padding(cell: str) -> bool:
    """Whether a cell is empty, or only the separators that a second saving has left."""
    return not cell.strip(SEPARATORS + " ")


def _first_lines(file: TextIO) -> Iterator[str]:
    """Yield the lines among which the header is. Of a very wide table, that is only the first."""
    read = 0
    for line in islice(file, MAX_HEADER_LINES):
        yield line
        if (read := read + len(line)) > MAX_TITLE_LENGTH:
            return


def _best_header(lines: list[str], separators: str, wanted: Sequence[str], width: float) -> Header:
    keys = set(map(match_key, wanted))
    headers = []
    for separator in separators:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):  # under the wrong separator, a wide row is one overlong cell
            for row, cells in enumerate(rows, 1):
                headers.append(Header(separator, row, _column_names(cells), len(cells)))

    def fit(header: Header) -> tuple[float, ...]:
        found = keys.intersection(map(match_key, header.names))
        return len(found), min(len(header.names), width), -header.row

    best = max(headers, key=fit, default=Header(",", 0, [], 0))
    above = [each for each in headers if each.separator == best.separator and each.row < best.row]
    width = max(len(best.names), 2)
    return best._replace(rows_above=[each.row for each in above if len(each.names) >= width])


def _column_names(cells: list[str]) -> list[str]:
    """Strip a header's cells, drop the empty ones at its end, and tell apart those at its start."""
    names = [cell.strip() for cell in cells]
    while names and is_padding(names[-1]):
        names.pop()
    first_named = next((place for place, name in enumerate(names) if name), 0)
    names[1:first_named] = [f"column {place + 1}" for place in range(1, first_named)]
    return names
