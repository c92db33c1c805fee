"""A drop-in for scikit-learn's ``KernelRidge``."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import DTypeLike
from scipy.sparse import issparse
from sklearn import kernel_ridge
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils.validation import _check_sample_weight, check_is_fitted
from torch import Tensor

from fastvrf.covariances import RBF, Cosine, Linear, Polynomial
from fastvrf.covariances.base import Covariance
from fastvrf.estimators.arrays import checked_examples, checked_queries, to_columns, to_tensor
from fastvrf.estimators.guards import on_the_cpu
from fastvrf.estimators.large_ridge import Coefficients, LargeRidge
from fastvrf.estimators.primal_ridge import BLOCK_ROWS, Monomials, monomials_of
from fastvrf.estimators.sklearn_kernels import translate
from fastvrf.ops.exact.gram import gram
from fastvrf.ops.exact.matmul import gram_matmul
from fastvrf.ops.solve import krr_solve

MAX_FACTORED = 23_170  # rows, for which the Gram matrix and its factor take 8 GiB in float64
SPARSE_FORMATS = ("csr", "csc")
POLYNOMIAL = ("poly", "polynomial")


class KernelRidge(kernel_ridge.KernelRidge):
    """Kernel ridge regression: scikit-learn's class, on our Gram matrices and solvers.

    Above 23,170 rows it stores no n × n matrix, given dense rows and one of the kernels that we
    compute. It then predicts within 1e-4 of the targets' standard deviation of the exact solution,
    or ``fit`` raises ``numpy.linalg.LinAlgError``.

    Args:
        alpha: the ridge, ≥ 0: a number, or one for each target.
        kernel: a name that ``pairwise_kernels`` knows, ``"precomputed"``, a kernel object, or a
            function of two rows. We compute ``"linear"``, ``"rbf"``, ``"poly"``, ``"cosine"`` and
            the common kernel objects. Any other Gram matrix comes from scikit-learn.
        gamma: the factor on squared distances or products; by default 1 / columns.
        degree: the power of ``"poly"``.
        coef0: the constant of ``"poly"`` and ``"sigmoid"``.
        kernel_params: keyword arguments for a kernel that is a function.

    Example:
        >>> model = KernelRidge(alpha=3.0, kernel="rbf").fit([[0.0], [100.0]], [4.0, 8.0])
        >>> model.predict([[0.0], [50.0]]).tolist()
        [1.0, 0.0]
    """

    _primal_coef: np.ndarray | None = None  # the weights of `Monomials`, if the fit found them

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve for ``dual_coef_``, and keep the rows as ``X_fit_``.

        Args:
            X: rows, ``[n, d]``, or with ``"precomputed"`` their Gram matrix.
            y: targets, ``[n]`` or ``[n, C]``.
            sample_weight: a number or ``[n]``, ≥ 0. A weight of 2 equals a repeated row.
        """
        self._validate_params()
        rows, targets = checked_examples(self, X, y, accept_sparse=SPARSE_FORMATS)
        weights = _checked_weights(sample_weight, rows)
        try:
            coefficients = self._solve(rows, targets, weights)
        except torch.linalg.LinAlgError:  # the original warns, and turns to least squares
            coefficients = None
        self._primal_coef = None
        if coefficients is None:  # outside the handler, whose traceback holds the Gram matrix
            return super().fit(X, y, sample_weight)
        if coefficients.primal is not None:
            self._primal_coef = coefficients.primal.numpy()
        self.dual_coef_ = coefficients.dual.numpy().reshape(targets.shape)
        self.X_fit_ = rows
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict the targets, ``[m]`` or ``[m, C]``.

        Args:
            X: rows, ``[m, d]``, or with ``"precomputed"`` their kernel values, ``[m, n]``.
        """
        if "dual_coef_" not in vars(self):
            check_is_fitted(self)
        X = checked_queries(self, X, accept_sparse=SPARSE_FORMATS)
        if self._primal_coef is not None:
            features = monomials_of(self._covariance(self.X_fit_), X.shape[1])
            if features is not None:
                return self._predict_by_features(features, X)
        covariance = None if issparse(X) else self._covariance(self.X_fit_)
        if covariance is None:
            return self._get_kernel(X, self.X_fit_) @ self.dual_coef_
        dtype = self._dtype(X, self.X_fit_, self.dual_coef_)
        values = to_columns(self.dual_coef_, dtype)
        support = self._points(self.X_fit_, dtype)
        predictions = gram_matmul(covariance, self._points(X, dtype), values, support)
        return predictions.numpy().reshape(len(X), *self.dual_coef_.shape[1:])

    @on_the_cpu
    def _predict_by_features(self, features: Monomials, X: Any) -> np.ndarray:
        """Predict from the features' weights, whose terms cancel less than the dual's."""
        weights = to_tensor(self._primal_coef)
        predictions = []
        for start in range(0, X.shape[0], BLOCK_ROWS):
            block = X[start : start + BLOCK_ROWS]
            dense = block.toarray() if issparse(block) else block
            predictions.append(features(self._points(dense, np.float64)) @ weights)
        return torch.cat(predictions).numpy().reshape(X.shape[0], *self.dual_coef_.shape[1:])

    def _solve(self, X: Any, y: np.ndarray, weights: np.ndarray | None) -> Coefficients:
        """The coefficients, from the whole Gram matrix unless that is too large."""
        covariance = self._covariance(X)
        if covariance is not None and len(X) > MAX_FACTORED:
            return self._solve_large(covariance, X, y, weights)
        dtype = self._dtype(X, y)
        if covariance is None:
            given = self._get_kernel(X)
            dense = given.toarray() if issparse(given) else given
            matrix = to_tensor(dense, dtype).mT  # the original reads the upper half
        else:
            matrix = gram(covariance, self._points(X, dtype))
        sample_weight = None if weights is None else to_tensor(weights, dtype)
        dual = _by_ridge(
            lambda columns, ridge: krr_solve(matrix, columns, ridge, sample_weight=sample_weight),
            to_columns(y, dtype),
            self.alpha,
        )
        return Coefficients(dual)

    @on_the_cpu
    def _solve_large(
        self, covariance: Covariance, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None
    ) -> Coefficients:
        """The coefficients in float64, without the Gram matrix."""
        columns = to_columns(y)
        problem = LargeRidge(
            covariance,
            x=self._points(X, np.float64),
            y=columns,
            weights=to_tensor(np.ones(len(X)) if weights is None else weights),
            ridges=to_tensor(_ridge_of_each(columns, self.alpha)),
        )
        return problem.solve()

    def _covariance(self, X: Any) -> Covariance | None:
        """Our kernel function on these rows' ``_points``, or None if we have none."""
        if issparse(X):
            return None
        if isinstance(self.kernel, Kernel):
            translation = None if self.kernel_params else translate(self.kernel)
            # The original passes two sets of rows, between which a WhiteKernel is 0.
            return None if translation is None else translation.covariance
        if self.kernel == "linear":
            return Linear()
        if self.kernel == "cosine":
            return Cosine()
        if self.kernel == "rbf" and self._gamma(X) > 0:
            return RBF((2 * self._gamma(X)) ** -0.5)
        is_natural = self.degree >= 1 and self.degree % 1 == 0
        if self.kernel in POLYNOMIAL and is_natural and self.coef0 >= 0:
            return Polynomial(int(self.degree), float(self.coef0))
        return None

    def _points(self, X: np.ndarray, dtype: DTypeLike) -> Tensor:
        """The rows as a tensor. ``Polynomial`` has no γ, so for it they are scaled."""
        points = to_tensor(X, dtype)
        return points * self._gamma(X) ** 0.5 if self.kernel in POLYNOMIAL else points

    def _dtype(self, *arrays: Any) -> DTypeLike:
        """float32 if all the arrays have it. Kernel objects always compute in float64."""
        is_single = all(array.dtype == np.float32 for array in arrays)
        return np.float32 if is_single and not isinstance(self.kernel, Kernel) else np.float64

    def _gamma(self, X: np.ndarray) -> float:
        return 1 / X.shape[1] if self.gamma is None else float(self.gamma)


def _ridge_of_each(y: Tensor, alpha: Any) -> np.ndarray:
    """The ridge of each target, ``[C]``."""
    ridges = np.ravel(alpha).astype(np.float64)
    if not (np.isfinite(ridges) & (ridges >= 0)).all():  # scikit-learn checks only a number
        raise ValueError(f"alpha is {ridges.tolist()}; each value must be finite and ≥ 0")
    if len(set(ridges.tolist())) == 1:
        return np.full(y.shape[1], ridges[0])
    if len(ridges) != y.shape[1]:
        raise ValueError(f"alpha has {len(ridges)} values; it must have 1 or {y.shape[1]}, as y")
    return ridges


def _by_ridge(solve: Callable[[Tensor, float], Tensor], y: Tensor, alpha: Any) -> Tensor:
    """``solve(columns, ridge)`` for all targets, with one call for each distinct ridge."""
    ridges = _ridge_of_each(y, alpha)
    distinct = set(ridges.tolist())
    if len(distinct) == 1:
        return solve(y, distinct.pop())
    coefficients = torch.empty_like(y)
    for ridge in distinct:
        chosen = to_tensor(ridges == ridge, bool)
        coefficients[:, chosen] = solve(y[:, chosen], ridge)
    return coefficients


def _checked_weights(sample_weight: Any, X: Any) -> np.ndarray | None:
    if sample_weight is None:
        return None
    return _check_sample_weight(sample_weight, X, ensure_non_negative=True)
