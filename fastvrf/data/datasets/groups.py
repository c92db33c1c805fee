"""A user's regression tasks: a table or a file of arrays, in which one column groups the rows."""

import math
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from fastvrf.data.classes import RegressionTasks
from fastvrf.data.inputs import label_names
from fastvrf.data.io import arrays
from fastvrf.data.numbers import require_float32_holds
from fastvrf.data.splits import split_classes
from fastvrf.errors import InputError, named

TABLES = (".csv", ".tsv", ".txt")


class Columns(NamedTuple):
    """Which of a file's columns or arrays are used. A run stores it."""

    group: str
    label: str
    features: list[str] | None = None  # of a table
    decimal: str | None = None

    def check(self) -> None:
        if not all(isinstance(name, str) for name in (*self[:2], *(self.features or ()))):
            raise ValueError("its columns must be named by strings")


def choose_columns(
    path: Path, group: str | None, label: str | None, ignore: Sequence[str], decimal: str | None
) -> Columns | None:
    """None unless the file holds regression tasks."""
    if path.suffix.lower() in TABLES and not path.is_dir():
        return _table_columns(path, group or "group", label or "label", ignore, decimal)
    held = arrays.stored_shapes(path) if path.suffix.lower() in arrays.SUFFIXES else None
    if held is not None and not ignore and (group or ("targets" in held and "labels" not in held)):
        return Columns(group or "groups", label or ("targets" if "targets" in held else "labels"))
    if group or label or ignore:
        raise InputError(
            f"{named('group')}, {named('label')} and {named('ignore')} choose the columns of a "
            f"table of regression tasks, and the first two the arrays of an .npz; {path} is neither"
        )
    return None


def sizes(path: Path, columns: Columns) -> tuple[int, int]:
    """The numbers of features and of targets, from the file's headers alone."""
    if columns.features is not None:
        return len(columns.features), 1
    shapes = arrays.stored_shapes(path)
    features, targets, groups = (
        shapes.get(name) for name in ("features", columns.label, columns.group)
    )
    if not (features and targets and groups) or len(features) != 2 or 0 in features:
        held = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items()) or "no arrays"
        raise InputError(
            f"{path} holds {held}; expected features [N, d], {columns.label} [N] or [N, C], and "
            f"{columns.group} [N]"
        )
    return features[1], math.prod(targets[1:])


def load(
    path: Path, columns: Columns, data: Path | None, split: str, device: torch.device
) -> RegressionTasks:
    read = _read_arrays if columns.features is None else _read_table
    features, targets, groups = read(path, columns)
    if not len(features) == len(targets) == len(groups):
        raise InputError(f"the features, targets and groups of {path} must have as many rows")
    own = np.isin(groups, split_classes(set(groups), split, path, "groups"))
    x, y = (torch.from_numpy(part[own]).float() for part in (features, targets))
    tasks = RegressionTasks(x, y, np.array(groups)[own])
    assert isinstance(tasks.inputs, torch.Tensor)
    tasks.split, tasks.inputs = split, tasks.inputs.to(device)
    return tasks


def require_precision(path: Path, columns: Columns) -> None:
    """Refuse a feature or a target that ``load`` would spoil by rounding it to float32."""
    read = _read_arrays if columns.features is None else _read_table
    features, targets, groups = read(path, columns)
    if not len(features) == len(targets) == len(groups):  # which ``load`` refuses
        return
    numbers = torch.from_numpy(np.unique(groups, return_inverse=True)[1])
    x, y = torch.from_numpy(features), torch.from_numpy(targets)
    require_float32_holds(f"the features in {path}", x, columns.features, numbers)
    names = [columns.label] if targets.shape[1] == 1 else None
    require_float32_holds(f"the targets in {path}", y, names, numbers)


def _read_arrays(path: Path, columns: Columns) -> tuple[np.ndarray, np.ndarray, list[str]]:
    held = arrays.read_arrays(path)
    targets = held[columns.label].reshape(len(held[columns.label]), -1)
    groups = label_names(held[columns.group], f"{columns.group} in {path}")
    return arrays.finite_rows(held["features"], path), arrays.finite_rows(targets, path), groups


def _table_columns(
    path: Path, group: str, label: str, ignore: Sequence[str], decimal: str | None
) -> Columns:
    table = _open(path, [group, label], decimal)
    unused = {
        *table.find(
            [group], f"; name the column that groups rows into tasks with {named('group')}"
        ),
        *table.find([label], f"; name the column to predict with {named('label')}"),
        *table.find(ignore),
        *table.row_names(),
    }
    features = [name for place, name in enumerate(table.names) if place not in unused]
    if not features:
        raise InputError(f"{path} has no columns of features beside {group} and {label}")
    return Columns(group, label, features, decimal)


def _read_table(path: Path, columns: Columns) -> tuple[np.ndarray, np.ndarray, list[str]]:
    names = [columns.group, columns.label, *(columns.features or ())]
    table = _open(path, names, columns.decimal)
    group, *numeric = table.find(names)
    table.spelling.cure = f"; {named('ignore')} leaves a feature out"
    rows, groups = [], []
    for block in table.blocks():
        rows.append(table.spelling.numbers(block.cells.iloc[:, numeric], whole=True))
        table.spelling.refuse_faults()
        for row, cell in block.cells.iloc[:, group].items():
            if not (words := unicodedata.normalize("NFC", cell).replace("\0", " ").split()):
                raise InputError(f"row {row} of {path} has no {columns.group}")
            groups.append(" ".join(words))
    if not rows:
        raise InputError(f"{path} has no rows below its header")
    numbers = np.concatenate(rows)
    return numbers[:, 1:], numbers[:, :1], groups


def _open(path: Path, wanted: Sequence[str], decimal: str | None) -> Any:
    try:
        from fastvrf.data.io.sheets import Reading
        from fastvrf.data.io.tables import Table
    except ModuleNotFoundError as error:
        raise InputError("tables need pandas: run pip install 'fastvrf[estimators]'") from error
    return Table(path, wanted, reading=Reading(decimal))
