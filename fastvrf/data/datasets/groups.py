"""A user's regression tasks: a table or a file of arrays, in which one column groups the rows."""

import math
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
import torch

from fastvrf.data.classes import RegressionTasks
from fastvrf.data.inputs import label_names
from fastvrf.data.io import arrays
from fastvrf.data.numbers import require_float32_holds
from fastvrf.data.splits import split_classes
from fastvrf.errors import InputError, install_advice, named

TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".parquet", ".jsonl"}


class TaskColumns(NamedTuple):
    """Which of a file's columns or arrays make regression tasks. A run stores it.

    Attributes:
        group: the one that says which task a row belongs to.
        label: the one with the targets.
        features: a table's columns of features; None for a file of arrays.
        decimal: a table's decimal mark, if the user gave one.
    """

    group: str
    label: str
    features: list[str] | None = None
    decimal: str | None = None

    def check(self) -> None:
        """Refuse names that are not strings, as a damaged run's may be."""
        names = [self.group, self.label, *(self.features or ())]
        if not all(isinstance(name, str) for name in names):
            raise ValueError("its columns must be named by strings")


class _GroupedRows(NamedTuple):
    """A file's rows, in float64."""

    features: np.ndarray  # [N, d]
    targets: np.ndarray  # [N, C]
    groups: list[str]

    @property
    def have_one_length(self) -> bool:
        """Whether there are as many targets and groups as rows of features."""
        return len(self.features) == len(self.targets) == len(self.groups)


def choose_columns(
    path: Path, group: str | None, label: str | None, ignore: Sequence[str], decimal: str | None
) -> TaskColumns | None:
    """Settle which columns or arrays to use, or return None if the path has no regression tasks."""
    suffix = path.suffix.lower()
    if _is_table(path):
        group, label = group or "group", label or "label"
        features = _grouped_tables().choose_features(path, group, label, ignore, decimal)
        return TaskColumns(group, label, features, decimal)
    if suffix in arrays.SUFFIXES:
        names = arrays.stored_shapes(path)
        is_regression = group or ("targets" in names and "labels" not in names)
        if is_regression and not ignore:
            default_label = "targets" if "targets" in names else "labels"
            return TaskColumns(group or "groups", label or default_label)
    if group or label or ignore:
        raise InputError(
            f"{named('group')}, {named('label')} and {named('ignore')} choose the columns of a "
            f"table of regression tasks, and the first two the arrays of an .npz; {path} is neither"
        )
    return None


def count_features_and_targets(path: Path, columns: TaskColumns) -> tuple[int, int]:
    """Return how many features and how many targets a row has, from the file's headers alone."""
    if columns.features is not None:
        return len(columns.features), 1
    shapes = arrays.stored_shapes(path)
    features = shapes.get("features")
    targets = shapes.get(columns.label)
    groups = shapes.get(columns.group)
    if not (features and targets and groups) or len(features) != 2 or 0 in features:
        held = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items()) or "no arrays"
        raise InputError(
            f"{path} holds {held}; expected features [N, d], {columns.label} [N] or [N, C], and "
            f"{columns.group} [N]"
        )
    return features[1], math.prod(targets[1:])


def load(
    path: Path, columns: TaskColumns, data: Path | None, split: str, device: torch.device
) -> RegressionTasks:
    """Load the groups of one split of a file as regression tasks. ``data`` is not used."""
    rows = _read_rows(path, columns)
    if not rows.have_one_length:
        raise InputError(f"the features, targets and groups of {path} must have as many rows")
    in_split = np.isin(rows.groups, split_classes(set(rows.groups), split, path, "groups"))
    x = torch.from_numpy(rows.features[in_split]).float()
    y = torch.from_numpy(rows.targets[in_split]).float()
    tasks = RegressionTasks(x, y, np.array(rows.groups)[in_split])
    assert isinstance(tasks.inputs, torch.Tensor)
    tasks.split = split
    tasks.inputs = tasks.inputs.to(device)
    return tasks


def require_precision(path: Path, columns: TaskColumns) -> None:
    """Refuse a feature or a target that ``load`` would spoil by rounding it to float32."""
    rows = _read_rows(path, columns)
    if not rows.have_one_length:  # which `load` refuses
        return
    group_numbers = torch.from_numpy(np.unique(rows.groups, return_inverse=True)[1])
    x = torch.tensor(rows.features)  # a table's own array may be read-only
    require_float32_holds(f"the features in {path}", x, columns.features, group_numbers)
    y = torch.tensor(rows.targets)
    target_names = [columns.label] if y.shape[1] == 1 else None
    require_float32_holds(f"the targets in {path}", y, target_names, group_numbers)


def _read_rows(path: Path, columns: TaskColumns) -> _GroupedRows:
    """Read all rows of a table or of a file of arrays."""
    if columns.features is None:
        return _read_array_rows(path, columns)
    return _read_table_rows(path, columns)


def _read_array_rows(path: Path, columns: TaskColumns) -> _GroupedRows:
    """Read the arrays of features, targets and groups, whose numbers must all be finite."""
    stored = arrays.read_arrays(path)
    targets = stored[columns.label]
    targets = targets.reshape(len(targets), -1)
    groups = label_names(stored[columns.group], f"{columns.group} in {path}")
    features = arrays.finite_rows(stored["features"], path)
    return _GroupedRows(features, arrays.finite_rows(targets, path), groups)


def _read_table_rows(path: Path, columns: TaskColumns) -> _GroupedRows:
    """Read a table whose every row must have a group, and a number for each other column used."""
    names = [columns.label, *(columns.features or ())]
    groups, numbers = _grouped_tables().read_rows(path, columns.group, names, columns.decimal)
    return _GroupedRows(features=numbers[:, 1:], targets=numbers[:, :1], groups=groups)


def _is_table(path: Path) -> bool:
    """Whether a path has the suffix of a table, also before that of a compression."""
    name = path.name.lower()
    for compression in ".gz", ".bz2", ".xz", ".zip":
        name = name.removesuffix(compression)
    return Path(name).suffix in TABLE_SUFFIXES and not path.is_dir()


def _grouped_tables() -> ModuleType:
    """Import the reader of tables, which alone needs pandas."""
    try:
        from fastvrf.tables import grouped
    except ModuleNotFoundError as error:
        raise InputError(f"tables need pandas; {install_advice('estimators')}") from error
    return grouped
