"""A fitted model, and its file: one safetensors file whose header holds a JSON record.

The file keeps the encoder, the encoded examples and the chosen settings. Loading solves their
system again, which spares the file an n × n matrix. Of a sparse process it keeps a sample of the
examples, and the sums of them all.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastvrf.data.io.files import read_tensors, write_tensors
from fastvrf.data.io.levels import require_levels
from fastvrf.errors import InputError, named
from fastvrf.estimators.core.encoders import Encoder, RunEncoder, restore_encoder
from fastvrf.estimators.core.gaussian_process import Process, Settings
from fastvrf.estimators.core.predictor import Predictor, Solver, Validation, fit_predictor
from fastvrf.estimators.core.run_head import RunHead
from fastvrf.estimators.core.search import Fixed
from fastvrf.estimators.core.sparse_process import SparseProcess
from fastvrf.estimators.core.support import MAX_EXACT, Support, gather

FORMAT = 3
KEY, ENCODER, SPARSE = "fastvrf-model", "encoder.", "sparse."


class Model(NamedTuple):
    encoder: Encoder
    predictor: Predictor
    classes: list[str] | None  # None for regression
    width: int | None  # of the rows that it takes; None if it was fitted on images
    columns: list[str] | None  # their names, if it was fitted on a table

    def predict(self, features: Tensor) -> tuple[list[str] | np.ndarray, np.ndarray]:
        """Class names and their probabilities, or means and standard deviations."""
        if self.classes is None:
            mean, std = self.predictor.mean_and_std(features)
            return mean[:, 0], std[:, 0]
        numbers, confidences = self.predictor.most_probable(features)
        return [self.classes[number] for number in numbers], confidences


def fit_model(
    encoder: Encoder,
    features: Tensor,
    labels: list[str] | np.ndarray,
    width: int | None,
    columns: list[str] | None,
) -> tuple[Model, Validation]:
    classes, y = None, np.asarray(labels)
    if isinstance(labels, list):
        classes = sorted(set(labels))
        numbers = {name: number for number, name in enumerate(classes)}
        y = np.array([numbers[name] for name in labels])
    predictor, validation = fit_predictor(gather(features.numpy(), y), encoder, Fixed())
    return Model(encoder, predictor, classes, width, columns), validation


def require_vacant(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"{named('out')} {path} is not a file; a model is one file")
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} already exists; choose another {named('out')}, or add "
            f"{named('overwrite', True)}"
        )


def save_model(model: Model, path: Path, overwrite: bool = False) -> None:
    solver, (description, weights) = model.predictor.solver, model.encoder.state()
    record = {
        "format": FORMAT,
        "encoder": description,
        "levels": model.encoder.levels,
        "settings": None if isinstance(solver, RunHead) else solver.settings._asdict(),
        "classes": model.classes,
        "width": model.width,
        "columns": model.columns,
    }
    points, y, shares = solver.support[:3]
    tensors = {"points": points, "y": y, "weights": shares, "scale": model.predictor.scale}
    tensors |= {ENCODER + name: weight for name, weight in weights.items()}
    if isinstance(solver, SparseProcess):
        tensors |= {SPARSE + name: tensor for name, tensor in solver.state().items()}
    require_vacant(path, overwrite)
    write_tensors(path, tensors, {KEY: json.dumps(record)})


def load_model(path: Path, device: torch.device) -> Model:
    if not path.is_file():
        raise InputError(f"{path} is not a file; expected a model that fastvrf fit wrote")
    try:
        tensors, header = read_tensors(path)
        record = json.loads(header[KEY])
        if record["format"] not in range(1, FORMAT + 1):
            raise InputError(
                f"{path} has format {record['format']!r}, but this release reads formats 1 to "
                f"{FORMAT}; upgrade fastvrf"
            )
        return _restore(record, tensors, device)
    except (InputError, torch.OutOfMemoryError):
        raise
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or is not a model that fastvrf fit wrote") from error


def _restore(record: dict[str, Any], tensors: dict[str, Tensor], device: torch.device) -> Model:
    weights, sparse = (
        {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
        for prefix in (ENCODER, SPARSE)
    )
    encoder = restore_encoder((record["encoder"], weights), device)
    encoder.levels = require_levels(record.get("levels"))
    support = Support(tensors["points"], tensors["y"], tensors["weights"])
    outputs = len(sparse["prior_mean"]) if sparse else int(support.y.max()) + 1
    if len(support.y) > MAX_EXACT or not _is_sound(record, support, tensors["scale"], outputs):
        raise ValueError("the record does not describe the examples")
    solver: Solver
    if isinstance(encoder, RunEncoder) and encoder.own_head:
        solver = RunHead(support, encoder)
    elif sparse:
        solver = SparseProcess.__new__(SparseProcess)
        solver.restore(support, Settings(**record["settings"]), sparse)
    else:
        solver = Process(support, Settings(**record["settings"]))
    if support.has_classes:
        solver.keep_means_only()
    predictor = Predictor(solver, tensors["scale"])
    return Model(encoder, predictor, record["classes"], record["width"], record["columns"])


def _is_sound(record: dict[str, Any], support: Support, scale: Tensor, outputs: int) -> bool:
    """What can be told without a checksum, which format 1 lacks."""

    def are_names(names: Any, count: Any) -> bool:
        return isinstance(names, list) and list(map(type, names)) == [str] * count

    classes, width, columns = record["classes"], record["width"], record["columns"]
    if support.has_classes:
        labels = are_names(classes, outputs) and bool(scale > 0)
    else:
        labels = classes is None
    inputs = width is None or (type(width) is int and width > 0)
    numbers = all(tensor.isfinite().all() for tensor in (*support[:3], scale))
    weights = bool(support.weights.min() > 0 and (support.weights.mean() - 1).abs() < 1e-6)
    return labels and inputs and numbers and weights and (not columns or are_names(columns, width))
