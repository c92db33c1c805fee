"""``FewShotRegressor``."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from fastvrf.estimators.base import FewShotEstimator, on_the_cpu


class FewShotRegressor(MultiOutputMixin, RegressorMixin, FewShotEstimator):
    """A Gaussian process, tuned and calibrated on the examples themselves.

    What is left at None is chosen by the marginal likelihood. It is exact up to 16,384 distinct
    examples. Past that it uses inducing points, in memory that does not grow with the examples.

    Args:
        bandwidth: the covariance's lengthscale, over the examples' root-mean-square distance.
        ridge: the noise variance of an example of mean weight, over the signal's.
        scaling: ``"raw"``, ``"standard"`` for columns of equal variance, or ``"unit"`` for rows
            of equal length.
        run: a folder that ``fastvrf train`` wrote. ``X`` then holds its inputs, and its backbone
            and head predict. With any argument above, or unequal weights, only its backbone does.

    Attributes:
        bandwidth_, ridge_, scaling_: what was used; None with a run's head.
        loo_rmse_: the root-mean-square error of leaving one example out.

    Example:
        >>> x = np.linspace(0, 3, 10)[:, None]
        >>> mean, std = FewShotRegressor().fit(x, np.sin(x[:, 0])).predict([[1.5]], return_std=True)
        >>> mean.round(2).tolist()
        [1.0]
    """

    _task = "regression"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from examples.

        Args:
            X: rows, ``[n, d]``; with ``run``, that run's inputs.
            y: their regression targets, ``[n]`` or ``[n, C]``.
            sample_weight: ``[n]``; by default all 1. A weight of 2 equals a repeated row.
        """
        X, y, weights = self._examples(X, y, sample_weight, multi_output=True, y_numeric=True)
        if np.count_nonzero(weights) < 2:
            raise ValueError("X has only 1 sample; it must have two or more")
        self.loo_rmse_ = self._fit(X, y.astype(np.float64), weights).rmse
        self._output_shape = y.shape[1:]
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add examples to those learned so far.

        Up to 16,384 in all, the result is that of ``fit`` on them all, and takes as long. Past
        that the settings stay as they are, and a call solves again even for one row.

        Args:
            X: rows, ``[n, d]``; with ``run``, that run's inputs.
            y: their regression targets, ``[n]`` or ``[n, C]``.
            sample_weight: ``[n]``; by default all 1. A weight of 2 equals a repeated row.
        """
        first, checks = not self._is_fitted(), {"multi_output": True, "y_numeric": True}
        X, y, weights = self._examples(X, y, sample_weight, reset=first, **checks)
        shape = y.shape[1:] if first else self._output_shape
        if math.prod(y.shape[1:]) != math.prod(shape):
            raise ValueError(f"y has shape {y.shape}; as before, it must be {(len(y), *shape)}")
        self.loo_rmse_ = (self._fit if first else self._extend)(
            X, y.astype(np.float64), weights
        ).rmse
        self._output_shape = shape
        return self

    @on_the_cpu
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean at each row, ``[m]`` or ``[m, C]``.

        Args:
            X: rows, ``[m, d]``; with ``run``, that run's inputs.
            return_std: also return the standard deviation of a new observation at each row.
        """
        features = self._features(X)
        shape = (-1, *self._output_shape)
        if not return_std:
            return self._predictor.mean(features).reshape(shape)
        mean, std = self._predictor.mean_and_std(features)
        return mean.reshape(shape), std.reshape(shape)
