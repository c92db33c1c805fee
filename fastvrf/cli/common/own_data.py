"""What the commands for a user's own examples share: their options, and the checks of those."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from fastvrf._progress import note
from fastvrf.errors import InputError, install_advice

if TYPE_CHECKING:
    from fastvrf.tables.read.sheets import TableOptions

_TABLES = "How to read a table"

Model = Annotated[Path, Argument(help="A file that fastvrf fit wrote.")]
Labeled = Annotated[
    Path, Argument(help="A folder with a subfolder of images for each class, a table or an .npz.")
]
FittedLabel = Annotated[
    str | None, Option(help="The column or array of labels; by default the one that fit had.")
]
MergeCase = Annotated[
    bool, Option("--merge-case", help="Labels or categories that differ only in case are one.")
]
Report = Annotated[
    Path | None, Option(metavar="FILE.html", help="Also write the score as a page with figures.")
]
Dates = Annotated[
    Literal["day-first", "month-first"] | None,
    Option(help="Where dates such as 01/02/2024 leave that in doubt.", rich_help_panel=_TABLES),
]
Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="Such as cp1252; by default UTF-8.", rich_help_panel=_TABLES),
]
NoHeader = Annotated[
    bool, Option("--no-header", help="Its first row is data too.", rich_help_panel=_TABLES)
]
Sheet = Annotated[
    str | None, Option(metavar="NAME", help="Of a workbook with several.", rich_help_panel=_TABLES)
]


class Notes(list[str]):
    """Tells the user each message that it is called with, and keeps them all for a report."""

    def __call__(self, message: str) -> None:
        note(message)
        self.append(message)


@contextmanager
def needs_estimators() -> Iterator[None]:
    """Report a failed import inside as a missing extra."""
    try:
        import pandas  # noqa: F401

        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"this command needs {error.name}; {install_advice('estimators')}"
        ) from error


def table_options(
    decimal: str | None, dates: str | None, encoding: str | None, no_header: bool, sheet: str | None
) -> "TableOptions":
    """The options for reading a table, as one record."""
    from fastvrf.tables.read.sheets import TableOptions

    return TableOptions(
        decimal={"point": ".", "comma": ",", None: None}[decimal],
        day_first=dates == "day-first" if dates else None,
        encoding=encoding,
        header=not no_header,
        sheet=sheet,
    )


def require_apart(option: str, written: Path | None, *others: Path | None) -> None:
    """Refuse an option's file to write if it is one of the command's other files."""
    if written is None:
        return
    for other in filter(None, others):
        both_exist = written.exists() and other.exists()
        if written.samefile(other) if both_exist else written.resolve() == other.resolve():
            raise InputError(
                f"{option} {written} is one of the files to read or write; choose another"
            )


def require_free_report(report: Path | None, overwrite: bool, *others: Path | None) -> None:
    """Refuse a ``--report`` that would replace something, before any work is done."""
    require_apart("--report", report, *others)
    if report:
        from fastvrf.estimators.report import require_replaceable

        require_replaceable(report, overwrite)
