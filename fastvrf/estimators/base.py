"""What the two estimators share: their parameters, and the checks of their input."""

import math
import os
from collections.abc import Callable
from functools import wraps
from numbers import Real
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, validate_data
from torch import Tensor

from fastvrf.estimators.core.encoders import Encoder, RunEncoder
from fastvrf.estimators.core.predictor import Predictor, Validation, calibrated, fit_predictor
from fastvrf.estimators.core.run_head import RunHead
from fastvrf.estimators.core.scaling import SCALINGS
from fastvrf.estimators.core.search import Fixed
from fastvrf.estimators.core.sparse_process import SparseProcess
from fastvrf.estimators.core.support import gather, require_few

P = ParamSpec("P")
R = TypeVar("R")


def on_the_cpu(method: Callable[P, R]) -> Callable[P, R]:
    """The estimators take and give arrays, whatever torch's default device is."""

    @wraps(method)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> R:
        with torch.device("cpu"):
            return method(*arguments, **keywords)

    return wrapped


class FewShotEstimator(BaseEstimator):
    _task: str

    def __init__(
        self,
        *,
        bandwidth: float | None = None,
        ridge: float | None = None,
        scaling: str | None = None,
        run: str | os.PathLike[str] | None = None,
    ) -> None:
        self.bandwidth, self.ridge, self.scaling, self.run = bandwidth, ridge, scaling, run

    def _is_fitted(self) -> bool:
        return hasattr(self, "_predictor")

    def _examples(self, X: Any, y: Any, sample_weight: Any, **checks: bool) -> list[np.ndarray]:
        """The checked rows, labels and weights."""
        rows, y = validate_data(self, self._flat(X), y, dtype=np.float64, **checks)
        X = self._shaped(rows, X)
        weights = _weights(sample_weight, len(X))
        require_few(int(np.count_nonzero(weights)), "X")
        return [X, y, weights]

    @on_the_cpu
    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Validation:
        X, y, weights = _present(X, y, weights)
        fixed, encoder = self._fixed(), Encoder()
        if self.run is not None:  # a run's head has settings of its own, and takes no weights
            task = None if any(fixed) or np.ptp(weights) else self._task
            encoder = RunEncoder(Path(self.run), torch.device("cpu"), task)
        encoder.require_few(len(X))
        fitted = fit_predictor(gather(encoder.rows(X).numpy(), y, weights), encoder, fixed)
        self._encoder = encoder
        return self._keep(*fitted)

    @on_the_cpu
    def _extend(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, numbers: np.ndarray | None = None
    ) -> Validation:
        """Add examples. ``numbers`` gives each class that was learned its new number."""
        X, y, weights = _present(X, y, weights)
        solver = self._predictor.solver
        self._encoder.require_few(len(solver.support.y) + len(X))
        points = self._encoder.rows(X).numpy()
        places = None if numbers is None else torch.from_numpy(numbers)
        if isinstance(solver, SparseProcess):
            return self._keep(*calibrated(solver.extended(gather(points, y, weights), places)))
        old = solver.support if places is None else solver.support.renumbered(places)
        if isinstance(solver, RunHead) and np.ptp(weights):
            raise ValueError("sample_weight is unequal, but the run's head takes no weights")
        before = old.points, old.y.reshape(-1, *y.shape[1:]), old.totals, old.copies
        parts = zip(before, (points, y, weights, np.ones(len(y))), strict=True)
        support = gather(*(np.concatenate([first.numpy(), new]) for first, new in parts))
        return self._keep(*fit_predictor(support, self._encoder, self._fixed()))

    def _keep(self, predictor: Predictor, validation: Validation) -> Validation:
        self._predictor, solver = predictor, predictor.solver
        settings = {} if isinstance(solver, RunHead) else solver.settings._asdict()
        self.scaling_, self.bandwidth_, self.ridge_ = map(settings.get, Fixed._fields)
        return validation

    def _features(self, X: Any) -> Tensor:
        check_is_fitted(self, "_predictor")
        rows = validate_data(self, self._flat(X), dtype=np.float64, reset=False)
        return self._encoder.rows(self._shaped(rows, X))

    def _flat(self, X: Any) -> Any:
        """A run's inputs may come in their own shape, such as images."""
        if self.run is not None and np.ndim(X) > 2:
            return np.reshape(np.asarray(X), (len(X), -1))
        return X

    def _shaped(self, rows: np.ndarray, X: Any) -> np.ndarray:
        """Undoes ``_flat``, so that the run can check the order of the axes."""
        return rows if self.run is None else rows.reshape(np.shape(X))

    def _fixed(self) -> Fixed:
        if self.scaling not in (None, *SCALINGS):
            raise ValueError(f"scaling is {self.scaling!r}; it must be None or one of {SCALINGS}")
        return Fixed(
            self.scaling, _positive("bandwidth", self.bandwidth), _positive("ridge", self.ridge)
        )


def _present(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """The examples whose weight is above 0."""
    return [array if weights.all() else array[weights > 0] for array in (X, y, weights)]


def _positive(name: str, value: Any) -> float | None:
    if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{name} is {value!r}; it must be above 0, or None to have it chosen")
    return None if value is None else float(value)


def _weights(sample_weight: Any, rows: int) -> np.ndarray:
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
