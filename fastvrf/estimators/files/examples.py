"""Labeled examples, from a folder of images, a table or arrays: first ones, or more for a model."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fastvrf.data.io import arrays
from fastvrf.data.io.cells import words
from fastvrf.data.io.images import class_folders, is_image, subfolders
from fastvrf.data.io.sheets import Reading
from fastvrf.errors import InputError
from fastvrf.estimators.core.support import require_few, require_small
from fastvrf.estimators.files.expected import Expected
from fastvrf.estimators.files.labeled_table import Examples, Roles, read_first, read_more
from fastvrf.estimators.files.labels import Note, as_classes, guess_task

TRAINING, HELD_OUT = ("train", "training"), ("test", "testing", "val", "valid", "validation")


def read_examples(
    path: Path, roles: Roles, reading: Reading, note: Note, expected: Expected | None = None
) -> Examples:
    """For a model that exists, ``expected`` says which columns it takes."""
    if path.is_dir():
        if roles.label or roles.id or roles.kinds or roles.task == "regression":
            raise InputError("options for columns, and --task regression, are not for folders")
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
            return read_first(path, roles, reading, note)
        return read_more(path, expected, roles, reading, note)
    if roles.id or roles.kinds:
        raise InputError("--ignore and the other options for columns are for tables, not arrays")
    examples = _read_arrays(path, roles, note)
    if expected and (width := expected.require_width(path)) != examples.inputs.shape[1]:
        raise InputError(f"{path} has {examples.inputs.shape[1]} features; the model takes {width}")
    return examples


def split_part(folder: Path, wanted: Sequence[str], note: Note) -> Path:
    """Of a folder that is split as train/CLASS and val/CLASS, the part to use."""
    parts = (
        {name.casefold(): folder / name for name in subfolders(folder)} if folder.is_dir() else {}
    )
    chosen = [parts[name] for name in wanted if name in parts]
    if not (chosen and {*parts} <= {*TRAINING, *HELD_OUT} and all(map(subfolders, parts.values()))):
        return folder
    note(f"{folder} is split into {' and '.join(parts)}, so only {chosen[0]} is used.")
    return chosen[0]


def _read_folder(folder: Path, roles: Roles, note: Note) -> Examples:
    classes = class_folders(folder)
    require_few(sum(map(len, classes.values())), folder)
    paths = [path for members in classes.values() for path in members]
    labels = [name for name, members in classes.items() for _ in members]
    return Examples(
        paths, as_classes(labels, roles.known, roles.merge_case, note), [*map(str, paths)]
    )


def _read_arrays(path: Path, roles: Roles, note: Note) -> Examples:
    label, shapes = roles.label or "labels", arrays.stored_shapes(path)
    if "features" not in shapes or label not in shapes:
        names = ", ".join(shapes) or "no arrays"
        raise InputError(f"{path} holds {names}; expected features [n, d] and {label} [n]")
    rows = shapes["features"]
    if len(rows) != 2 or 0 in rows or shapes[label] not in (rows[:1], (rows[0], 1)):
        raise InputError(
            f"{path} has features {list(rows)} and {label} {list(shapes[label])}; "
            "they must be [n, d] and [n], and not empty"
        )
    require_small(rows[0], rows[1], path)
    held = arrays.read_arrays(path)
    features, labels = arrays.finite_rows(held["features"], path), held[label].reshape(-1, 1)
    if labels.dtype.kind == "f":
        cells = words(pd.Series(arrays.finite_rows(labels, path)[:, 0])).tolist()
    else:
        cells = [
            x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in labels.flat
        ]
    task = roles.task or (labels.dtype.kind in "fiu" and guess_task(cells, path, note))
    if task == "regression":
        labels = arrays.finite_rows(labels, path)[:, 0]
    else:
        labels = as_classes(cells, roles.known, roles.merge_case, note)
    return Examples(features, labels, [f"{path}:{row}" for row in range(len(labels))])
