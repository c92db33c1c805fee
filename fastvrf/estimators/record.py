"""The record of an estimator, which a pickle or a model file holds, and that file.

The file is safetensors, with the record's values in its header. A record holds the encoder, the
encoded examples and the hyperparameters. Loading solves their system again, which spares the file
an n × n matrix.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fastvrf._legacy.fitted_models import upgraded_record
from fastvrf.data.io.files import read_tensors, write_tensors
from fastvrf.errors import InputError, named

FORMAT = 5
HEADER_KEY = "fastvrf-model"
ENCODER_PREFIX = "encoder."  # of an encoder's tensors in a record
_MAPPINGS = ("class_weight", "column_kinds")  # stored as pairs, for JSON's keys are all strings


@dataclass(frozen=True)
class ModelRecord:
    """What an estimator stores, or one of its parts. ``a | b`` joins the records of two parts.

    The keys are the stored format: to rename one, raise ``FORMAT`` and add a step to ``_legacy``.
    """

    values: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def __or__(self, other: "ModelRecord") -> "ModelRecord":
        return ModelRecord(self.values | other.values, self.tensors | other.tensors)

    def tensors_under(self, prefix: str) -> dict[str, Tensor]:
        """The tensors whose names begin with ``prefix``, named without it."""
        return {
            name.removeprefix(prefix): tensor
            for name, tensor in self.tensors.items()
            if name.startswith(prefix)
        }


def with_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors, with ``prefix`` before each name."""
    return {prefix + name: tensor for name, tensor in tensors.items()}


def current_record(
    values: dict[str, Any], tensors: dict[str, Tensor], source: object
) -> ModelRecord:
    """A record that any release stored, in today's format. The error names ``source``."""
    values, tensors = upgraded_record(values, tensors)
    if values["format"] != FORMAT:
        cure = "upgrade fastvrf" if values["format"] > FORMAT else "fit the model again"
        raise InputError(
            f"{source} has format {values['format']}, which this release cannot read; {cure}"
        )
    return ModelRecord(values, tensors)


def write_model(path: Path, record: ModelRecord) -> None:
    """Write a record's file, whole or not at all."""
    parameters = {
        name: list(value.items()) if isinstance(value, Mapping) else value
        for name, value in record.values["parameters"].items()
    }
    header = json.dumps(record.values | {"parameters": parameters}, default=_as_json_value)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_tensors(path, record.tensors, {HEADER_KEY: header})


def read_model(path: Path) -> ModelRecord:
    """The record in a model file of any release, in today's format."""
    mapped, header = read_tensors(path)
    # They are mapped from the file, which may be overwritten. An encoder copies its own.
    tensors = {
        name: tensor if name.startswith(ENCODER_PREFIX) else tensor.clone()
        for name, tensor in mapped.items()
    }
    record = current_record(json.loads(header[HEADER_KEY]), tensors, path)
    parameters = {
        name: dict(value) if name in _MAPPINGS and isinstance(value, list) else value
        for name, value in record.values["parameters"].items()
    }
    return record | ModelRecord({"parameters": parameters})


def require_vacant(path: Path, overwrite: bool) -> None:
    """Refuse a path for a model if it is a folder or, without ``overwrite``, if it exists."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file; a model is one file")
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} already exists; choose another name, or add {named('overwrite', True)}"
        )


def is_model_or_empty(path: Path) -> bool:
    """Whether a file is empty, or is a fitted model."""
    with suppress(OSError, SafetensorError):
        if not path.stat().st_size:
            return True
        with safe_open(path, "pt") as file:
            return HEADER_KEY in (file.metadata() or {})
    return False


def _as_json_value(value: Any) -> Any:
    """Convert an array, a NumPy number or a path for JSON, and refuse all else."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise InputError(f"a model's file cannot hold {value!r}; labels must be strings or numbers")
