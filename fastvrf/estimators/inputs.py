"""The checks of what users give an estimator: rows, a table, texts or image files, and weights."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from fastvrf._image_names import is_image
from fastvrf.errors import InputError
from fastvrf.estimators.intake import Inputs, Intake
from fastvrf.tables.frames import as_pandas, read_query_frame
from fastvrf.tables.limits import require_few_numbers
from fastvrf.tables.schema import TypedTable


def first_inputs(estimator: BaseEstimator, X: Any, for_run: bool) -> Inputs:
    """Check the inputs of a new fit, and note their width and names on the estimator.

    Texts become a table of one column. A table's cells are not yet typed, unless they came so.
    """
    if isinstance(X, TypedTable):
        estimator.n_features_in_ = len(X.schema.every)
        return X
    X = as_pandas(X)
    strings = _as_strings(X)
    if strings and _are_images(strings):
        return [Path(str(path)) for path in strings]
    if strings:
        estimator.n_features_in_ = 1
        return pd.DataFrame(strings, dtype=object)
    if isinstance(X, pd.DataFrame) and X.size:
        validate_data(estimator, X, skip_check_array=True)
        return X
    if estimator.column_kinds:
        raise InputError("column_kinds is for a DataFrame, which X is not")
    return _checked_rows(estimator, X, for_run, reset=True)


def later_inputs(estimator: BaseEstimator, X: Any, intake: Intake) -> Inputs:
    """Check that inputs are of the kind that was fitted. A table's cells are not yet typed."""
    if isinstance(X, TypedTable):
        return X
    X = as_pandas(X)
    schema = intake.schema
    strings = _as_strings(X)
    if strings and schema and schema.only_text:
        return pd.DataFrame({schema.used[0].name: strings}, dtype=object)
    if strings and (intake.encoder.takes_images or _are_images(strings)):
        intake.encoder.require_takes_images(strings[0])
        return [Path(str(path)) for path in strings]
    if not hasattr(estimator, "n_features_in_"):
        raise InputError("the model was fitted on images; X must be a list of their paths")
    if schema is None:
        return _checked_rows(estimator, X, for_run=intake.encoder.changes_rows, reset=False)
    if isinstance(X, pd.DataFrame) and X.size:
        return X
    cells = check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False)
    return pd.DataFrame(cells.toarray() if sparse.issparse(cells) else cells)


def query_inputs(estimator: BaseEstimator, X: Any, intake: Intake) -> Inputs:
    """Check inputs to predict from, and turn a table into its values."""
    inputs = later_inputs(estimator, X, intake)
    if isinstance(inputs, TypedTable):
        return inputs.frame
    if isinstance(inputs, pd.DataFrame) and intake.schema:
        return read_query_frame(inputs, intake.schema, intake.layout)
    return inputs


def checked_weights(sample_weight: Any, rows: int) -> np.ndarray:
    """``sample_weight`` as float64 ``[rows]``; all 1 if it is None."""
    if sample_weight is None:
        return np.ones(rows)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; it must be ({rows},)")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight must not be negative, and not all weights may be zero")
    return weights


def count_inputs(inputs: Inputs) -> int:
    if isinstance(inputs, TypedTable):
        return len(inputs.frame)
    return len(inputs) if isinstance(inputs, list) else inputs.shape[0]


def take_inputs(inputs: Inputs, rows: np.ndarray) -> Inputs:
    """The inputs with these numbers, which must be in rising order."""
    if len(rows) == count_inputs(inputs):
        return inputs
    if isinstance(inputs, list):
        return [inputs[row] for row in rows]
    return inputs.iloc[rows] if isinstance(inputs, pd.DataFrame) else inputs[rows]


def _checked_rows(estimator: BaseEstimator, X: Any, for_run: bool, reset: bool) -> Inputs:
    """Check rows of numbers. A run's may have their own shape, as images do, which it checks."""
    is_shaped = for_run and np.ndim(X) > 2
    flat = np.reshape(np.asarray(X), (len(X), -1)) if is_shaped else X
    rows = validate_data(estimator, flat, dtype=np.float64, accept_sparse="csr", reset=reset)
    if sparse.issparse(rows):
        require_few_numbers(rows.shape[0], rows.shape[1], "X")
    return rows.reshape(np.shape(X)) if is_shaped else rows


def _as_strings(X: Any) -> list[Any] | None:
    """The texts or paths, if ``X`` is a sequence of those. Some texts may be missing."""
    if isinstance(X, str | os.PathLike):
        raise InputError("X is one text or path; give a list of them")
    is_sequence = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
    if not is_sequence or getattr(X, "dtype", np.dtype(object)).kind not in "OUT":
        return None
    return list(X) if any(isinstance(item, str | os.PathLike) for item in X) else None


def _are_images(strings: Sequence[Any]) -> bool:
    """Whether most of the strings are paths of images.

    A stray file among them is then reported. Taken as texts, the paths would hold the labels.
    """
    paths = sum(
        isinstance(item, os.PathLike) or (isinstance(item, str) and is_image(item))
        for item in strings
    )
    return 2 * paths > len(strings)
