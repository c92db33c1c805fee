"""The kinds of file that hold a table, each opened by pandas."""

import codecs
import csv
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TextIO

import pandas as pd
from pandas.io.common import get_handle, infer_compression

from fastvrf.errors import SPEAKS_IN_FLAGS, InputError, reading_as
from fastvrf.tables.cells import match_key
from fastvrf.tables.messages import quoted_list

MAX_HEADER_LINES = 50  # from the top, among which the header is looked for
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_DECOMPRESSION_ERRORS = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


class TableOptions(NamedTuple):
    """How to read a table's file: what its user has said, and what a model's examples were like.

    Attributes:
        decimal: the decimal mark, if the user gave it.
        day_first: whether a date's day comes before its month, likewise.
        encoding: of the text; by default UTF-8.
        header: whether a row names the columns.
        sheet: the one to read, of a workbook.
        by_lines: take each line for one cell.
        usual_decimal: the decimal mark in the table that the model was fitted to.
        usual_day_first: the order of the dates in that table.
    """

    decimal: str | None = None
    day_first: bool | None = None
    encoding: str | None = None
    header: bool = True
    sheet: str | None = None
    by_lines: bool = False
    usual_decimal: str | None = None
    usual_day_first: bool | None = None


def read_lines(path: Path, encoding: str | None) -> pd.DataFrame:
    """Read a text file's lines, but for blank ones, as one column indexed by line number."""
    with open_text(path, encoding) as (file, _):
        lines = {number: line for number, line in enumerate(file, 1) if line.strip()}
    return pd.Series(lines, dtype=object).to_frame("column 1")


def read_records(path: Path, encoding: str | None) -> pd.DataFrame | None:
    """Read a whole Parquet or JSON Lines file, or return None for a file of another kind."""
    suffix = _content_suffix(path)
    if suffix == ".json":
        raise InputError(f"{path} is JSON; save it as JSON Lines, named .jsonl, or as CSV")
    if suffix not in (".parquet", ".pq", ".jsonl", ".ndjson"):
        return None
    with reading_as("a table", path, Exception):  # each engine has kinds of its own
        if suffix in (".parquet", ".pq"):
            frame = pd.read_parquet(path)
            frame = frame.reset_index(drop=not any(frame.index.names))
        else:
            with open_text(path, encoding) as (file, _):
                as_written = {"dtype": False, "convert_axes": False}
                if pd.__version__ < "3.1":  # later, dtype says so
                    as_written["convert_dates"] = False
                frame = pd.read_json(file, lines=True, precise_float=True, **as_written)
    return frame.rename(columns=str).set_axis(range(1, len(frame) + 1))


def read_workbook(
    path: Path, reading: TableOptions, wanted: Sequence[str]
) -> tuple[str | None, TableOptions]:
    """Convert one sheet of a workbook to CSV text: the named one, or the one with these columns.

    Returns:
        The text, or None if the file is no workbook; and the options, with the decimal mark
        that the text has if any cell was typed as a fraction.
    """
    if _content_suffix(path) not in WORKBOOK_SUFFIXES:
        return None, reading
    sheet, mark = reading.sheet, reading.decimal or reading.usual_decimal or "."
    with reading_as("a table", path, Exception):
        sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False)
    names = [name for name, cells in sheets.items() if (name == sheet if sheet else cells.size)]
    top_cells = {name: sheets[name].head(MAX_HEADER_LINES).to_numpy().flat for name in names}
    matching = [
        name
        for name in names
        if {*map(match_key, wanted)} <= {match_key(str(c)) for c in top_cells[name]}
    ]
    if len(matching or names) != 1 and (sheet or names):
        raise InputError(f"{path} has the sheets {quoted_list([*sheets])}; choose one with --sheet")
    cells = sheets[(matching or names)[0]] if names else pd.DataFrame()
    if any(isinstance(cell, float) for cell in cells.to_numpy().flat):
        cells = cells.map(
            lambda cell: str(cell).replace(".", mark) if isinstance(cell, float) else cell
        )
        reading = reading._replace(decimal=mark)
    return cells.to_csv(header=False, index=False), reading


@contextmanager
def open_text(
    path: Path, encoding: str | None, content: str | None = None
) -> Iterator[tuple[TextIO, Callable[[], float]]]:
    """Open a text file, decompressing it if need be, and name it in any error in the block.

    Args:
        path: the file.
        encoding: by default UTF-8.
        content: text to read in the file's stead.

    Yields:
        The text stream, and a function that returns the share of it that has been read.
    """
    try:
        name = codecs.lookup(encoding or "utf-8").name
        "".encode(name)  # of the codecs, only text encodings can
    except LookupError as error:
        raise InputError(f"--encoding {encoding} is unknown; try cp1252 or utf-16") from error
    open_options = {"encoding": "utf-8-sig" if name == "utf-8" else name}
    open_options["compression"] = infer_compression(path, "infer")
    with reading_as("a table", path, *_DECOMPRESSION_ERRORS, ImportError, OSError, ValueError):
        try:
            if content is not None:
                yield io.StringIO(content, newline=""), lambda: 1.0
                return
            with path.open("rb") as raw, get_handle(raw, "r", **open_options) as handles:
                yield handles.handle, lambda: raw.tell() / max(path.stat().st_size, 1)
        except UnicodeError as error:
            option = ", or give its --encoding, such as cp1252 or utf-16" * SPEAKS_IN_FLAGS.get()
            raise InputError(
                f"{path} is not {encoding or 'UTF-8'} text; save it as CSV UTF-8{option}"
            ) from error
        except (csv.Error, pd.errors.ParserError) as error:
            raise InputError(
                f"{path} is not a well-formed table; counting from below its header: {error}"
            ) from error


def _content_suffix(path: Path) -> str:
    """Return a file's suffix in lowercase, ignoring a compression's: .csv for a.csv.gz."""
    return (Path(path.stem) if infer_compression(path, "infer") else path).suffix.lower()
