"""The intake of a fitted model: from checked inputs, of any kind, to the solver's features."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from fastvrf.data.io.levels import Levels, require_levels
from fastvrf.estimators.encoder import Encoder, OnProgress, ignore_progress
from fastvrf.estimators.encoder_choice import restore_encoder
from fastvrf.estimators.record import ModelRecord
from fastvrf.estimators.unlabeled import UnlabeledPool
from fastvrf.tables.schema import Layout, Schema, Widening

Inputs = Any  # a table's values; a list of image files; or rows, in an array or a sparse matrix


class InputDescription(NamedTuple):
    """What a fitted estimator takes, for those who read its inputs from files."""

    width: int | None  # of a row or a table; None if it was fitted on images
    schema: Schema | None  # if it was fitted on a table or on texts
    layout: Layout  # how that table was spelled and, in a file, laid out
    levels: Levels  # of images with more than 8 bits
    features: int  # that an input is turned into


@dataclass(frozen=True, eq=False)
class Intake:
    """A table's columns become rows, the encoder embeds those, and the pool moves the result."""

    encoder: Encoder = field(default_factory=Encoder)
    schema: Schema | None = None  # if it was fitted on a table or on texts
    layout: Layout = field(default_factory=dict)  # see InputDescription
    groups: Tensor | None = None  # [d]: features with one number come from one column
    pool: UnlabeledPool | None = None

    def features(self, inputs: Inputs, on_progress: OnProgress = ignore_progress) -> Tensor:
        """The features that the solver takes, ``[m, d]``."""
        features, _ = self.encode(inputs, on_progress)
        return self.moved(features)

    def encode(self, inputs: Inputs, on_progress: OnProgress) -> tuple[Tensor, Tensor | None]:
        """The features before the pool moves them and, for a table, their ``groups``."""
        if isinstance(inputs, list):
            parts = []
            for batch in self.encoder.encode_images(inputs):
                parts.append(batch.features)
                on_progress(batch.done)
            return torch.cat(parts), None
        if self.schema is None:
            rows = inputs.toarray() if sparse.issparse(inputs) else inputs
            return self.encoder.encode_rows(rows), None
        rows, groups = self.schema.features(inputs, lambda texts: self._embed(texts, on_progress))
        features = self.encoder.encode_rows(rows)
        return features, None if self.encoder.changes_rows else torch.from_numpy(groups)

    def columns(self, width: int) -> Tensor:
        """The number of the column that each feature comes from. An embedding is one column."""
        if self.encoder.changes_rows or self.encoder.takes_images:
            return torch.zeros(width, dtype=torch.long)
        return torch.arange(width) if self.groups is None else self.groups

    def with_schema(self, schema: Schema) -> tuple["Intake", Widening | None]:
        """The intake whose schema has learned more examples, and any features that those add."""
        assert self.schema is not None
        is_fixed = self.encoder.changes_rows  # a run takes so many numbers, and no more
        widening = None if is_fixed else schema.widening(self.schema, self._embed)
        if widening is None or not widening.adds_features:
            return replace(self, schema=schema), None
        pool = None if self.pool is None else self.pool.widened(widening)
        groups = torch.from_numpy(widening.groups)
        return replace(self, schema=schema, groups=groups, pool=pool), widening

    def moved(self, features: Tensor) -> Tensor:
        """Encoded features, moved towards the unlabeled inputs if there are any."""
        return features if self.pool is None else self.pool.move(features)

    def to_record(self) -> ModelRecord:
        values = {
            "levels": self.encoder.levels,
            "table": None if self.schema is None else self.schema.to_json(),
            "layout": dict(self.layout),
            "pool": None,
        }
        tensors = {} if self.groups is None else {"groups": self.groups}
        record = self.encoder.to_record() | ModelRecord(values, tensors)
        return record if self.pool is None else record | self.pool.to_record()

    @classmethod
    def from_record(cls, record: ModelRecord, device: torch.device) -> "Intake":
        values = record.values
        encoder = restore_encoder(record, device)
        encoder.levels = require_levels(values["levels"])
        return cls(
            encoder,
            schema=Schema.from_json(values["table"]) if values["table"] else None,
            layout=dict(values["layout"]),
            groups=record.tensors.get("groups"),
            pool=UnlabeledPool.from_record(record) if values["pool"] else None,
        )

    def _embed(self, texts: Sequence[str], on_progress: OnProgress = ignore_progress) -> np.ndarray:
        return self.encoder.encode_texts(texts, on_progress).numpy()
