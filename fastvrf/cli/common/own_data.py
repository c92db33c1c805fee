"""What the commands for a user's own examples share: their options, and how they print a score."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from fastvrf.errors import InputError

if TYPE_CHECKING:
    from fastvrf.data.io.sheets import Reading
    from fastvrf.estimators.core.scorecard import Scorecard

SHOWN = 10  # classes at most; of confusions and suspects, half as many
_TABLES = "How to read a table"

Model = Annotated[Path, Argument(help="A file that fastvrf fit wrote.")]
Labeled = Annotated[
    Path, Argument(help="A folder with a subfolder of images for each class, a table or an .npz.")
]
FittedLabel = Annotated[
    str | None, Option(help="The column or array of labels; by default the one that fit had.")
]
MergeCase = Annotated[
    bool, Option("--merge-case", help="Labels that differ only in case are one class.")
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


@contextmanager
def needs_estimators() -> Iterator[None]:
    try:
        import pandas  # noqa: F401

        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"this command needs {error.name}: run pip install 'fastvrf[estimators]'"
        ) from error


def reading(
    decimal: str | None, dates: str | None, encoding: str | None, no_header: bool, sheet: str | None
) -> "Reading":
    from fastvrf.data.io.sheets import Reading

    mark = {"point": ".", "comma": ",", None: None}[decimal]
    return Reading(mark, dates == "day-first" if dates else None, encoding, not no_header, sheet)


def require_apart(option: str, written: Path | None, *others: Path | None) -> None:
    """A file to write must be none of the command's other files."""
    for other in filter(None, others if written else ()):
        assert written is not None
        both = written.exists() and other.exists()
        if written.samefile(other) if both else written.resolve() == other.resolve():
            raise InputError(
                f"{option} {written} is one of the files to read or write; choose another"
            )


def print_json(card: "Scorecard", prefix: str, **more: Any) -> None:
    scored = bool(card.examples)
    figures = {
        prefix + card.measure: card.score if scored else None,
        "interval": card.interval if scored else None,
        "baseline": card.baseline if scored else None,
        "scored": card.examples,
        "per_class": card.per_class(),
        "suspects": [{k: v for k, v in s.items() if k != "example"} for s in card.suspects()],
    }
    print(json.dumps(figures | more))


def print_scorecard(card: "Scorecard") -> None:
    from fastvrf.data.io.cells import clipped
    from fastvrf.estimators.files.wording import headlines, verdict

    print(*headlines(card), sep="\n")
    if card.examples and card.classes is not None:
        _print_classes(card, [clipped(name) for name in card.classes])
    if suspects := card.suspects()[: SHOWN // 2]:
        print("most likely mislabeled:")
        print(*(f"  {repr(clipped(s['input']))[1:-1]}: {verdict(s)}" for s in suspects), sep="\n")


def _print_classes(card: "Scorecard", classes: list[str]) -> None:
    from fastvrf.data.io.cells import clipped
    from fastvrf.estimators.files.wording import percent

    results = sorted(card.per_class(), key=lambda result: result["recall"])
    weakest = f"the {SHOWN} weakest classes (--report and --json have all):"
    print("each class:" if len(results) <= SHOWN else weakest)
    for name, examples, recall, precision in (result.values() for result in results[:SHOWN]):
        shares = f"recall {percent(recall)} of {examples:,}, precision {percent(precision)}"
        print(f"  {clipped(name)!r}: {shares}")
    pairs = card.confusions()
    mistakes = [pair for pair, _ in pairs.most_common() if pair[0] != pair[1]]
    print("most confused:" if mistakes else "no classes were confused")
    for truth, guess in mistakes[: SHOWN // 2]:
        total = sum(count for pair, count in pairs.items() if pair[0] == truth)
        print(
            f"  {classes[truth]!r} taken for {classes[guess]!r}: {pairs[truth, guess]} of {total}"
        )
