"""Grams that carry their own chain rule, for searches over hyperparameters on a CPU.

At a hundred points, the operators' checks and autograd take several times as long as the
arithmetic. These call the backend on checked tensors ``[T, ...]``, and give first derivatives by
the logarithms of the hyperparameters.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fastvrf.covariances.built_in import BuiltIn
from fastvrf.engine.interface import Backend, Radial


@dataclass(slots=True)
class DirectGram:
    """A Gram matrix, and the way from a gradient by it to those by its hyperparameters."""

    values: Tensor | float  # [T, n, n], or a number for a constant
    pull_back: Callable[[Tensor], list[Tensor]]  # one for each hyperparameter, from left to right

    def __add__(self, other: "DirectGram") -> "DirectGram":
        return DirectGram(
            self.values + other.values, lambda grad: self.pull_back(grad) + other.pull_back(grad)
        )

    def __mul__(self, other: "DirectGram") -> "DirectGram":
        return DirectGram(
            self.values * other.values,
            lambda grad: self.pull_back(grad * other.values) + other.pull_back(grad * self.values),
        )

    def fixed(self) -> "DirectGram":
        """The same gram, with no hyperparameter."""
        return DirectGram(self.values, lambda grad: [])


def constant_gram(value: float, power: int = 1) -> DirectGram:
    """value ^ power at every pair of points."""
    constant = value**power
    return DirectGram(constant, lambda grad: [grad.sum((1, 2)).mul_(power * constant)])


def noise_gram(x: Tensor, variance: float) -> DirectGram:
    """The variance on the diagonal."""
    return DirectGram(_identity(x) * variance, lambda grad: [traces(grad).mul_(variance)])


def linear_gram(backend: Backend, x: Tensor) -> DirectGram:
    """The points' inner products."""
    return DirectGram(backend.inner(x, None, "full"), lambda grad: [])


def radial_gram(
    backend: Backend, covariance: BuiltIn, x: Tensor, lengthscale: Tensor, keep: bool
) -> DirectGram:
    """The covariance's profile at a lengthscale ``[T, 1 or d]``. Its gradient needs ``keep``."""
    profile = next(each for each in covariance.PROFILES if each.name == covariance.fused_as)
    radial = Radial(profile, lengthscale.reciprocal().expand(-1, x.shape[2]), None)
    pairs = backend.pairs(x, None, "full")
    values, slopes, _ = pairs.radial(radial, keep)

    def pull_back(grad: Tensor) -> list[Tensor]:
        assert slopes is not None
        by_scales = pairs.radial_gradients(radial, grad, slopes, None).scales
        return [by_scales.mul_(radial.scales).neg_().sum_to_size(lengthscale.shape)]

    return DirectGram(values, pull_back)


def traces(grad: Tensor, weights: Tensor | None = None) -> Tensor:
    """The gradient by a noise variance, ``[T]``, from that by its gram. Weights divide it."""
    diagonal = grad.diagonal(dim1=1, dim2=2)
    return (diagonal if weights is None else diagonal / weights).sum(1)


def _identity(rows: Tensor) -> Tensor:
    """``[T, n, n]``, for rows ``[T, n, k]``."""
    tasks, n, _ = rows.shape
    return torch.eye(n, dtype=rows.dtype, device=rows.device).expand(tasks, n, n)
