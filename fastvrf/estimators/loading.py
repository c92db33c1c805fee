"""``load``: a fitted estimator from its file."""

import os
from pathlib import Path

import torch

from fastvrf.errors import InputError
from fastvrf.estimators.classifier import FewShotClassifier
from fastvrf.estimators.guards import on_the_cpu
from fastvrf.estimators.iterative_solver import ITERATIVE_PREFIX
from fastvrf.estimators.limits import MAX_EXACT, MAX_ITERATIVE
from fastvrf.estimators.record import ENCODER_PREFIX, ModelRecord, read_model
from fastvrf.estimators.regressor import FewShotRegressor
from fastvrf.estimators.sparse_solver import SPARSE_PREFIX
from fastvrf.estimators.support_set import SupportSet

Estimator = FewShotClassifier | FewShotRegressor


@on_the_cpu
def load(path: str | os.PathLike[str], device: str | torch.device = "cpu") -> Estimator:
    """The fitted estimator in a file that ``save`` or ``fastvrf fit`` wrote. No code of it runs.

    Args:
        path: the file.
        device: where its backbone is to work.
    """
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} is not a file; expected a model that fastvrf fit wrote")
    try:
        record = read_model(path)
        _require_consistent(record)
        if record.values["classes"] is None:
            return FewShotRegressor.from_record(record, device)
        return FewShotClassifier.from_record(record, device)
    except (InputError, torch.OutOfMemoryError):
        raise
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged, or is not a model that fastvrf fit wrote") from error


def _require_consistent(record: ModelRecord) -> None:
    """Refuse a record that no fit can have made, before anything is solved for it."""
    values = record.values
    support = SupportSet.from_record(record)
    numbers = [each for name, each in record.tensors.items() if not name.startswith(ENCODER_PREFIX)]
    most = MAX_ITERATIVE if record.tensors_under(ITERATIVE_PREFIX) else MAX_EXACT
    if len(support) > most or not all(tensor.isfinite().all() for tensor in numbers):
        raise ValueError("the examples are too many, or not finite")
    if not (support.weights.min() > 0 and (support.weights.mean() - 1).abs() < 1e-6):
        raise ValueError("the weights are not positive with a mean of 1")
    if values["width"] is not None and not (type(values["width"]) is int and values["width"] > 0):
        raise ValueError("the width is no count")
    if support.has_classes != (values["classes"] is not None):
        raise ValueError("the labels are of the other kind")
    if support.has_classes and len(values["learned"] or values["classes"]) != _classes(record):
        raise ValueError("the classes' names do not match their numbers")


def _classes(record: ModelRecord) -> int:
    """The number of classes that the solver scores. A sparse one's sample may lack some."""
    if sparse := record.tensors_under(SPARSE_PREFIX):
        return len(sparse["prior_mean"])
    return int(record.tensors["y"].max()) + 1
