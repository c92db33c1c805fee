"""The log marginal likelihood of a kernel object that we can translate, and its gradient.

It calls the backend's passes, and applies the chain rule itself. At 100 rows, the operators' checks
and autograd would take longer than scikit-learn's whole evaluation.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.gaussian_process import kernels
from torch import Tensor

from fastvrf.engine.interface import Backend, Radial
from fastvrf.engine.selection import BACKENDS, select
from fastvrf.estimators.arrays import to_columns, to_tensor
from fastvrf.estimators.sklearn_kernels import hyperparameter_of, is_free, radial_covariance
from fastvrf.ops.exact.density import density


class _Gram(NamedTuple):
    """A kernel's Gram matrix, and the way from a gradient by that to those by its ``theta``."""

    values: Any  # [1, n, n], or a number for a constant
    pull_back: Callable[[Tensor], list[Any]]


def log_likelihood(
    kernel: kernels.Kernel, X: np.ndarray, y: np.ndarray, alpha: Any, with_gradient: bool
) -> tuple[float, np.ndarray | None]:
    """The log marginal likelihood, or NaN, and its gradient by ``kernel.theta`` if that is asked.

    With A the Gram matrix plus ``alpha``, the gradient by A is (A⁻¹ y yᵀ A⁻¹ − C A⁻¹) / 2.
    """
    x = to_tensor(X[None])
    targets = to_columns(y)[None]
    backend = BACKENDS[select(None, x.device)]
    gram = _gram(kernel, x, backend, with_gradient)
    system = gram.values
    if np.size(alpha) > 1:
        system = system + to_tensor(alpha).diag()
        alpha = 0
    solution = backend.solve(system, targets, to_tensor(alpha).view(1), None, 0.0, with_gradient)
    value = density(targets, None, solution.alpha, solution.logdet).item()
    if solution.factor is None or np.isnan(value):
        return value, None
    inverse = backend.substitute(solution.factor, _identity(x))
    twice = backend.inner(solution.alpha, None, "full").sub_(inverse, alpha=targets.shape[-1])
    return value, np.concatenate([[], *gram.pull_back(twice)], axis=None) / 2


def _gram(kernel: kernels.Kernel, x: Tensor, backend: Backend, keep: bool) -> _Gram:
    """The Gram matrix of x ``[1, n, d]``. Only with ``keep`` can it be pulled back."""
    if type(kernel) not in (kernels.Sum, kernels.Product):
        basic = _basic_gram(kernel, x, backend, keep)
        return basic if is_free(kernel) else _Gram(basic.values, lambda grad: [])
    left = _gram(kernel.k1, x, backend, keep)
    right = _gram(kernel.k2, x, backend, keep)
    if type(kernel) is kernels.Sum:
        return _Gram(
            left.values + right.values,
            lambda grad: left.pull_back(grad) + right.pull_back(grad),
        )
    return _Gram(
        left.values * right.values,
        lambda grad: left.pull_back(grad * right.values) + right.pull_back(grad * left.values),
    )


def _basic_gram(kernel: kernels.Kernel, x: Tensor, backend: Backend, keep: bool) -> _Gram:
    """``_gram`` for a kernel of one hyperparameter, whose logarithm is its ``theta``."""
    if isinstance(kernel, kernels.RBF):  # Matern is one too
        return _radial_gram(kernel, x, backend, keep)
    value = np.asarray(hyperparameter_of(kernel), float).item()
    if type(kernel) is kernels.ConstantKernel:
        return _Gram(value, lambda grad: [value * grad.sum().item()])
    if type(kernel) is kernels.WhiteKernel:
        return _Gram(_identity(x).mul_(value), lambda grad: [value * grad.numpy()[0].trace()])
    offset = value * value  # of DotProduct
    products = backend.inner(x, None, "full")
    return _Gram(products.add_(offset), lambda grad: [2 * offset * grad.sum().item()])


def _radial_gram(kernel: kernels.RBF, x: Tensor, backend: Backend, keep: bool) -> _Gram:
    """``_gram`` for a function of the distance, with one lengthscale or one for each column."""
    lengths = np.ravel(kernel.length_scale)
    width = x.shape[-1]
    if len(lengths) not in (1, width):
        raise ValueError(f"the kernel has {len(lengths)} lengthscales; X needs 1 or {width}")
    scales = np.ones((1, width)) / lengths
    covariance = radial_covariance(kernel, 1.0)
    profile = next(each for each in covariance.PROFILES if each.name == covariance.fused_as)
    radial = Radial(profile, to_tensor(scales), None)
    pairs = backend.pairs(x, None, "full")
    values, slopes, _ = pairs.radial(radial, keep)

    def pull_back(grad: Tensor) -> list[Any]:
        assert slopes is not None
        by_logs = -scales * pairs.radial_gradients(radial, grad, slopes, None).scales.numpy()
        return [by_logs if len(lengths) > 1 else by_logs.sum()]

    return _Gram(values, pull_back)


def _identity(x: Tensor) -> Tensor:
    """``[1, n, n]``."""
    return torch.eye(x.shape[1], dtype=x.dtype, device=x.device)[None]
