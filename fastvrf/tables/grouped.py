"""A table of regression tasks for ``train``: numbers, and a column that groups the rows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fastvrf._progress import note
from fastvrf.errors import InputError, named
from fastvrf.tables.cells import cell_texts, cells_of
from fastvrf.tables.columns import Unused
from fastvrf.tables.detection import detect_columns
from fastvrf.tables.messages import quoted_list
from fastvrf.tables.other_rows import find_totals
from fastvrf.tables.ranges import find_markers
from fastvrf.tables.read.sheets import TableOptions
from fastvrf.tables.read.table import Table


def choose_features(
    path: Path, group: str, label: str, ignore: Sequence[str], decimal: str | None
) -> list[str]:
    """Choose the features as ``fit`` does, and refuse totals and markers for a gap."""
    table = Table(path, [group, label], reading=TableOptions(decimal), note=note)
    group_advice = f"; name the column that groups rows into tasks with {named('group')}"
    [grouping] = table.find([group], group_advice)
    [target] = table.find([label], f"; name the column to predict with {named('label')}")
    others = {grouping, target, *table.find(ignore)}
    names = [name for place, name in enumerate(table.names) if place not in others]
    frame = table.read([target, *table.find(names)], (), lambda rows: None)
    frame = frame.set_axis([table.names[target], *names], axis=1)
    columns = detect_columns(cells_of(frame.iloc[:, 1:]), {})
    features = [column.name for column in columns if not isinstance(column, Unused)]
    if not features:
        raise InputError(f"{path} has no columns of features beside {group} and {label}")
    if unused := [name for name in names if name not in features]:
        note(f"Not used, for they are empty or seem to name the rows: {quoted_list(unused)}.")
    _refuse_strays(table, frame[[table.names[target], *features]])
    return features


def read_rows(
    path: Path, group: str, names: Sequence[str], decimal: str | None
) -> tuple[list[str], np.ndarray]:
    """Read each row's group, and its numbers in the named columns, none of which may be missing."""
    table = Table(path, [group, *names], reading=TableOptions(decimal), note=note)
    grouping, *places = table.find([group, *names])
    frame = table.read(list(dict.fromkeys([grouping, *places])), {grouping}, lambda rows: None)
    table.findings.advice = f"; {named('ignore')} leaves a feature out"
    numbers = table.spelling.numbers(frame[places].set_axis(names, axis=1), whole=True)
    table.findings.refuse_faults()
    groups = cell_texts(frame[grouping])
    if (is_empty := groups == "").any():
        raise InputError(f"row {frame.index[is_empty.argmax()]} of {path} has no {group}")
    return groups.tolist(), numbers


def _refuse_strays(table: Table, frame: pd.DataFrame) -> None:
    """Refuse a row of totals, or a marker such as −999. Other faults are found on reading."""
    numbers = table.spelling.parse(frame)
    columns = list(np.where(np.isinf(numbers), np.nan, numbers).T)
    for place in find_totals(columns)[:1]:
        problem = "its row is the sum of other rows, so delete it"
        table.findings.add_fault(frame.iloc[:, 0], place, problem)
    for (_, cells), values in zip(frame.items(), columns, strict=True):
        found = find_markers(values)
        markers = [marker for marker in found if abs(marker) > 100 or marker == -99]
        is_doubtful = np.isin(values, found) & ~np.isin(values, markers)
        table.findings.warn_of_cells(cells, is_doubtful, "taken as it is, though it may mark a gap")
        if markers:
            problem = "it seems to mark a gap, so fill it, or delete its row"
            table.findings.add_fault(cells, np.isin(values, markers).argmax(), problem)
    table.findings.refuse_faults()
