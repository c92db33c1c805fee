"""``FewShotRegressor``."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from torch import Tensor

from fastvrf.estimators.base import FewShotEstimator, all_or_nothing, least, on_the_cpu
from fastvrf.estimators.core.predictor import Solver, calibrated
from fastvrf.estimators.core.sparse_process import SparseProcess


class FewShotRegressor(MultiOutputMixin, RegressorMixin, FewShotEstimator):
    """A Gaussian process, tuned and calibrated on the examples themselves.

    What is left at None is chosen by the marginal likelihood. It is exact up to 16,384 distinct
    examples. Past that it uses inducing points, in memory that does not grow with the examples.

    Args:
        bandwidth: the kernel function's lengthscale, over the examples' root-mean-square distance.
        ridge: the noise variance of an example of mean weight, over the signal's.
        scaling: ``"raw"``, ``"standard"`` for columns of equal variance, or ``"unit"`` for rows
            of equal length.
        run: a folder that ``fastvrf train`` wrote. ``X`` then holds its inputs, and its backbone
            and head predict. With any argument above, or unequal weights, only its backbone does.
        backbone: the model that embeds texts or images: a name on the Hugging Face hub, or a
            folder. By default all-mpnet-base-v2 for texts, and dinov2-small for images.
        column_kinds: for some columns of a DataFrame, ``"number"``, ``"date"``, ``"category"``,
            ``"text"`` or ``"ignore"``. The others are told from their cells.
        device: where the backbone or the run works. The rest is float64 on the CPU.
        verbose: show the progress of embedding on standard error.

    Attributes:
        bandwidth_, ridge_, scaling_: what was used; None with a run's head.
        column_kinds_: what each column of a DataFrame was taken for.
        loo_rmse_: the root-mean-square error of leaving one example out.

    Example:
        >>> x = np.linspace(0, 3, 10)[:, None]
        >>> mean, std = FewShotRegressor().fit(x, np.sin(x[:, 0])).predict([[1.5]], return_std=True)
        >>> mean.round(2).tolist()
        [1.0]
    """

    _task = "regression"

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from examples.

        Args:
            X: rows ``[n, d]``, a DataFrame, texts or image paths; with ``run``, that run's inputs.
            y: their regression targets, ``[n]`` or ``[n, C]``.
            sample_weight: ``[n]``; by default all 1. A weight of 2 equals a repeated row.
        """
        X, y, weights = self._examples(X, y, sample_weight, multi_output=True, y_numeric=True)
        if np.count_nonzero(weights) < 2:
            raise ValueError("X has only 1 sample; it must have two or more")
        solver = self._solve(self._gather(X, y.astype(np.float64), weights))
        return self._finish(solver, y.shape[1:])

    @all_or_nothing
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add examples to those learned so far.

        Up to 16,384 in all, the result is that of ``fit`` on them all, and takes as long. Past
        that the settings stay as they are, and a call solves again even for one row. The first
        call settles how a table's columns are encoded.

        Args:
            X: rows ``[n, d]``, a DataFrame, texts or image paths; with ``run``, that run's inputs.
            y: their regression targets, ``[n]`` or ``[n, C]``.
            sample_weight: ``[n]``; by default all 1. A weight of 2 equals a repeated row.
        """
        first, checks = not self._is_fitted(), {"multi_output": True, "y_numeric": True}
        X, y, weights = self._examples(X, y, sample_weight, reset=first, **checks)
        if first:
            return self._finish(self._solve(self._gather(X, y.astype(float), weights)), y.shape[1:])
        shape, solver = self._output_shape, self._predictor.solver
        if math.prod(y.shape[1:]) != math.prod(shape):
            raise ValueError(f"y has shape {y.shape}; as before, it must be {(len(y), *shape)}")
        more = self._gather_more(X, y.astype(np.float64), weights)
        if isinstance(solver, SparseProcess):
            return self._finish(solver.extended(more, None), shape)
        return self._finish(self._solve(solver.support.merged(more)), shape)

    def _finish(self, solver: Solver, shape: tuple[int, ...]) -> Self:
        predictor, validation = calibrated(solver)
        self._keep(predictor, validation)
        self.loo_rmse_, self._output_shape = validation.rmse, shape
        return self

    @on_the_cpu
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean at each row, ``[m]`` or ``[m, C]``.

        Args:
            X: inputs of the kind that ``fit`` took. A DataFrame's columns are found by name.
            return_std: also return the standard deviation of a new observation at each row.
        """
        features = self._features(X)
        shape = (-1, *self._output_shape)
        if not return_std:
            return self._predictor.mean(features).reshape(shape)
        mean, std = self._predictor.mean_and_std(features)
        return mean.reshape(shape), std.reshape(shape)

    def suggest(self, X: Any, count: int = 10) -> np.ndarray:
        """The numbers of the rows to label next: those with the widest ``std``, widest first.

        Args:
            X: unlabeled inputs of the kind that ``fit`` took.
            count: how many to suggest, at most.
        """
        return least(self._certainty(self._features(X)), count)

    @on_the_cpu
    def _certainty(self, features: Tensor) -> np.ndarray:
        return -self._predictor.mean_and_std(features)[1].sum(1)
