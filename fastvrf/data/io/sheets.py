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

from fastvrf.data.io.cells import key, listed
from fastvrf.errors import SPEAKS_IN_FLAGS, InputError, reading_as

HEADER_WITHIN = 50  # lines
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_DAMAGED = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


class Reading(NamedTuple):
    """What a user has said of a table's file, and how the examples of its model were spelled."""

    decimal: str | None = None
    day_first: bool | None = None
    encoding: str | None = None
    header: bool = True
    sheet: str | None = None
    by_lines: bool = False  # each line is one cell
    usual_decimal: str | None = None
    usual_day_first: bool | None = None


def read_lines(path: Path, encoding: str | None) -> pd.DataFrame:
    """One column, of the lines that are not blank."""
    with open_text(path, encoding) as (file, _):
        lines = {number: line for number, line in enumerate(file, 1) if line.strip()}
    return pd.Series(lines, dtype=object).to_frame("column 1")


def read_records(path: Path, encoding: str | None) -> pd.DataFrame | None:
    """The whole of a file whose columns have names and types; None if it is of another kind."""
    suffix = _suffix(path)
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
    path: Path, reading: Reading, wanted: Sequence[str]
) -> tuple[str | None, Reading]:
    """As CSV, the sheet that is named or that alone has the ``wanted`` columns; None if it is no
    workbook. Cells that are typed as fractions settle the decimal mark."""
    if _suffix(path) not in WORKBOOKS:
        return None, reading
    sheet, mark = reading.sheet, reading.decimal or reading.usual_decimal or "."
    with reading_as("a table", path, Exception):
        sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False)
    names = [name for name, cells in sheets.items() if (name == sheet if sheet else cells.size)]
    tops = {name: sheets[name].head(HEADER_WITHIN).to_numpy().flat for name in names}
    apt = [name for name in names if {*map(key, wanted)} <= {key(str(c)) for c in tops[name]}]
    if len(apt or names) != 1 and (sheet or names):
        raise InputError(f"{path} has the sheets {listed([*sheets])}; choose one with --sheet")
    cells = sheets[(apt or names)[0]] if names else pd.DataFrame()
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
    """The file, decompressed, or ``content`` in its stead; and the share that has been read."""
    try:
        name = codecs.lookup(encoding or "utf-8").name
        "".encode(name)  # of the codecs, only text encodings can
    except LookupError as error:
        raise InputError(f"--encoding {encoding} is unknown; try cp1252 or utf-16") from error
    how = {"encoding": "utf-8-sig" if name == "utf-8" else name}
    how["compression"] = infer_compression(path, "infer")
    with reading_as("a table", path, *_DAMAGED, ImportError, OSError, ValueError):
        try:
            if content is not None:
                yield io.StringIO(content, newline=""), lambda: 1.0
                return
            with path.open("rb") as raw, get_handle(raw, "r", **how) as handles:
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


def _suffix(path: Path) -> str:
    """That of the content, under any compression's."""
    return (Path(path.stem) if infer_compression(path, "infer") else path).suffix.lower()
