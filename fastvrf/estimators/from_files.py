"""What ``fastvrf fit``, ``add`` and ``score`` do with the examples in a user's files."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from fastvrf.errors import InputError
from fastvrf.estimators.classifier import FewShotClassifier
from fastvrf.estimators.examples import read_examples
from fastvrf.estimators.intake import Inputs
from fastvrf.estimators.loading import Estimator
from fastvrf.estimators.queries import expected_by, read_unlabeled
from fastvrf.estimators.regressor import FewShotRegressor
from fastvrf.estimators.scorecard import Scorecard
from fastvrf.tables.expected import Expected
from fastvrf.tables.labeled_rows import Roles
from fastvrf.tables.labeled_table import Examples
from fastvrf.tables.labels import as_values
from fastvrf.tables.messages import Note, quoted_list
from fastvrf.tables.read.sheets import TableOptions
from fastvrf.tables.schema import TypedTable


def read_to_fit(path: Path, roles: Roles, options: TableOptions, note: Note) -> Examples:
    """Read the examples of a new model, which must be enough to learn from."""
    examples = read_examples(path, roles, options, note)
    distinct = set(examples.labels) if examples.task == "classification" else examples.labels
    if len(distinct) < 2:
        raise InputError(f"{path} has only one class or one example; it needs two or more")
    return examples


def read_unlabeled_like(
    examples: Examples, path: Path, options: TableOptions, note: Note
) -> Inputs:
    """Read unlabeled inputs of the same kind as the examples."""
    inputs = examples.inputs
    if isinstance(inputs, TypedTable):
        expected = Expected(len(inputs.schema.every), inputs.schema, inputs.layout)
    else:
        expected = Expected(None if isinstance(inputs, list) else inputs.shape[1], None, {})
    return read_unlabeled(path, expected, options, note)


def read_for_model(
    model: Estimator, path: Path, roles: Roles, options: TableOptions, note: Note
) -> Examples:
    """Read labeled examples of the kind that a fitted model takes, which settles their task."""
    if isinstance(model, FewShotClassifier):
        known = [str(name) for name in model.classes_]
        roles = roles._replace(task="classification", known=known)
    elif model.n_outputs_ == 1:
        roles = roles._replace(task="regression")
    else:
        raise InputError("the model predicts several targets; use it from Python")
    return read_examples(path, roles, options, note, expected_by(model))


def fit_examples(
    examples: Examples,
    unlabeled: Inputs | None,
    *,
    backbone: str | None,
    backbone_size: int | None,
    backbone_dtype: str | None,
    device: torch.device,
    balanced: bool,
    class_names: bool | None,
) -> Estimator:
    """Fit a classifier or a regressor, as the labels call for."""
    is_table = isinstance(examples.inputs, TypedTable)
    shared: dict[str, Any] = {
        "backbone": backbone,
        "backbone_size": backbone_size,
        "backbone_dtype": backbone_dtype,
        "column_kinds": examples.inputs.schema.kinds if is_table else None,
        "device": device,
        "verbose": True,
    }
    model: Estimator
    if examples.task == "classification":
        class_weight = "balanced" if balanced else None
        model = FewShotClassifier(class_weight=class_weight, class_names=class_names, **shared)
        model.fit(examples.inputs, as_values(examples.labels), unlabeled=unlabeled)
    elif balanced or unlabeled is not None or class_names is not None:
        raise InputError(
            "--balanced, --unlabeled and --class-names are for classes, but the labels are taken "
            "for a regression target; see --task"
        )
    else:
        model = FewShotRegressor(**shared).fit(examples.inputs, examples.labels)
    return model


def add_examples(model: Estimator, examples: Examples) -> None:
    """Add what ``read_for_model`` read to the model."""
    labels = examples.labels
    if isinstance(model, FewShotClassifier):
        known = np.array([str(name) for name in model.classes_], object)
        if set(labels) <= set(known):
            labels = model.classes_[pd.Index(known).get_indexer(labels)]
        else:  # a word among numbers makes words of them all
            both = as_values(np.concatenate([known, labels]))
            model.classes_, labels = np.split(both, [len(known)])
    model.set_params(verbose=True).partial_fit(examples.inputs, labels)


def score_examples(model: Estimator, examples: Examples, note: Note) -> Scorecard:
    """Score the model on what ``read_for_model`` read."""
    if isinstance(model, FewShotClassifier):
        unknown = sorted(set(examples.labels) - {str(name) for name in model.learned_classes_})
        if unknown:
            note(f"warning: the model has no class {quoted_list(unknown)}; those count as wrong")
    validation = model.set_params(verbose=True).validate(examples.inputs, examples.labels)
    return Scorecard(validation, examples.names)
