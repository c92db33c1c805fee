"""A drop-in for scikit-learn's ``GaussianProcessRegressor``."""

from functools import cache
from typing import Any, Self

import numpy as np
from sklearn import gaussian_process
from sklearn.gaussian_process.kernels import Kernel
from sklearn.preprocessing._data import _handle_zeros_in_scale
from sklearn.utils import check_random_state
from threadpoolctl import ThreadpoolController

from fastvrf.estimators import kernel_process
from fastvrf.estimators.arrays import checked_examples, checked_queries, to_tensor
from fastvrf.estimators.kernel_likelihood import log_likelihood
from fastvrf.estimators.sklearn_kernels import Translation, cloned, set_theta, translate


class GaussianProcessRegressor(gaussian_process.GaussianProcessRegressor):
    """Gaussian process regression: scikit-learn's class, on our likelihood and posterior.

    We compute sums and products of ``ConstantKernel``, ``RBF``, ``Matern``, ``DotProduct`` and
    ``WhiteKernel``. With any other kernel, the original's code runs.

    Args:
        kernel: a kernel object of scikit-learn; by default a constant times an RBF.
        alpha: what is added to the Gram matrix's diagonal: a number, or one for each row.
        optimizer: ``"fmin_l_bfgs_b"``; None to keep the kernel's hyperparameters; or a function
            ``(objective, theta, bounds)`` that returns the best theta and its objective.
        n_restarts_optimizer: the number of further searches, from random points within the bounds.
        normalize_y: whether to fit targets of mean 0 and variance 1, and scale predictions back.
        copy_X_train: whether to keep copies of the rows and targets.
        n_targets: the number of targets, for predictions and samples before a fit.
        random_state: a seed or a ``numpy.random.RandomState``, for the restarts.

    Example:
        >>> from sklearn.gaussian_process.kernels import RBF, WhiteKernel
        >>> model = GaussianProcessRegressor(RBF() + WhiteKernel(3.0), optimizer=None)
        >>> mean, std = model.fit([[0.0]], [4.0]).predict([[0.0], [100.0]], return_std=True)
        >>> mean.round(2).tolist(), std.round(2).tolist()
        ([1.0, 0.0], [1.94, 2.0])
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Choose the hyperparameters of ``kernel_``, and compute ``L_`` and ``alpha_``.

        Args:
            X: rows, ``[n, d]``.
            y: targets, ``[n]`` or ``[n, C]``.
        """
        self._validate_params()
        kernel = _default_kernel() if self.kernel is None else self.kernel
        if _translated(kernel) is None:
            return super().fit(X, y)
        self.kernel_ = cloned(kernel)
        self._rng = check_random_state(self.random_state)
        self._keep_examples(*checked_examples(self, X, y))
        if self.optimizer is not None and self.kernel_.n_dims > 0:
            with _spinning_pools().limit(limits=1):
                self._optimize()
        self._factor()
        return self

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False) -> Any:
        """Predict the means, ``[m]`` or ``[m, C]``. Before a fit, they are the prior's.

        Args:
            X: rows, ``[m, d]``.
            return_std: also return the standard deviations, with any ``WhiteKernel``'s noise.
            return_cov: also return the covariance, ``[m, m]`` or ``[m, m, C]``, with that noise.
        """
        translation = _translated(self.kernel_) if hasattr(self, "L_") else None
        if translation is None or (return_std and return_cov):
            return super().predict(X, return_std, return_cov)
        query = to_tensor(checked_queries(self, X))
        process = kernel_process.StoredProcess(translation, self.X_train_, self.L_, self.alpha_)
        if not (return_std or return_cov):
            return self._in_units_of_y(process.mean(query))
        moments = process.mean_and_covariance if return_cov else process.mean_and_variance
        mean, spread = moments(query)
        spread = _without_lone_target(spread[..., None] * np.square(self._y_train_std))
        return self._in_units_of_y(mean), spread if return_cov else np.sqrt(spread)

    def log_marginal_likelihood(
        self, theta: Any = None, eval_gradient: bool = False, clone_kernel: bool = True
    ) -> Any:
        """Compute the log marginal likelihood of the fitted rows; −inf if they cannot be factored.

        Args:
            theta: the logarithms of the kernel's free hyperparameters; by default the fitted ones.
            eval_gradient: also return the gradient by ``theta``.
            clone_kernel: if false, ``kernel_`` is left with these hyperparameters.
        """
        if theta is None or _translated(self.kernel_) is None:
            return super().log_marginal_likelihood(theta, eval_gradient, clone_kernel)
        kernel = cloned(self.kernel_) if clone_kernel else self.kernel_
        set_theta(kernel, theta)
        data = (self.X_train_, self.y_train_, self.alpha)
        value, gradient = log_likelihood(kernel, *data, eval_gradient)
        if np.isnan(value):
            value = -np.inf
            gradient = np.zeros(len(theta))
        return (np.float64(value), gradient) if eval_gradient else np.float64(value)

    def _in_units_of_y(self, mean: np.ndarray) -> np.ndarray:
        return _without_lone_target(mean * self._y_train_std + self._y_train_mean)

    def _keep_examples(self, X: np.ndarray, y: np.ndarray) -> None:
        """Set ``X_train_``, ``y_train_`` and the targets' scale, under the original's names."""
        targets = y.shape[1] if y.ndim > 1 else 1
        if self.n_targets not in (None, targets):
            raise ValueError(
                f"The number of targets seen in `y` is {targets}; `n_targets` is {self.n_targets}"
            )
        if np.ndim(self.alpha) > 1 or np.size(self.alpha) not in (1, len(y)):
            raise ValueError(
                f"alpha has shape {np.shape(self.alpha)}; it must be a number or have {len(y)} "
                "entries, one for each row"
            )
        self._y_train_mean = np.zeros(targets)
        self._y_train_std = np.ones(targets)
        if self.normalize_y:
            self._y_train_mean = y.mean(0)
            self._y_train_std = _handle_zeros_in_scale(y.std(0))
            y = (y - self._y_train_mean) / self._y_train_std
        self.X_train_ = X.copy() if self.copy_X_train else X
        self.y_train_ = y.copy() if self.copy_X_train else y

    def _optimize(self) -> None:
        """Give ``kernel_`` the best hyperparameters that the optimizer finds from any start."""

        def objective(theta: np.ndarray, eval_gradient: bool = True) -> Any:
            found = self.log_marginal_likelihood(theta, eval_gradient, clone_kernel=False)
            return (-found[0], -found[1]) if eval_gradient else -found

        bounds = self.kernel_.bounds
        if self.n_restarts_optimizer > 0 and not np.isfinite(bounds).all():
            raise ValueError("n_restarts_optimizer > 0 requires that all bounds are finite")
        optima = [self._constrained_optimization(objective, self.kernel_.theta, bounds)]
        for _ in range(self.n_restarts_optimizer):
            start = self._rng.uniform(*bounds.T)
            optima.append(self._constrained_optimization(objective, start, bounds))
        best, _ = min(optima, key=lambda optimum: optimum[1])
        set_theta(self.kernel_, best)
        self.kernel_._check_bounds_params()

    def _factor(self) -> None:
        """Set ``L_``, ``alpha_`` and the likelihood for the hyperparameters of ``kernel_``."""
        translation = translate(self.kernel_)
        if translation is not None:
            data = (self.X_train_, self.y_train_, self.alpha)
            posterior = kernel_process.fit_posterior(translation, *data)
            likelihood = np.float64(posterior.log_marginal().item())
        if translation is None or np.isnan(likelihood):
            raise np.linalg.LinAlgError(
                f"the Gram matrix of {self.kernel_} is not positive definite; raise alpha"
            )
        self.log_marginal_likelihood_value_ = likelihood
        self.L_ = posterior._factor.numpy()
        self.alpha_ = posterior._alpha.numpy().reshape(self.y_train_.shape)


@cache
def _default_kernel() -> Kernel:
    """The kernel of the installed original: releases differ in whether its values are fixed."""
    return gaussian_process.GaussianProcessRegressor(optimizer=None).fit([[0.0]], [0.0]).kernel_


@cache
def _spinning_pools() -> ThreadpoolController:
    """OpenBLAS's own threads: each step of L-BFGS-B wakes them, and they spin on torch's cores."""
    return ThreadpoolController().select(threading_layer="pthreads")


def _translated(kernel: Kernel) -> Translation | None:
    """Our form of the kernel, if it has one and its rows must be vectors."""
    return translate(kernel) if kernel.requires_vector_input else None


def _without_lone_target(array: np.ndarray) -> np.ndarray:
    return array[..., 0] if array.shape[-1] == 1 else array
