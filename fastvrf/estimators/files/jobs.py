"""What ``fastvrf fit``, ``add`` and ``score`` do with the examples that they have read."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from fastvrf.data.io.cells import listed
from fastvrf.data.io.sheets import Reading
from fastvrf.errors import InputError
from fastvrf.estimators.classifier import FewShotClassifier
from fastvrf.estimators.core.columns import fit_columns
from fastvrf.estimators.core.scorecard import Scorecard
from fastvrf.estimators.files.examples import read_examples
from fastvrf.estimators.files.expected import Expected
from fastvrf.estimators.files.labeled_table import Examples, Roles
from fastvrf.estimators.files.labels import Note, as_values
from fastvrf.estimators.files.queries import read_unlabeled
from fastvrf.estimators.model import Estimator
from fastvrf.estimators.regressor import FewShotRegressor


def fit_examples(examples: Examples, unlabeled: Any, **parameters: Any) -> Estimator:
    """``parameters`` are the classifier's; None for those that were not given."""
    given = {name: value for name, value in parameters.items() if value is not None}
    given |= {"column_kinds": dict(examples.kinds) or None, "verbose": True}
    model: Estimator
    if examples.task == "classification":
        labels = as_values(examples.labels)
        model = FewShotClassifier(**given).fit(examples.inputs, labels, unlabeled=unlabeled)
    elif unlabeled is not None or {*given} & {"class_weight", "class_names"}:
        raise InputError(
            "--balanced, --unlabeled and --class-names are for classes, but the labels are taken "
            "for a regression target; see --task"
        )
    else:
        model = FewShotRegressor(**given).fit(examples.inputs, examples.labels)
    model._layout = examples.layout
    return model


def read_beside(path: Path, examples: Examples, reading: Reading, note: Note) -> Any:
    """Unlabeled inputs like the examples."""
    width = None if isinstance(examples.inputs, list) else examples.inputs.shape[1]
    weights = np.ones(len(examples.labels))
    columns = (
        fit_columns(examples.inputs, examples.kinds, True, weights) if examples.kinds else None
    )
    return read_unlabeled(path, Expected(width, columns, examples.layout), reading, note)


def read_for(
    model: Estimator, path: Path, label: str | None, merge_case: bool, reading: Reading, note: Note
) -> Examples:
    """Labeled examples of the kind that the model takes."""
    if np.prod(getattr(model, "_output_shape", ())) > 1:
        raise InputError("the model predicts several targets; use it from Python")
    known = [str(name) for name in getattr(model, "classes_", ())]
    roles = Roles(label, model._task, merge_case, known=known)
    return read_examples(path, roles, reading, note, Expected.by(model))


def add_examples(model: Estimator, examples: Examples) -> None:
    labels = examples.labels
    if isinstance(model, FewShotClassifier):
        old = np.array([str(name) for name in model.classes_], object)
        if {*labels} <= {*old}:
            labels = model.classes_[pd.Index(old).get_indexer(labels)]
        else:  # a word among numbers makes words of them all
            model.classes_, labels = np.split(as_values(np.concatenate([old, labels])), [len(old)])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the column")  # reading has told of it
        model.set_params(verbose=True).partial_fit(_given(model, examples), labels)


def own_scorecard(model: Estimator, examples: Examples) -> Scorecard:
    """From leaving out each example of a model that has just been fitted."""
    assert model._validation is not None
    return Scorecard(model._validation, _classes(model), examples.names)


def score_examples(model: Estimator, examples: Examples, note: Note) -> Scorecard:
    classes, truth = _classes(model), examples.labels[:, None]
    if classes is not None:
        if unknown := sorted({*examples.labels} - {*classes}):
            note(f"warning: the model has no class {listed(unknown)}; those count as wrong")
        classes += unknown
        truth = pd.Index(classes).get_indexer(examples.labels)
    features = model.set_params(verbose=True)._features(_given(model, examples))
    validation = model._predictor.validate(features, torch.tensor(truth))
    return Scorecard(validation, classes, examples.names)


def _classes(model: Estimator) -> list[str] | None:
    is_classifier = isinstance(model, FewShotClassifier)
    return [str(name) for name in model._learned_classes()] if is_classifier else None


def _given(model: Estimator, examples: Examples) -> Any:
    """A model whose columns have no names takes them all, in order, even those it ignores."""
    columns, inputs = model._intake.columns, examples.inputs
    if columns and not columns.named and isinstance(inputs, pd.DataFrame):
        return inputs.reindex(columns=[column.name for column in columns.every])
    return inputs
