"""A fitted estimator's file: one safetensors file whose header holds a JSON record.

The file keeps the encoder, the encoded examples and the chosen settings. Loading solves their
system again, which spares the file an n × n matrix. Of a sparse process it keeps a sample of the
examples, and the sums of them all.
"""

import json
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fastvrf.data.io.files import read_tensors, write_tensors
from fastvrf.data.io.levels import require_levels
from fastvrf.errors import InputError, named
from fastvrf.estimators.base import FewShotEstimator, on_the_cpu
from fastvrf.estimators.classifier import FewShotClassifier
from fastvrf.estimators.core.columns import Column, Columns
from fastvrf.estimators.core.encoders import Encoder, RunEncoder, restore_encoder
from fastvrf.estimators.core.gaussian_process import Process, Settings
from fastvrf.estimators.core.intake import Intake
from fastvrf.estimators.core.neighbors import Pool
from fastvrf.estimators.core.predictor import Predictor, Solver
from fastvrf.estimators.core.run_head import RunHead
from fastvrf.estimators.core.scaling import Scaling
from fastvrf.estimators.core.sparse_process import SparseProcess
from fastvrf.estimators.core.support import MAX_EXACT, Support
from fastvrf.estimators.regressor import FewShotRegressor

FORMAT = 4
KEY, ENCODER, SPARSE = "fastvrf-model", "encoder.", "sparse."
SUPPORT = ("points", "y", "weights", "counts", "sums", "origins")
MAPPINGS = ("class_weight", "column_kinds")  # stored as pairs, for JSON's keys are all strings
Estimator = FewShotClassifier | FewShotRegressor
Record = dict[str, Any]
Tensors = dict[str, Tensor]


@on_the_cpu
def load(path: str | os.PathLike[str], device: str | torch.device = "cpu") -> Estimator:
    """The fitted estimator in a file that ``save`` or ``fastvrf fit`` wrote. No code of it runs.

    Args:
        path: the file.
        device: where its backbone is to work.
    """
    if not (path := Path(path)).is_file():
        raise InputError(f"{path} is not a file; expected a model that fastvrf fit wrote")
    try:
        tensors, header = read_tensors(path)
        # They are mapped from the file, which may be overwritten. An encoder copies its own.
        tensors = {k: x if k.startswith(ENCODER) else x.clone() for k, x in tensors.items()}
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


def require_vacant(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a file; a model is one file")
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} already exists; choose another name, or add {named('overwrite', True)}"
        )


@on_the_cpu
def save(estimator: FewShotEstimator, path: Path, overwrite: bool) -> None:
    require_vacant(path, overwrite or _is_disposable(path))
    (encoder, columns, pool), predictor = estimator._intake, estimator._predictor
    solver, (description, weights) = predictor.solver, encoder.state()
    parameters = {name: getattr(estimator, name) for name in _parameters(estimator._task)}
    record = {
        "format": FORMAT,
        "parameters": {
            k: [*v.items()] if isinstance(v, Mapping) else v for k, v in parameters.items()
        },
        "encoder": description,
        "levels": encoder.levels,
        "settings": None if isinstance(solver, RunHead) else solver.settings._asdict(),
        "classes": getattr(estimator, "classes_", None),
        "learned": getattr(estimator, "_learned", None),
        "outputs": getattr(estimator, "_output_shape", None),
        "score": _or_none(getattr(estimator, _score(estimator._task))),
        "width": getattr(estimator, "n_features_in_", None),
        "columns": getattr(estimator, "feature_names_in_", None) if columns is None else None,
        "table": columns
        and {"named": columns.named, "every": [c._asdict() for c in columns.every]},
        "layout": dict(estimator._layout),
        "pool": pool and {"scaling": pool.scaling.name, "pull": pool.pull},
        "tail": predictor.tail,
    }
    support = solver.support.aged()
    fields = *support[:3], support.copies, support.totals, support.origins
    tensors: dict[str, Tensor | None] = dict(zip(SUPPORT, fields, strict=True))
    tensors |= {"scale": predictor.scale, "boost": predictor.boost, "groups": estimator._groups}
    tensors |= {ENCODER + name: weight for name, weight in weights.items()}
    if pool is not None:
        tensors |= {"pool.points": pool.points, "pool.factors": pool.scaling.factors}
    if isinstance(solver, SparseProcess):
        tensors |= {SPARSE + name: tensor for name, tensor in solver.state().items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    present = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    write_tensors(path, present, {KEY: json.dumps(record, default=_plain)})


def _restore(record: Record, tensors: Tensors, device: str | torch.device) -> Estimator:
    """Formats before 4 lack the entries that are read with ``get``."""
    encoder = restore_encoder((record["encoder"], _under(ENCODER, tensors)), torch.device(device))
    encoder.levels = require_levels(record.get("levels"))
    solver = _solver(record, tensors, encoder)
    parameters: Record = {
        name: dict(value) if name in MAPPINGS and isinstance(value, list) else value
        for name, value in record.get(
            "parameters", {"backbone": record["encoder"].get("name")}
        ).items()
    }
    estimator: Estimator
    if solver.support.has_classes:
        estimator = FewShotClassifier(**parameters, device=device)
        estimator.classes_ = np.array(record["classes"])
        estimator._learned = np.array(record["learned"]) if record.get("learned") else None
    else:
        estimator = FewShotRegressor(**parameters, device=device)
        estimator._output_shape = tuple(record.get("outputs", ()))
    score = record.get("score")
    setattr(estimator, _score(estimator._task), math.nan if score is None else score)
    columns, pool = _columns(record, solver.support, encoder), None
    if stored := record.get("pool"):
        scaling = Scaling(stored["scaling"], tensors["pool.factors"])
        pool = Pool(tensors["pool.points"], scaling, stored["pull"])
    if record["width"] is not None:
        estimator.n_features_in_ = record["width"]
    if columns and columns.named:
        estimator.feature_names_in_ = np.array([column.name for column in columns.every], object)
    estimator._intake, estimator._groups = Intake(encoder, columns, pool), tensors.get("groups")
    estimator._layout = dict(record.get("layout", {}))
    estimator._keep(
        Predictor(solver, tensors["scale"], tensors.get("boost"), record.get("tail")), None
    )
    return estimator


def _solver(record: Record, tensors: Tensors, encoder: Encoder) -> Solver:
    support, sparse = Support._make(map(tensors.get, SUPPORT)), _under(SPARSE, tensors)
    outputs = len(sparse["prior_mean"]) if sparse else int(support.y.max()) + 1
    if len(support.y) > MAX_EXACT or not _is_sound(record, support, tensors["scale"], outputs):
        raise ValueError("the record does not describe the examples")
    if support.counts is None:  # only the command wrote those files, and its weights count rows
        support = support._replace(counts=(support.weights / support.weights.min()).round())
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
    return solver


def _columns(record: Record, support: Support, encoder: Encoder) -> Columns | None:
    """``columns`` names those of a table of plain numbers, which is all that format 3 knew."""
    if table := record.get("table"):
        return Columns([Column(**column) for column in table["every"]], table["named"])
    if not (names := record["columns"]):
        return None
    means = (
        [None] * len(names) if encoder.changes_rows else support.average(support.points).tolist()
    )
    return Columns([Column(name, "number", mean) for name, mean in zip(names, means, strict=True)])


def _is_sound(record: Record, support: Support, scale: Tensor, outputs: int) -> bool:
    """What can be told without a checksum, which format 1 lacks."""

    def are_names(names: Any, count: Any) -> bool:
        return isinstance(names, list) and list(map(type, names)) == [str] * count

    classes, width, columns = record["classes"], record["width"], record["columns"]
    if not support.has_classes:
        labels = classes is None
    elif record["format"] < 4:
        labels = are_names(classes, outputs) and bool(scale > 0)
    else:
        labels = len(record["learned"] or classes) == outputs
    inputs = width is None or (type(width) is int and width > 0)
    numbers = all(tensor.isfinite().all() for tensor in (*support[:3], scale))
    weights = bool(support.weights.min() > 0 and (support.weights.mean() - 1).abs() < 1e-6)
    return labels and inputs and numbers and weights and (not columns or are_names(columns, width))


def _parameters(task: str) -> list[str]:
    """Those that say what is learned, and not where or how loudly. A subclass's own are left."""
    kind = FewShotClassifier if task == "classification" else FewShotRegressor
    return [name for name in kind().get_params() if name not in ("device", "verbose")]


def _score(task: str) -> str:
    return "loo_accuracy_" if task == "classification" else "loo_rmse_"


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def _or_none(value: float) -> float | None:
    return None if math.isnan(value) else value


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise InputError(f"a model's file cannot hold {value!r}; labels must be strings or numbers")


def _is_disposable(path: Path) -> bool:
    """Whether it is an empty file or an earlier model."""
    with suppress(OSError, SafetensorError):
        if not path.stat().st_size:
            return True
        with safe_open(path, "pt") as file:
            return KEY in (file.metadata() or {})
    return False
