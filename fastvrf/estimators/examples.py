"""Labeled examples, from a folder of images, a table or arrays: first ones, or more for a model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from fastvrf._image_names import is_image
from fastvrf.data.io import arrays
from fastvrf.data.io.images import class_folders, subfolders
from fastvrf.errors import InputError
from fastvrf.tables.cells import cell_texts
from fastvrf.tables.expected import Expected
from fastvrf.tables.labeled_rows import Roles
from fastvrf.tables.labeled_table import (
    Examples,
    read_for_fitted_model,
    read_for_new_model,
)
from fastvrf.tables.labels import as_classes
from fastvrf.tables.limits import require_few_examples, require_small_file
from fastvrf.tables.messages import Note
from fastvrf.tables.read.sheets import TableOptions
from fastvrf.tables.task import guess_task

# The names of a split folder's parts, in the order of preference.
TRAINING = ("train", "training")
HELD_OUT = ("test", "testing", "val", "valid", "validation")


def read_examples(
    path: Path, roles: Roles, options: TableOptions, note: Note, expected: Expected | None = None
) -> Examples:
    """Read a folder or a file of labeled examples.

    Args:
        path: a folder with a subfolder for each class, a table, or a file of arrays.
        roles: what the user has said of the labels and the columns.
        options: what the user has said of a table's spelling.
        note: is told whatever the user should know.
        expected: the columns that a model takes, if the examples are for one that exists.
    """
    if path.is_dir():
        return _read_folder(path, roles, note)
    if not path.is_file():
        raise InputError(f"{path} is not a file or a folder")
    if is_image(path.name) or path.suffix.lower() == ".npy":
        raise InputError(
            f"{path} has no labels to read; give a folder with a subfolder of images for each "
            "class, a table, or an .npz with features and labels"
        )
    if path.suffix.lower() not in arrays.SUFFIXES:
        if expected is None:
            return read_for_new_model(path, roles, options, note)
        return read_for_fitted_model(path, expected, roles, options, note)
    examples = _read_arrays(path, roles, note)
    if expected and (width := expected.require_width(path)) != examples.inputs.shape[1]:
        raise InputError(f"{path} has {examples.inputs.shape[1]} features; the model takes {width}")
    return examples


def split_part(path: Path, wanted: Sequence[str], note: Note) -> Path:
    """The first wanted part of a folder that is split as train/CLASS and val/CLASS; else itself."""
    if not path.is_dir():
        return path
    parts = {name.casefold(): path / name for name in subfolders(path)}
    chosen = [parts[name] for name in wanted if name in parts]
    if not chosen or not set(parts) <= {*TRAINING, *HELD_OUT}:
        return path
    if not all(subfolders(part) for part in parts.values()):  # then they are classes
        return path
    note(f"{path} is split into {' and '.join(parts)}, so only {chosen[0]} is used.")
    return chosen[0]


def _read_folder(folder: Path, roles: Roles, note: Note) -> Examples:
    """List the images of a folder, labeled by their subfolders."""
    if roles.label or roles.id or roles.kinds or roles.task == "regression":
        raise InputError("options for columns, and --task regression, are not for folders")
    classes = class_folders(folder)
    paths = [path for members in classes.values() for path in members]
    require_few_examples(len(paths), folder)
    names = [name for name, members in classes.items() for _ in members]
    labels = as_classes(names, roles.known, roles.merge_case, note)
    return Examples(paths, labels, [str(path) for path in paths])


def _read_arrays(path: Path, roles: Roles, note: Note) -> Examples:
    """Read the features and the labels of an .npz or .safetensors file."""
    if roles.id or roles.kinds:
        raise InputError("--ignore and the other options for columns are for tables, not arrays")
    label = roles.label or "labels"
    _require_shapes(path, label)
    stored = arrays.read_arrays(path)
    features = arrays.finite_rows(stored["features"], path)
    column = stored[label].reshape(-1, 1)
    cells = _as_words(column, path)
    task = roles.task
    if task is None and column.dtype.kind in "fiu":
        task = guess_task(cells, label, path, note)
    if task == "regression":
        labels = arrays.finite_rows(column, path)[:, 0]
    else:
        labels = as_classes(cells, roles.known, roles.merge_case, note)
    return Examples(features, labels, [f"{path}:{row}" for row in range(len(labels))], label)


def _require_shapes(path: Path, label: str) -> None:
    """Check the shapes of a file's arrays, before any of them is read."""
    shapes = arrays.stored_shapes(path)
    if "features" not in shapes or label not in shapes:
        names = ", ".join(shapes) or "no arrays"
        raise InputError(f"{path} holds {names}; expected features [n, d] and {label} [n]")
    shape = shapes["features"]
    if len(shape) != 2 or 0 in shape or shapes[label] not in (shape[:1], (shape[0], 1)):
        raise InputError(
            f"{path} has features {list(shape)} and {label} {list(shapes[label])}; "
            "they must be [n, d] and [n], and not empty"
        )
    require_small_file(shape[0], shape[1], path)


def _as_words(labels: np.ndarray, path: Path) -> list[str]:
    """An array's labels ``[n, 1]``, written as a table's cells would be."""
    if labels.dtype.kind == "f":
        return cell_texts(pd.Series(arrays.finite_rows(labels, path)[:, 0])).tolist()
    return [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in labels.flat]
