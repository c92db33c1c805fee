"""Inputs for a fitted model, encoded a batch at a time so that memory stays bounded."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from fastvrf.data.io import arrays
from fastvrf.data.io.cells import QUANTITY, key, listed, words
from fastvrf.data.io.images import is_image, list_images
from fastvrf.data.io.sheets import Reading
from fastvrf.data.io.tables import CELLS, Table
from fastvrf.errors import InputError
from fastvrf.estimators.base import FewShotEstimator
from fastvrf.estimators.core.columns import Columns
from fastvrf.estimators.core.intake import Inputs, Skip, encode_images, match_frame
from fastvrf.estimators.core.kinds import typed
from fastvrf.estimators.files.labels import Note

TEXTS = 256  # rows at a time, if they are to be embedded


class Batch(NamedTuple):
    names: Sequence[str]
    features: Tensor
    done: float  # the share of the inputs that has been read


class Expected(NamedTuple):
    """What a model takes from a table or an array."""

    width: int | None  # None if it was fitted on images
    columns: Columns | None
    layout: Mapping[str, Any]  # of the table that ``fit`` read

    @classmethod
    def by(cls, model: FewShotEstimator) -> "Expected":
        return cls(getattr(model, "n_features_in_", None), model._intake.columns, model._layout)

    @property
    def kinds(self) -> dict[str, str]:
        plain = {str(place): "number" for place in range(self.width or 0)}
        return self.columns.kinds if self.columns else plain

    def open(
        self,
        path: Path,
        reading: Reading,
        note: Note,
        label: str | None = None,
        known: Sequence[str] = (),
    ) -> tuple[Table, dict[str, int]]:
        """The table, and the place in it of each column that the model takes."""
        width, names = self.require_width(path), [*self.kinds]
        named = bool(self.columns and self.columns.named)
        wanted = (names if named else []) + ([label] if label else [])
        texts = [*self.kinds.values()] == ["text"] and ".txt" in path.suffixes and not label
        reading = reading._replace(by_lines=texts and not reading.header)
        table = Table(path, wanted, 0 if named else width + bool(label), reading)
        table.spelling.wary |= self.layout.get("decimal") == ","
        used = self.columns.used if self.columns else []
        table.categories = {*known}.union(*(column.values for column in used))
        if not table.header_row:
            table.names = self._header(table, label)
            note(f"The columns of {path} are taken for {listed(table.names, 12)}.")
        elif not named:
            note(f"The model knows no column names, so it takes those of {path} in order.")
            return table, self._in_order(table, width, label)
        return table, dict(zip(names, table.find(names), strict=True))

    def inputs(self, frame: pd.DataFrame, table: Table, note: Note, told: set[str]) -> Inputs:
        """From typed cells. ``told`` gathers the columns of which the user has been warned."""
        if self.columns is None:
            table.spelling.numbers(frame, whole=True)
        table.spelling.refuse_faults()
        for name, surprise in self.columns.surprises(frame) if self.columns else ():
            if name not in told:
                told.add(name)
                note(f"warning: in {table.path}, {surprise}")
        return frame if self.columns else frame.to_numpy()

    def require_width(self, path: Path) -> int:
        if self.width is None:
            raise InputError(f"{path} is not an image, and the model was fitted on images")
        return self.width

    def _header(self, table: Table, label: str | None) -> list[str]:
        """That of the examples' table or of the features, with the label or, if it may, without."""
        header, names, own = self.layout.get("header", []), [*self.kinds], self.layout.get("label")
        unlabeled = [name for name in header if name != own]
        choices = [header, unlabeled, names, [*names, label or own or "label"]]
        for width in (table.span - 1, len(table.names)):  # last cells may be missing, or spare
            for choice in choices:
                if len(choice) == width and (label is None or label in choice):
                    return choice
        raise InputError(
            f"{table.path} has {len(table.names)} columns, but the model takes {len(names)}"
        )

    def _in_order(self, table: Table, width: int, label: str | None) -> dict[str, int]:
        labels = ("label", "labels", key(label or "label"))
        unused = table.row_names() + [
            p for p, name in enumerate(table.names) if key(name) in labels
        ]
        places = [place for place in range(len(table.names)) if place not in unused]
        names, kinds = [table.names[place] for place in places], self.kinds
        if len(places) != width:
            raise InputError(
                f"{table.path} has {len(places)} features, but the model takes {width}"
            )
        if any(map(QUANTITY.fullmatch, names)) and names != [*map(str, range(width))]:
            raise InputError(f"{table.path} has no header; add --no-header, or a row of names")
        return {str(index): place for index, place in enumerate(places) if str(index) in kinds}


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
