"""NumPy's arrays on their way into the drop-ins' operators."""

from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data
from torch import Tensor


def to_tensor(array: Any, dtype: DTypeLike = np.float64) -> Tensor:
    """A CPU tensor, which shares the array's memory where torch can."""
    array = np.asarray(array, dtype=dtype, order="C")
    if not (array.flags.writeable and array.flags.aligned) or min(array.strides, default=0) < 0:
        array = array.copy()
    return torch.from_numpy(array)


def to_columns(array: Any, dtype: DTypeLike = np.float64) -> Tensor:
    """A tensor ``[n, C]``, from an array ``[n]`` or ``[n, C]``."""
    return to_tensor(np.reshape(array, (len(array), -1)), dtype)


def checked_examples(estimator: BaseEstimator, X: Any, y: Any, **rules: Any) -> tuple[Any, Any]:
    """Validate the arguments of a regressor's ``fit``, and note their columns in the estimator."""
    if _is_clean(X, (2,)) and _is_clean(y, (1, 2)) and len(X) == len(y):
        vars(estimator).pop("feature_names_in_", None)
        estimator.n_features_in_ = X.shape[1]
        return X, y
    return validate_data(estimator, X, y, multi_output=True, y_numeric=True, **rules)


def checked_queries(estimator: BaseEstimator, X: Any, **rules: Any) -> Any:
    """Validate the rows that a fitted estimator is given."""
    is_named = hasattr(estimator, "feature_names_in_")
    width = getattr(estimator, "n_features_in_", None)
    if not is_named and _is_clean(X, (2,)) and X.shape[1] == width:
        return X
    return validate_data(estimator, X, reset=False, **rules)


def _is_clean(array: Any, ranks: tuple[int, ...]) -> bool:
    """Whether scikit-learn's checks, which outlast a small fit, would return it as it is."""
    if type(array) is not np.ndarray or array.dtype not in (np.float32, np.float64):
        return False
    return array.ndim in ranks and array.size > 0 and bool(np.isfinite(array).all())
