"""The encoder that embeds inputs with the backbone of a trained run."""

import math
import os
import re
import tempfile
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fastvrf._byte_tensors import bytes_to_tensor, tensor_to_bytes
from fastvrf.data.preprocessing import Preprocessing
from fastvrf.errors import InputError
from fastvrf.estimators.encoder import IMAGE_BATCH, Encoder
from fastvrf.estimators.record import ENCODER_PREFIX, ModelRecord, with_prefix
from fastvrf.estimators.run_head import MAX_FOR_HEAD, RunHead
from fastvrf.methods.own_parts import is_own
from fastvrf.runs.folder import RECORD, WEIGHTS, load_run

ROW_BATCH = 1024


class RunEncoder(Encoder):
    """Embeds a run's own kind of inputs. Its record is the run's files, byte for byte.

    Args:
        folder: the run.
        device: where its model is to work.
        head_for: ``"classification"`` or ``"regression"``, to use the run's head if it was trained
            for that; None to use the backbone alone.
    """

    changes_rows = True

    def __init__(self, folder: Path, device: torch.device, head_for: str | None) -> None:
        super().__init__()
        run = load_run(folder)
        self.files = {name: (folder / name).read_bytes() for name in (RECORD, WEIGHTS)}
        self.model = run.model.to(device)
        self.device = device
        self.head_for = head_for

        preprocessing = run.model.preprocessing
        assert preprocessing is not None
        self.input_shape = preprocessing.input_shape
        self.levels = preprocessing.levels
        self.drawings = preprocessing.drawings
        self.takes_images = len(self.input_shape) == 3

        trained_for = "classification" if run.config.data.has_classes else "regression"
        if head_for == trained_for:
            with torch.no_grad():
                features = self.model.features_of(torch.zeros(2, *self.input_shape).to(device))
            self.head = RunHead(self.model, features.shape[1:], device, head_for == "regression")

    def encode_rows(self, rows: np.ndarray) -> Tensor:
        """The features of the run's inputs, which are flat or in their own shape."""
        given = list(rows.shape[1:])
        wanted = list(self.input_shape)
        if given != [math.prod(wanted)] and _squeezed(given) != _squeezed(wanted):
            raise InputError(f"an input has shape {given}; the run takes inputs of shape {wanted}")
        if self.takes_images and not -0.5 < rows.min() <= rows.max() < 1.5:  # resizing overshoots
            raise InputError(
                f"the pixels run from {rows.min():g} to {rows.max():g}; the run takes them in 0..1"
            )
        inputs = super().encode_rows(rows).float().reshape(-1, *self.input_shape)
        batches = inputs.split(IMAGE_BATCH if self.takes_images else ROW_BATCH)
        return torch.cat([self._run_network(batch) for batch in batches])

    def require_few_examples(self, examples: int) -> None:
        if self.head is not None and examples > MAX_FOR_HEAD:
            raise InputError(
                f"there are {examples:,} examples, and a run's own head takes {MAX_FOR_HEAD:,}; "
                "use fewer, or give an estimator a scaling, so that only the run's backbone is used"
            )

    def to_record(self) -> ModelRecord:
        files = {name: bytes_to_tensor(content) for name, content in self.files.items()}
        description = {"kind": "run", "head_for": self.head_for}
        return ModelRecord({"encoder": description}, with_prefix(ENCODER_PREFIX, files))

    @classmethod
    def from_record(cls, record: ModelRecord, device: torch.device) -> Self:
        files = record.tensors_under(ENCODER_PREFIX)
        with tempfile.TemporaryDirectory() as folder:
            for name in (RECORD, WEIGHTS):
                Path(folder, name).write_bytes(tensor_to_bytes(files[name]))
            return cls(Path(folder), device, record.values["encoder"]["head_for"])

    def _read_image(self, path: Path) -> Tensor:
        return Preprocessing(self.input_shape, self.levels, self.drawings).read_image(path)

    @torch.no_grad()
    def _run_network(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.device)
        if self.model.standardizer:
            inputs = self.model.standardizer.inputs(inputs)
        network = self.model.backbone if self.head is None else self.model.encode
        return network(inputs).flatten(1).cpu().double()


def is_run(backbone: str | os.PathLike[str] | None) -> bool:
    """Whether a ``backbone`` argument is the folder of a run."""
    return backbone is not None and (Path(backbone) / RECORD).exists()


def own_part_names(record: ModelRecord) -> list[str]:
    """Each ``module:Name`` that the run in a record names; none if it holds no run."""
    config = record.tensors.get(ENCODER_PREFIX + RECORD)
    if config is None:
        return []
    strings = re.findall(r'"((?:[^"\\]|\\.)*)"', tensor_to_bytes(config).decode())
    return [string for string in strings if is_own(string)]


def _squeezed(shape: list[int]) -> list[int]:
    """The shape without its axes of size 1."""
    return [size for size in shape if size != 1]
