"""Inputs for a fitted model, encoded a batch at a time so that memory stays bounded."""

from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from fastvrf.data.io import arrays
from fastvrf.data.io.cells import key, words
from fastvrf.data.io.images import is_image, list_images
from fastvrf.data.io.sheets import Reading
from fastvrf.data.io.tables import CELLS, Table
from fastvrf.errors import InputError
from fastvrf.estimators.base import FewShotEstimator
from fastvrf.estimators.core.intake import Inputs, Skip, encode_images, match_frame
from fastvrf.estimators.core.kinds import typed
from fastvrf.estimators.files.expected import Expected
from fastvrf.estimators.files.labels import Note

TEXTS = 256  # rows at a time, if they are to be embedded


class Batch(NamedTuple):
    names: Sequence[str]
    features: Tensor
    done: float  # the share of the inputs that has been read


def read_queries(
    model: FewShotEstimator, inputs: Sequence[Path], reading: Reading, skip: Skip, note: Note
) -> Generator[Batch, None, None]:
    sources, intake, expected = _sources(inputs), model._intake, Expected.by(model)
    for index, source in enumerate(sources):
        if isinstance(source, list):
            images = encode_images(intake.encoder, source, skip)
            batches = ((names, intake.moved(features), done) for names, features, done in images)
        else:
            rows = _rows(source, expected, reading, note)
            batches = ((names, intake.features(inputs), done) for names, inputs, done in rows)
        for names, features, done in batches:
            yield Batch(names, features, (index + done) / len(sources))


def read_unlabeled(path: Path, expected: Expected, reading: Reading, note: Note) -> Inputs:
    """Whole, and not yet encoded."""
    [source] = _sources([path])
    if isinstance(source, list):
        return source
    parts = [inputs for _, inputs, _ in _rows(source, expected, reading, note)]
    if not parts:
        raise InputError(f"{path} holds no inputs")
    return pd.concat(parts) if expected.columns else np.concatenate(parts)


def naming_column(table: Table, name: str | None, taken: Sequence[int]) -> int | None:
    """The column with that name if there is one, else the first that is known to name rows."""
    own = [place for place, other in enumerate(table.names) if name and key(other) == key(name)]
    usual = sorted(table.row_names(), key=lambda place: not table.names[place])
    return next((place for place in own + usual if place not in taken), None)


def name_rows(table: Table, column: pd.Series | None, rows: pd.Index) -> list[str]:
    own = [""] * len(rows) if column is None else words(column)
    return [name or f"{table.path}:{row}" for name, row in zip(own, rows, strict=True)]


def _sources(inputs: Sequence[Path]) -> list[Path | list[Path]]:
    """Each table, and each unbroken run of images."""
    sources: list[Path | list[Path]] = []
    for path in inputs:
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"{path} is not a file or a folder")
        images = list_images(path) if path.is_dir() else [path] * is_image(path.name)
        if path.is_dir() and not images:
            raise InputError(f"{path} holds no images")
        if images and sources and isinstance(last := sources[-1], list):
            last += images
        else:
            sources.append(images or path)
    return sources


def _rows(
    path: Path, expected: Expected, reading: Reading, note: Note
) -> Iterator[tuple[Any, Inputs, float]]:
    if path.suffix.lower() in (".npy", *arrays.SUFFIXES):
        yield from _arrays(path, expected)
        return
    table, places = expected.open(path, reading, note)
    own, kinds = naming_column(table, expected.layout.get("id"), [*places.values()]), expected.kinds
    told: set[str] = set()
    numeric = [place for name, place in places.items() if kinds[name] == "number"]
    for cells, done in table.blocks(numeric):
        frame = cells.iloc[:, [*places.values()]].set_axis([*places], axis=1)
        inputs = expected.inputs(typed(frame, kinds, table.spelling), table, note, told)
        names = name_rows(table, None if own is None else cells.iloc[:, own], cells.index)
        step = TEXTS if "text" in kinds.values() else len(names)
        for start in range(0, len(names), step):
            yield names[start : start + step], inputs[start : start + step], done


def _arrays(path: Path, expected: Expected) -> Iterator[tuple[Any, Inputs, float]]:
    width, columns = expected.require_width(path), expected.columns
    with arrays.reading(path), arrays.mapped_features(path) as (shape, read):
        if len(shape) != 2 or shape[1] != width:
            raise InputError(f"{path} has shape {list(shape)}; the model takes [m, {width}]")
        step = max(CELLS // width, 1)
        for start in range(0, shape[0], step):
            stop = min(start + step, shape[0])
            rows = arrays.finite_rows(read(slice(start, stop)), path, start)
            inputs = match_frame(pd.DataFrame(rows), columns, {}) if columns else rows
            yield [f"{path}:{row}" for row in range(start, stop)], inputs, stop / shape[0]
