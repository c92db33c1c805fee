"""scikit-learn's kernel objects, as our kernel functions."""

import math
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from sklearn.gaussian_process import kernels
from torch import Tensor

from fastvrf.covariances import RBF, Linear, Matern
from fastvrf.covariances.base import Constant, Covariance
from fastvrf.estimators.arrays import to_tensor

# The one hyperparameter of each. A subclass may have another formula, so types must match exactly.
HYPERPARAMETER = {
    kernels.ConstantKernel: "constant_value",
    kernels.WhiteKernel: "noise_level",
    kernels.DotProduct: "sigma_0",
    kernels.RBF: "length_scale",
    kernels.Matern: "length_scale",
}
COMBINATIONS = (kernels.Sum, kernels.Product)


class Translation(NamedTuple):
    """A kernel object, with its ``WhiteKernel`` terms set apart."""

    covariance: Covariance
    noise: float


class _NoTranslationError(ValueError):
    """A kernel object has a part that none of our kernel functions computes."""


def hyperparameter_of(part: kernels.Kernel) -> Any:
    """A basic kernel's hyperparameter, as it holds it."""
    return getattr(part, HYPERPARAMETER[type(part)])


def is_free(part: kernels.Kernel) -> bool:
    """Whether a basic kernel's hyperparameter is in ``theta``."""
    bounds = getattr(part, f"{HYPERPARAMETER[type(part)]}_bounds")
    return not (isinstance(bounds, str) and bounds == "fixed")


def radial_covariance(part: kernels.RBF, lengthscale: Tensor | float) -> RBF | Matern:
    """Our form of an RBF or Matérn kernel, with this lengthscale."""
    if type(part) is kernels.RBF or part.nu == math.inf:
        return RBF(lengthscale)
    return Matern(lengthscale, nu=part.nu)


def translate(kernel: kernels.Kernel) -> Translation | None:
    """Our form of a kernel object, or None if only scikit-learn can evaluate it."""
    try:
        signal, noise = _terms(kernel)
        return Translation(signal if callable(signal) else Constant(signal), noise)
    except ValueError:  # also for values that we refuse and scikit-learn takes, as negative ones
        return None


def _free_parts(kernel: kernels.Kernel) -> Iterator[kernels.Kernel]:
    """The basic kernels of a translatable one that are not fixed, in the order of its ``theta``."""
    if type(kernel) in COMBINATIONS:
        yield from _free_parts(kernel.k1)
        yield from _free_parts(kernel.k2)
    elif is_free(kernel):
        yield kernel


def cloned(kernel: kernels.Kernel) -> kernels.Kernel:
    """``clone(kernel)`` for a translatable kernel, without its slow introspection."""
    if type(kernel) in COMBINATIONS:
        return type(kernel)(cloned(kernel.k1), cloned(kernel.k2))
    return deepcopy(kernel)  # part by part, so that one that is used twice becomes two


def set_theta(kernel: kernels.Kernel, theta: Any) -> None:
    """Do ``kernel.theta = theta`` for a translatable kernel, without its slow introspection."""
    parts = list(_free_parts(kernel))
    sizes = [np.size(hyperparameter_of(part)) for part in parts]
    if len(theta) != sum(sizes):
        raise ValueError(f"theta has {len(theta)} entries; the kernel needs {sum(sizes)}")
    values = np.exp(theta)
    for part, size in zip(parts, sizes, strict=True):
        setattr(part, HYPERPARAMETER[type(part)], values[:size] if size > 1 else values[0])
        values = values[size:]


def _terms(kernel: kernels.Kernel) -> tuple[Any, float]:
    """The kernel without noise, which is a bare value if it is constant, and the noise variance."""
    kind = type(kernel)
    if kind in COMBINATIONS:
        left, left_noise = _terms(kernel.k1)
        right, right_noise = _terms(kernel.k2)
        if kind is kernels.Sum:
            return _plus(left, right), _plus(left_noise, right_noise)
        if _is_absent(left_noise) and _is_absent(right_noise):
            return left * right, 0
        mixed = _plus(_noise_times(left_noise, right), _noise_times(right_noise, left))
        return left * right, _plus(mixed, _noise_times(left_noise, right_noise))
    if kind not in HYPERPARAMETER:
        raise _NoTranslationError
    value = _value_of(kernel)
    if kind is kernels.ConstantKernel:
        return value, 0
    if kind is kernels.WhiteKernel:
        return 0, value
    if kind is kernels.DotProduct:
        return Linear() + value**2, 0
    return radial_covariance(kernel, value), 0


def _value_of(part: kernels.Kernel) -> Any:
    """A basic kernel's hyperparameter: a number, or a float64 tensor of one for each column."""
    value = hyperparameter_of(part)
    if isinstance(value, float):
        return float(value)
    values = np.squeeze(value)
    if values.ndim == 0:
        return float(values)
    if values.ndim > 1 or not isinstance(part, kernels.RBF):  # Matern is an RBF to scikit-learn
        raise _NoTranslationError
    return to_tensor(values)


def _plus(left: Any, right: Any) -> Any:
    """The sum, with no operation for an absent term."""
    if _is_absent(left):
        return right
    return left if _is_absent(right) else left + right


def _noise_times(noise: float, factor: Any) -> float:
    """The noise variance under a factor, which must be the same at all points."""
    if _is_absent(noise):
        return 0
    if callable(factor):
        raise _NoTranslationError
    return noise * factor


def _is_absent(term: Any) -> bool:
    return type(term) is int and term == 0
