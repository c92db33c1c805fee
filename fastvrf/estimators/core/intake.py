"""From what users give, be it rows, a table, texts or image files, to features."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from fastvrf.data.io.cells import Spelling, listed
from fastvrf.data.io.images import is_image
from fastvrf.errors import InputError
from fastvrf.estimators.core.columns import Columns, fit_columns
from fastvrf.estimators.core.encoders import BATCH, Encoder, Report
from fastvrf.estimators.core.kinds import KINDS, guess_kinds, is_empty, typed
from fastvrf.estimators.core.neighbors import Pool

Inputs = Any  # a DataFrame; a list of image files; or rows, in an array or a sparse matrix
Layout = Mapping[str, Any]  # how the examples' table was spelled and, of a file, laid out
Skip = Callable[[InputError], None] | None  # told of each unreadable image; None to raise
_CURE = "; column_kinds can make the column a category, or ignore it"


class Intake(NamedTuple):
    encoder: Encoder
    columns: Columns | None = None  # if it was fitted on a table or on texts
    pool: Pool | None = None

    def features(self, inputs: Inputs, report: Report = id) -> Tensor:
        return self.moved(self.encode(inputs, report)[0])

    def moved(self, features: Tensor) -> Tensor:
        return features if self.pool is None else self.pool(features)

    def encode(self, inputs: Inputs, report: Report = id) -> tuple[Tensor, Tensor | None]:
        """The features before the pool moves them and, of a table, which belong together."""
        if isinstance(inputs, list):
            parts = []
            for _, features, done in encode_images(self.encoder, inputs):
                parts.append(features)
                report(done)
            return torch.cat(parts), None
        if self.columns is None:
            return self.encoder.rows(inputs.toarray() if sparse.issparse(inputs) else inputs), None
        rows, groups = self.columns.features(
            inputs, lambda t: self.encoder.texts(t, report).numpy()
        )
        features = self.encoder.rows(rows)
        return features, None if self.encoder.changes_rows else torch.from_numpy(groups)


def encode_images(
    encoder: Encoder, paths: Sequence[Path], skip: Skip = None
) -> Iterator[tuple[list[str], Tensor, float]]:
    """Each batch's names and features, and the share that is done."""
    encoder.require_images(paths[0])
    for start in range(0, len(paths), BATCH):
        names, pictures = [], []
        for path in paths[start : start + BATCH]:
            try:
                pictures.append(encoder.picture(path))
                names.append(str(path))
            except InputError as error:
                if skip is None:
                    raise
                skip(error)
        if names:
            yield names, encoder.encode(torch.stack(pictures)), min((start + BATCH) / len(paths), 1)


def as_strings(X: Any) -> list[Any] | None:
    """The texts or paths, if ``X`` is a sequence of those. Some texts may be missing."""
    if isinstance(X, str | os.PathLike):
        raise InputError("X is one text or path; give a list of them")
    if isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1:
        kinds = (isinstance(item, str | os.PathLike) for item in X)
        return (
            list(X) if getattr(X, "dtype", np.dtype(object)).kind in "OUT" and any(kinds) else None
        )
    return None


def are_images(strings: Sequence[Any]) -> bool:
    """If most are. A stray file is then reported; as texts, the paths would hold the labels."""
    paths = (isinstance(s, os.PathLike) or (isinstance(s, str) and is_image(s)) for s in strings)
    return 2 * sum(paths) > len(strings)


def read_frame(
    frame: pd.DataFrame, given: Mapping[Any, str], weights: np.ndarray
) -> tuple[pd.DataFrame, Columns, Layout]:
    """The examples' table, typed; how its columns become features; and how it was spelled."""
    named = frame.columns.is_unique and all(isinstance(name, str) for name in frame.columns)
    places = {name: str(place) for place, name in enumerate(frame.columns) if not named}
    for name, kind in given.items():
        if name not in frame or kind not in KINDS:
            raise InputError(f"column_kinds has {name!r}: {kind!r}; it maps X's columns to {KINDS}")
    given = {places.get(name, name): kind for name, kind in given.items()}
    frame = frame if named else frame.set_axis([*map(str, range(frame.shape[1]))], axis=1)
    spelling, weighed = Spelling("X", _CURE), frame[weights > 0]
    kinds = guess_kinds(weighed, spelling, given)
    ignored = [name for name, kind in kinds.items() if kind == "ignore"]
    if len(ignored) == len(kinds):
        raise InputError(
            "X has no columns of features; see column_kinds, and give images as a list"
        )
    if names := [name for name in ignored if name not in given and not is_empty(weighed[name])]:
        message = f"not used, for they seem to name the rows: {listed(names)}; see column_kinds"
        warnings.warn(message, stacklevel=2)
    frame = typed(frame, kinds, spelling)
    spelling.refuse_faults()
    return frame, fit_columns(frame, kinds, named, weights), habits(spelling)


def habits(spelling: Spelling) -> dict[str, Any]:
    return {"decimal": spelling.decimal, "day_first": spelling.day_first}


def match_frame(frame: pd.DataFrame, columns: Columns, layout: Layout) -> pd.DataFrame:
    """Other rows, typed. Their columns are found by name if they have names, else by place."""
    if not (columns.named and any(isinstance(name, str) for name in frame.columns)):
        if frame.shape[1] != len(columns.every):
            raise InputError(
                f"X has {frame.shape[1]} features, but the model is expecting "
                f"{len(columns.every)} features as input"
            )
        frame = frame.set_axis([column.name for column in columns.every], axis=1)
    counts = frame.columns.value_counts()
    if wrong := [name for name in columns.kinds if counts.get(name) != 1]:
        raise InputError(f"X must have one column of each name in fit, and fails {listed(wrong)}")
    spelling = Spelling("X", day_first=layout.get("day_first"), wary=layout.get("decimal") == ",")
    frame = typed(frame, columns.kinds, spelling)
    spelling.refuse_faults()
    return frame


def take(inputs: Inputs, rows: np.ndarray) -> Inputs:
    """Rows by their numbers, which rise."""
    if len(rows) == count(inputs):
        return inputs
    if isinstance(inputs, list):
        return [inputs[row] for row in rows]
    return inputs.iloc[rows] if isinstance(inputs, pd.DataFrame) else inputs[rows]


def count(inputs: Inputs) -> int:
    return len(inputs) if isinstance(inputs, list) else inputs.shape[0]
