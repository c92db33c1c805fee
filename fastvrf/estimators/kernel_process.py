"""The Gaussian process of a kernel object that we can translate, on NumPy's arrays."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from fastvrf.backends.cpu.backend import CpuBackend
from fastvrf.engine.chunking import chunks
from fastvrf.engine.options import Options
from fastvrf.engine.selection import BACKENDS, select
from fastvrf.estimators.arrays import to_columns, to_tensor
from fastvrf.estimators.sklearn_kernels import Translation
from fastvrf.ops.exact import gram, matmul
from fastvrf.ops.exact.gp import gp_fit
from fastvrf.ops.exact.posterior import GaussianProcess
from fastvrf.ops.products import inner
from fastvrf.ops.triangular import solve_triangular

QUERIES = 1024  # in one block of standard deviations
OPTIONS = Options()


def fit_posterior(
    translation: Translation, X: np.ndarray, y: np.ndarray, alpha: Any
) -> GaussianProcess:
    """The posterior for its factor, coefficients and likelihood, which are NaN if it fails."""
    covariance, noise = translation
    if np.size(alpha) == 1:
        noise += np.asarray(alpha).item()
    else:  # not as sample weights, which cannot give only some points a noise of 0
        covariance += lambda x, x2: to_tensor(alpha).diag()
    return gp_fit(covariance, to_tensor(X), to_columns(y), noise, check=False)


class StoredProcess(NamedTuple):
    """Predicts from the arrays that a fitted estimator holds, which its user may have changed."""

    translation: Translation
    X: np.ndarray
    factor: np.ndarray
    coefficients: np.ndarray

    def mean(self, query: Tensor) -> np.ndarray:
        """The means, ``[m, C]``."""
        tensors = {"x": query, "x2": to_tensor(self.X), "values": to_columns(self.coefficients)}
        return matmul.multiply(self.translation.covariance, tensors, OPTIONS).numpy()

    def mean_and_variance(self, query: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The means, and the variances with the noise, ``[m]``."""
        covariance, noise = self.translation
        means = []
        explained = []
        for block in chunks(len(query), room=QUERIES):
            mean, white = self._mean_and_whitened(query[block])
            means.append(mean)
            explained.append(np.einsum("ij,ij->j", white.numpy(), white.numpy()))
        latent = covariance.diagonal(query).numpy() - np.concatenate(explained)
        return np.concatenate(means), np.maximum(latent, 0) + noise

    def mean_and_covariance(self, query: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """The means, and the covariance with the noise, ``[m, m]``."""
        covariance, noise = self.translation
        mean, white = self._mean_and_whitened(query)
        prior = gram.evaluate(covariance, {"x": query}, OPTIONS)
        spread = (prior - inner(white.mT, None, OPTIONS)).numpy()
        spread.flat[:: len(spread) + 1] += noise
        return mean, spread

    def _mean_and_whitened(self, query: Tensor) -> tuple[np.ndarray, Tensor]:
        """The means, and L⁻¹ k(X, query)."""
        points = {"x": to_tensor(self.X), "x2": query}
        cross = gram.evaluate(self.translation.covariance, points, OPTIONS)
        mean = cross.mT @ to_columns(self.coefficients)
        return mean.numpy(), _whitened(to_tensor(self.factor), cross)


def _whitened(factor: Tensor, columns: Tensor) -> Tensor:
    """L⁻¹ columns. The CPU's kernel is the faster here, also where the operator calls torch's."""
    backend = BACKENDS[select(None, columns.device)]
    if isinstance(backend, CpuBackend):
        return backend.substitute(factor[None], columns[None], halfway=True)[0]
    return solve_triangular(factor, columns, OPTIONS)
