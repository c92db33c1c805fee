"""The log marginal likelihood of a kernel object that we can translate, and its gradient."""

from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels
from torch import Tensor

from fastvrf.engine.interface import Backend
from fastvrf.engine.selection import BACKENDS, select
from fastvrf.estimators.arrays import to_columns, to_tensor
from fastvrf.estimators.sklearn_kernels import hyperparameter_of, is_free, radial_covariance
from fastvrf.ops.exact import direct
from fastvrf.ops.exact.density import density, twice_density_gradient
from fastvrf.ops.exact.direct import DirectGram


def log_likelihood(
    kernel: kernels.Kernel, X: np.ndarray, y: np.ndarray, alpha: Any, with_gradient: bool
) -> tuple[float, np.ndarray | None]:
    """The log marginal likelihood, or NaN, and its gradient by ``kernel.theta`` if it is asked."""
    x = to_tensor(X[None])
    targets = to_columns(y)[None]
    backend = BACKENDS[select(None, x.device)]
    gram = _gram(kernel, x, backend, with_gradient)
    system = gram.values
    assert isinstance(system, Tensor)
    if np.size(alpha) > 1:
        system = system + to_tensor(alpha).diag()
        alpha = 0
    solution = backend.solve(system, targets, to_tensor(alpha).view(1), None, 0.0, with_gradient)
    value = density(targets, None, solution.alpha, solution.logdet).item()
    if not with_gradient or np.isnan(value):
        return value, None
    assert solution.factor is not None
    slopes = gram.pull_back(twice_density_gradient(backend, solution.factor, solution.alpha))
    return value, np.concatenate([[], *(each.numpy() for each in slopes)], axis=None) / 2


def _gram(kernel: kernels.Kernel, x: Tensor, backend: Backend, keep: bool) -> DirectGram:
    """The Gram matrix of x ``[1, n, d]``. Only with ``keep`` can it be pulled back."""
    if type(kernel) not in (kernels.Sum, kernels.Product):
        basic = _basic_gram(kernel, x, backend, keep)
        return basic if is_free(kernel) else basic.fixed()
    left = _gram(kernel.k1, x, backend, keep)
    right = _gram(kernel.k2, x, backend, keep)
    return left + right if type(kernel) is kernels.Sum else left * right


def _basic_gram(kernel: kernels.Kernel, x: Tensor, backend: Backend, keep: bool) -> DirectGram:
    """``_gram`` for a kernel of one hyperparameter."""
    values = np.asarray(hyperparameter_of(kernel), float).reshape(1, -1)
    if isinstance(kernel, kernels.RBF):  # Matern is one too
        width = x.shape[-1]
        if values.size not in (1, width):
            raise ValueError(f"the kernel has {values.size} lengthscales; X needs 1 or {width}")
        covariance = radial_covariance(kernel, 1.0)
        return direct.radial_gram(backend, covariance, x, to_tensor(values), keep)
    if type(kernel) is kernels.ConstantKernel:
        return direct.constant_gram(values.item())
    if type(kernel) is kernels.WhiteKernel:
        return direct.noise_gram(x, values.item())
    return direct.linear_gram(backend, x) + direct.constant_gram(values.item(), power=2)
