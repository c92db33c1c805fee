"""A table of labeled examples: which column does what, and which rows have a label."""

from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastvrf.errors import InputError
from fastvrf.tables.cells import NUMBER_LIKE, cell_texts
from fastvrf.tables.expected import Expected
from fastvrf.tables.frames import TypedTable, spelling_layout
from fastvrf.tables.kinds import counts_rows, guess_kinds, is_empty, typed
from fastvrf.tables.labels import as_classes, guess_task, leaks
from fastvrf.tables.limits import require_small_file
from fastvrf.tables.messages import Note, quoted_list, truncated
from fastvrf.tables.read.sheets import TableOptions
from fastvrf.tables.read.table import NO_HEADER_ADVICE, Table
from fastvrf.tables.row_names import name_rows, naming_column

_GUESSED = "names the rows, it seems; if it is a feature, add --keep"
_CURE = "; --ignore leaves a column out, and --category takes its cells as words"


class Roles(NamedTuple):
    """What a user has said of the labels and the columns."""

    label: str | None = None
    task: str | None = None
    merge_case: bool = False
    id: str | None = None
    kinds: Mapping[str, str] = {}  # text, category, ignore or keep
    all_numbers: bool = False  # as a trained run needs them
    known: Sequence[str] = ()  # a model's classes


class Examples(NamedTuple):
    inputs: Any  # as an estimator takes them
    labels: np.ndarray  # class names as objects, or real targets
    names: Sequence[str]
    kinds: Mapping[str, str] = {}  # of a table's columns that are used
    unused: Mapping[str, str] = {}  # its others, and why
    layout: Mapping[str, Any] = {}  # its header, and its columns of labels and of names

    @property
    def task(self) -> str:
        return "regression" if self.labels.dtype.kind == "f" else "classification"


def read_for_new_model(path: Path, roles: Roles, reading: TableOptions, note: Note) -> Examples:
    """Read a table of examples for a new model, guessing each column's kind from its cells."""
    table = Table(path, [roles.label or "label"], 0, reading)
    target = _target(table, roles.label or ("label" if reading.header else table.names[-1]))
    given = dict(zip(table.find([*roles.kinds]), roles.kinds.values(), strict=True))
    if roles.id and table.find([roles.id])[0] in (target, *given):
        raise InputError(f"--id {roles.id} is a column that has another part already")
    if given.get(target, "ignore") != "ignore":
        raise InputError(
            f"the column {table.names[target]!r} holds the labels, so it is no feature"
        )
    naming = {*table.row_names(), *table.find([roles.id] if roles.id else [])} - {*given}
    unused = dict.fromkeys(naming, "names the rows") | {
        p: "ignored" for p in given if given[p] == "ignore"
    }
    places = {name: p for p, name in enumerate(table.names) if p != target and p not in unused}
    if len(places) + len({*unused, target}) < len(table.names):
        table.find([*places])  # predictions will need each name to stand for one column
    said = {table.names[p]: kind for p, kind in given.items() if p not in unused}
    own = naming_column(table, roles.id, [target, *places.values()])
    every = _read(table, places, said, target, own)
    frame, cells, names = _labeled_rows(table, every, places, target, own, note)
    _refuse_row_as_header(table, target, cells)
    counting = [name for name, place in places.items() if counts_rows(every[place].rename(name))]
    kinds = _kinds(frame, table, said, counting, roles.all_numbers)
    for name in [name for name, kind in kinds.items() if kind == "ignore"]:
        place = places[name]
        unused[place] = "is empty" if is_empty(frame[name]) else _GUESSED
        if not roles.id and frame[name].is_unique and (own is None or place < own):
            written = table.read([place], [place], lambda rows: None)[place]
            own, names = place, name_rows(table, written.loc[frame.index], frame.index)
        del kinds[name]
    if not kinds:
        raise InputError(
            f"{path} has no columns of features beside {table.names[target]!r}; "
            "--keep takes one that only seems to name the rows"
        )
    table.spelling.advice = _CURE
    examples = _labeled(table, typed(frame, kinds, table.spelling), cells, names, roles, note)
    for name in leaks(examples.inputs, kinds, examples.labels):
        note(
            f"warning: the column {truncated(name)!r} gives the label away; unless it will be "
            "known when you predict, leave it out with --ignore"
        )
    layout = {
        "header": table.names,
        "label": cells.name,
        "id": None if own is None else table.names[own],
        **spelling_layout(table.spelling),
    }
    why = {table.names[p] or "(no name)": unused[p] for p in sorted(unused) if p != target}
    return examples._replace(kinds=kinds, unused=why, layout=layout)


def read_for_fitted_model(
    path: Path, expected: Expected, roles: Roles, reading: TableOptions, note: Note
) -> Examples:
    """Read a table of examples for a fitted model, with the columns that the model takes."""
    label = roles.label or expected.layout.get("label") or "label"
    table, places = expected.open(path, reading, note, label, roles.known)
    target = _target(table, label)
    if target in places.values():
        raise InputError(f"the column {label!r} is a feature of the model, so it holds no labels")
    own = naming_column(table, expected.layout.get("id"), [target, *places.values()])
    every = _read(table, places, expected.kinds, target, own)
    frame, cells, names = _labeled_rows(table, every, places, target, own, note)
    examples = _labeled(
        table, typed(frame, expected.kinds, table.spelling), cells, names, roles, note
    )
    inputs = expected.inputs(examples.inputs, table, note, set())
    return examples._replace(inputs=TypedTable(inputs) if expected.columns else inputs)


def _target(table: Table, label: str) -> int:
    """Return the index of the column of labels."""
    return table.find([label], "; name the column to predict with --label")[0]


def _read(
    table: Table,
    places: Mapping[str, int],
    kinds: Mapping[str, str],
    target: int,
    own: int | None,
) -> pd.DataFrame:
    """Read the columns of features, labels and row names, and refuse too large a file."""
    require_small_file(0, len(places), table.path)
    beside = [target] if own is None else [target, own]
    as_words = [places[name] for name, kind in kinds.items() if kind in ("text", "category")]
    return table.read(
        [*places.values(), *beside],
        {*beside, *as_words},
        lambda rows: require_small_file(rows, len(places), table.path),
    )


def _labeled_rows(
    table: Table,
    cells: pd.DataFrame,
    places: Mapping[str, int],
    target: int,
    own: int | None,
    note: Note,
) -> tuple[pd.DataFrame, pd.Series, list[str]]:
    """Drop the rows with no label, and return the others' features, labels and names."""
    cells = _without(cells, cell_texts(cells[target]) == "", table, note)
    frame = cells[[*places.values()]].set_axis([*places], axis=1)
    labels = cells[target].rename(table.names[target])
    return frame, labels, name_rows(table, None if own is None else cells[own], cells.index)


def _without(rows: Any, unlabeled: np.ndarray, table: Table, note: Note) -> Any:
    """Drop the unlabeled rows and tell the user, or raise if no row has a label."""
    if unlabeled.all():
        raise InputError(f"no row of {table.path} has a label")
    if unlabeled.any():
        count, first = unlabeled.sum(), rows.index[unlabeled.argmax()]
        note(f"Left out {count:,} of the rows, which have no label; the first is row {first}.")
    return rows[~unlabeled] if unlabeled.any() else rows


def _kinds(
    frame: pd.DataFrame,
    table: Table,
    said: Mapping[str, str],
    counting: list[str],
    all_numbers: bool,
) -> dict[str, str]:
    """Settle each column's kind. Those that count the rows are ignored, if any other is used."""
    if all_numbers:
        return dict.fromkeys(frame, "number")
    kinds = guess_kinds(frame, table.spelling, said)
    serial = [name for name in counting if name not in said and kinds[name] == "number"]
    enough = sum(kind != "ignore" for kind in kinds.values()) > len(serial)
    return kinds | dict.fromkeys(serial if enough else (), "ignore")


def _labeled(
    table: Table, frame: pd.DataFrame, cells: pd.Series, names: list[str], roles: Roles, note: Note
) -> Examples:
    """Parse the labels to make the examples, and report their faults with the features'."""
    labels, spelling = cell_texts(cells).tolist(), table.spelling
    try:
        task = roles.task or guess_task(labels, table.path, note)
    except InputError as error:
        spelling.faults.append(str(error))
        spelling.refuse_faults()
    if task == "classification":
        spelling.refuse_faults()
        return Examples(frame, as_classes(labels, roles.known, roles.merge_case, note), names)
    spelling.advice = "; for classes, add --task classification" * (roles.task is None)
    targets = spelling.numbers(cells.to_frame())[:, 0]
    spelling.refuse_faults()
    missing = np.isnan(targets)
    names = [*compress(names, ~missing)]
    return Examples(_without(frame, missing, table, note), targets[~missing], names)


def _refuse_row_as_header(table: Table, target: int, labels: pd.Series) -> None:
    """Refuse a header that looks like an example: it has numbers, and one of the labels."""
    name, others = table.names[target], table.names[:target] + table.names[target + 1 :]
    numbered = table.names == [str(place) for place in range(len(table.names))]
    doubtful = table.header_row and not numbered and any(map(NUMBER_LIKE.fullmatch, others))
    if doubtful and table.records is None and name in cell_texts(labels):
        raise InputError(
            f"row {table.header_row} of {table.path}, which has {quoted_list(table.names)}, looks "
            f"like an example{NO_HEADER_ADVICE}, or else rename {truncated(name)!r}"
        )
