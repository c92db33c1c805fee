"""The kinds of file that hold a table, each opened by pandas."""

import codecs
import csv
import io
import json
import lzma
import tarfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple, TextIO

import pandas as pd
from pandas.io.common import get_handle, infer_compression

from fastvrf.errors import SPEAKS_IN_FLAGS, InputError, reading_as
from fastvrf.tables.cells import match_key
from fastvrf.tables.messages import quoted_list
from fastvrf.tables.read.header import MAX_HEADER_LINES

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
            frame = pd.read_parquet(path, dtype_backend="numpy_nullable")  # long ids stay whole
            levels = [name for name in frame.index.names if name and name not in frame]
            frame = frame.reset_index(levels) if levels else frame
        else:
            with open_text(path, encoding) as (file, _):
                lines = (line for line in file if line.strip())
                frame = pd.DataFrame([json.loads(line, parse_int=_exact_int) for line in lines])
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
    mark = reading.decimal or reading.usual_decimal or "."
    with reading_as("a table", path, Exception), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl.styles")  # looks are not read
        sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False)
    cells = _choose_sheet(sheets, path, reading.sheet, wanted)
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
    if content is not None:
        yield io.StringIO(content, newline=""), lambda: 1.0
        return
    codec = "utf-8-sig" if name == "utf-8" else name
    with reading_as("a table", path, *_DECOMPRESSION_ERRORS, ImportError, OSError, ValueError):
        try:
            with path.open("rb") as raw, _decoded(raw, path, codec, "strict") as file:
                yield file, lambda: raw.tell() / max(path.stat().st_size, 1)
        except UnicodeError as error:
            cure = "save it as CSV UTF-8"
            if SPEAKS_IN_FLAGS.get():
                others = [other for other in ("cp1252", "utf-16", "latin-1") if other != name]
                cure += f", or give its --encoding, such as {others[0]} or {others[1]}"
            where = _first_undecodable(path, codec)
            raise InputError(f"{where} is not {encoding or 'UTF-8'} text; {cure}") from error
        except csv.Error as error:
            raise InputError(f"{path} is not a well-formed table: {error}") from error


@contextmanager
def _decoded(raw: IO[bytes], path: Path, codec: str, errors: str) -> Iterator[TextIO]:
    """Open the text in a file, or in an archive that holds one beside the Finder's litter."""
    compression = infer_compression(path, "infer")
    with ExitStack() as stack:
        if compression == "zip":
            archive = stack.enter_context(zipfile.ZipFile(raw))
            files = [Path(member.filename) for member in archive.infolist() if not member.is_dir()]
            names = [file.as_posix() for file in files if not file.name.startswith(".")]
            if len(names) != 1:
                raise InputError(f"{path} holds {len(names)} files; it must hold one table")
            raw = stack.enter_context(archive.open(names[0]))
            compression = None
        options = {"encoding": codec, "errors": errors, "compression": compression}
        yield stack.enter_context(get_handle(raw, "r", **options)).handle


def _first_undecodable(path: Path, codec: str) -> str:
    """Name a file's first line that is not in this encoding, or else the file."""
    with suppress(UnicodeError), path.open("rb") as raw, _decoded(raw, path, codec, "replace") as f:
        for number, line in enumerate(f, 1):
            if "\N{REPLACEMENT CHARACTER}" in line:
                return f"row {number} of {path}"
    return str(path)


def _choose_sheet(
    sheets: dict[str, pd.DataFrame], path: Path, chosen: str | None, wanted: Sequence[str]
) -> pd.DataFrame:
    """Take the sheet that the user chose, or else the only one with the wanted columns."""
    names = [name for name, cells in sheets.items() if (name == chosen if chosen else cells.size)]
    if not names and not chosen:
        return pd.DataFrame()
    keys = set(map(match_key, wanted))
    tops = {
        name: [
            {match_key(str(cell)) for cell in row} - {""}
            for row in sheets[name].head(MAX_HEADER_LINES).to_numpy()
        ]
        for name in names
    }
    # A sheet that explains the columns names them too, but not in its first full row.
    in_header = [name for name in names if keys <= max(tops[name], key=len, default=set())]
    anywhere = [name for name in names if any(keys <= row for row in tops[name])]
    matching = in_header or anywhere or names
    if len(matching) != 1:
        raise InputError(f"{path} has the sheets {quoted_list([*sheets])}; choose one with --sheet")
    return sheets[matching[0]]


def _exact_int(digits: str) -> int | str:
    """Keep a JSON integer as text if a float, which a gap beside it makes it, would change it."""
    return int(digits) if len(digits) < 16 else digits


def _content_suffix(path: Path) -> str:
    """Return a file's suffix in lowercase, ignoring a compression's: .csv for a.csv.gz."""
    return (Path(path.stem) if infer_compression(path, "infer") else path).suffix.lower()
