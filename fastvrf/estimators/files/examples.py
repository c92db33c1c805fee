"""The labelled examples of ``fastvrf fit``, from a folder of images, a table or arrays."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastvrf.data.io.arrays import finite_rows, read_arrays, stored_shapes
from fastvrf.data.io.images import class_folders
from fastvrf.data.io.tables import ROW_NAMES, Block, Table
from fastvrf.errors import InputError
from fastvrf.estimators.core.support import require_few

MAX_WIDTH = 16_384
_QUANTITY = re.compile(r"[(+−-]?[$€£¥]?\s?[+-]?[.,]?\d[\d.,'’\s]*(?:[eE][+-]?\d+)?\s?[%$€£¥)]?")
_WHOLE = re.compile(r"([+-]?\d+)(?:[.,]0{1,2})?")


class Examples(NamedTuple):
    inputs: list[Path] | np.ndarray  # image files, or rows [n, d]
    labels: list[str] | np.ndarray  # class names, or real targets [n]
    columns: list[str] | None = None  # the features' names, from a table
    left_out: Sequence[str] = ()  # its other columns

    @property
    def task(self) -> str:
        return "classification" if isinstance(self.labels, list) else "regression"


def read_folder(folder: Path) -> Examples:
    classes = class_folders(folder)
    require_few(sum(map(len, classes.values())), folder)
    paths = [path for members in classes.values() for path in members]
    return Examples(paths, [name for name, members in classes.items() for _ in members])


def read_embeddings(path: Path, label: str | None, task: str | None) -> Examples:
    label, shapes = label or "labels", stored_shapes(path)
    if "features" not in shapes or label not in shapes:
        held = ", ".join(shapes) or "no arrays"
        raise InputError(f"{path} holds {held}; expected features [n, d] and {label} [n]")
    rows = shapes["features"]
    if len(rows) != 2 or 0 in rows or shapes[label] not in (rows[:1], (rows[0], 1)):
        raise InputError(
            f"{path} has features {list(rows)} and {label} {list(shapes[label])}; "
            "they must be [n, d] and [n], and not empty"
        )
    _require_small(*rows, path)
    arrays = read_arrays(path)
    features, labels = finite_rows(arrays["features"], path), arrays[label].reshape(-1, 1)
    if labels.dtype.kind == "f":
        names = [np.format_float_positional(x, trim="-") for x in finite_rows(labels, path).flat]
    else:
        names = [
            x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in labels.flat
        ]
    if task is None and labels.dtype.kind in "fiu":
        task = _task(names, path)
    return Examples(features, finite_rows(labels, path)[:, 0] if task == "regression" else names)


def read_table(
    path: Path, label: str | None, task: str | None, ignore: Sequence[str], decimal: str | None
) -> Examples:
    table = Table(path, [label or "label"], decimal=decimal)
    [target] = table.find([label or "label"], "; name the column to predict with --label")
    unused = {target, *table.find(ignore), *table.row_names()}
    columns = [place for place in range(len(table.names)) if place not in unused]
    if not columns:
        raise InputError(
            f"{path} has no columns of features beside {table.names[target]!r}; rename any that "
            f"is called {', '.join(ROW_NAMES[2:])}, for those name rows"
        )
    _require_small(0, len(columns), path)
    names = [table.names[place] for place in columns]
    table.find(names)  # predictions will need each name to stand for one column
    features, labelled = _read_rows(table, columns, target)
    labels = [_tidy(cell) for cell in labelled.cells[:, target]]
    if "" in labels:
        raise InputError(f"row {labelled.rows[labels.index('')]} of {path} has no label")
    left_out = [name for place, name in enumerate(table.names) if place in unused - {target}]
    if (task or _task(labels, path)) == "classification":
        return Examples(features, labels, names, left_out)
    targets = table.numbers(labelled, [target], "; for classes, add --task classification")
    return Examples(features, targets[:, 0], names, left_out)


def _read_rows(table: Table, columns: list[int], target: int) -> tuple[np.ndarray, Block]:
    """The features, and a block in which only the target's column has been kept."""
    features, labels, rows = [], [], []
    for block in table.blocks():
        rows += block.rows.tolist()
        _require_small(len(rows), len(columns), table.path)
        features.append(table.numbers(block, columns, "; --ignore leaves a column out"))
        labels += block.cells[:, target].tolist()
    if not rows:
        raise InputError(f"{table.path} has no rows below its header")
    cells = np.broadcast_to(np.array(labels, object)[:, None], (len(rows), len(table.names)))
    return np.concatenate(features), Block(cells, np.array(rows), 1.0)


def _tidy(label: str) -> str:
    """Labels that look alike are one class, whatever their spaces and however accents are coded."""
    return " ".join(unicodedata.normalize("NFC", label).split())


def _require_small(rows: int, width: int, path: Path) -> None:
    require_few(rows, path)
    if width > MAX_WIDTH:
        raise InputError(f"{path} has {width:,} features, and the limit is {MAX_WIDTH:,}")
    if rows * width > MAX_WIDTH**2:
        raise InputError(
            f"{path} has more than {MAX_WIDTH**2:,} numbers, the limit; use fewer rows"
        )


def _task(labels: list[str], path: Path) -> str:
    """Words are classes and fractions are quantities; whole numbers may be either."""
    quantities = [label for label in labels if _QUANTITY.fullmatch(label)]
    if 2 * len(quantities) <= len(labels):
        return "classification"
    counts, whole = Counter(quantities), [_WHOLE.fullmatch(label) for label in quantities]
    if not all(whole):
        return "regression"
    values = {int(match[1]) for match in whole if match}
    numbered = min(values) in (0, 1) and max(values) - min(values) == len(counts) - 1
    if numbered or 5 * list(counts.values()).count(1) <= len(counts):
        return "classification"
    raise InputError(
        f"the labels in {path} are whole numbers, many of them seen once, so they may be classes "
        "or quantities; add --task classification or --task regression"
    )
