"""Unlabeled inputs from files, read and encoded a batch at a time so that memory stays bounded."""

from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastvrf._image_names import is_image
from fastvrf.data.io import arrays
from fastvrf.data.io.images import list_images
from fastvrf.errors import InputError
from fastvrf.estimators.base import FewShotEstimator
from fastvrf.estimators.encoder import FeatureBatch, OnUnreadable
from fastvrf.estimators.intake import Inputs
from fastvrf.tables.cells import cells_of
from fastvrf.tables.expected import Expected
from fastvrf.tables.findings import Findings
from fastvrf.tables.messages import Note
from fastvrf.tables.read.sheets import TableOptions
from fastvrf.tables.read.table import CELLS_PER_BLOCK
from fastvrf.tables.schema import TypedTable
from fastvrf.tables.spelling import Spelling

TEXT_BATCH = 256  # rows at a time, if they are to be embedded


class _Rows(NamedTuple):
    """Some rows of a file, not yet encoded."""

    names: Sequence[str]
    inputs: pd.DataFrame | np.ndarray  # values if the model has a schema, and else numbers
    done: float  # the share of the file that has been read


def expected_by(model: FewShotEstimator) -> Expected:
    """What a fitted model takes from a table or an array."""
    inputs = model.describe_inputs()
    return Expected(inputs.width, inputs.schema, inputs.layout)


def read_queries(
    model: FewShotEstimator,
    paths: Sequence[Path],
    options: TableOptions,
    on_unreadable: OnUnreadable,
    note: Note,
) -> Generator[FeatureBatch, None, None]:
    """Read images, folders of them, tables and arrays, and encode them for the model."""
    sources = _sources(paths)
    for index, source in enumerate(sources):
        if isinstance(source, list):
            batches = model.encode_images(source, on_unreadable)
        else:
            batches = _encode_rows(model, source, options, note)
        for batch in batches:
            yield batch._replace(done=(index + batch.done) / len(sources))


def read_unlabeled(path: Path, expected: Expected, options: TableOptions, note: Note) -> Inputs:
    """Read all the inputs of one file or folder, without encoding them."""
    [source] = _sources([path])
    if isinstance(source, list):
        return source
    parts = [rows.inputs for rows in _read_rows(source, expected, options, note)]
    if not parts:
        raise InputError(f"{path} holds no inputs")
    if expected.schema:
        return TypedTable(pd.concat(parts), expected.schema)
    return np.concatenate(parts)


def _sources(paths: Sequence[Path]) -> list[Path | list[Path]]:
    """Group paths for reading: consecutive images become one list, and other files stay single."""
    sources: list[Path | list[Path]] = []
    for path in paths:
        images = _images_at(path)
        if not images:
            sources.append(path)
        elif sources and isinstance(sources[-1], list):
            sources[-1].extend(images)
        else:
            sources.append(images)
    return sources


def _images_at(path: Path) -> list[Path]:
    """The images under a folder, or the file if it is an image; none for any other file."""
    if path.is_file():
        return [path] if is_image(path.name) else []
    if not path.is_dir():
        raise InputError(f"{path} is not a file or a folder")
    images = list_images(path)
    if not images:
        raise InputError(f"{path} holds no images")
    return images


def _encode_rows(
    model: FewShotEstimator, path: Path, options: TableOptions, note: Note
) -> Iterator[FeatureBatch]:
    expected = expected_by(model)
    for rows in _read_rows(path, expected, options, note):
        inputs = TypedTable(rows.inputs, expected.schema) if expected.schema else rows.inputs
        yield model.encode(inputs)._replace(names=rows.names, done=rows.done)


def _read_rows(
    path: Path, expected: Expected, options: TableOptions, note: Note
) -> Iterator[_Rows]:
    if path.suffix.lower() in (".npy", *arrays.SUFFIXES):
        return _read_array(path, expected, note)
    return _read_table(path, expected, options, note)


def _read_table(
    path: Path, expected: Expected, options: TableOptions, note: Note
) -> Iterator[_Rows]:
    table, places = expected.open(path, options, note)
    id_place = table.naming_column(expected.layout.get("id"), list(places.values()))
    has_text = expected.schema is not None and expected.schema.has_text
    for cells, done in table.blocks([places[name] for name in expected.numeric]):
        frame = cells.iloc[:, list(places.values())].set_axis(list(places), axis=1)
        inputs = expected.read_queries(frame, table)
        names = table.name_rows(None if id_place is None else cells.iloc[:, id_place], cells.index)
        step = TEXT_BATCH if has_text else len(names)
        for start in range(0, len(names), step):
            rows = slice(start, start + step)
            yield _Rows(names[rows], inputs[rows], done)


def _read_array(path: Path, expected: Expected, note: Note) -> Iterator[_Rows]:
    width = expected.require_width(path)
    spelling = Spelling(Findings(str(path), note))
    with arrays.naming_read_errors(path), arrays.mapped_features(path) as (shape, read):
        if len(shape) != 2 or shape[1] != width:
            raise InputError(f"{path} has shape {list(shape)}; the model takes [m, {width}]")
        step = max(CELLS_PER_BLOCK // width, 1)
        for start in range(0, shape[0], step):
            stop = min(start + step, shape[0])
            inputs = arrays.finite_rows(read(slice(start, stop)), path, start)
            if schema := expected.schema:
                names = [column.name for column in schema.every]
                frame = pd.DataFrame(inputs, range(start, stop), names)
                inputs = schema.read_queries(cells_of(frame), spelling)
            yield _Rows([f"{path}:{row}" for row in range(start, stop)], inputs, stop / shape[0])
