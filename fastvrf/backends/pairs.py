"""What a native back end provides for the exact covariances: two grams, and their gradients.

The conventions of ``interface.py`` hold. Points are ``[T, n, d]`` and ``[T, m, d]``. With no x2 the
gram is that of x with itself, which is exactly symmetric. Gradients are each task's own.
"""

from typing import Literal, NamedTuple, Protocol

from torch import Tensor

Formula = Literal["rbf", "matern32", "matern52"]


class Radial(NamedTuple):
    """k = formula(‖scales ⊙ τ‖²) · cos(frequencies · τ), where τ = x − x′."""

    formula: Formula
    scales: Tensor  # [T, d]
    frequencies: Tensor | None  # [T, d], with "rbf" alone


class RadialGram(NamedTuple):
    """A gram ``[T, n, m]`` and, if they are to be kept, its derivatives: 0 on a self-diagonal."""

    products: Tensor
    slopes: Tensor | None  # by the squared distance
    turns: Tensor | None  # by the phase, if there are frequencies


class RadialGradients(NamedTuple):
    x: Tensor
    x2: Tensor | None
    scales: Tensor
    frequencies: Tensor | None


class Mixture(NamedTuple):
    """The parameters of ``SpectralMixture``."""

    weights: Tensor  # [T, Q]
    means: Tensor  # [T, Q, d]
    variances: Tensor  # [T, Q, d]


class MixtureGradients(NamedTuple):
    x: Tensor
    x2: Tensor | None
    weights: Tensor
    means: Tensor
    variances: Tensor


class Pairs(Protocol):
    """Every point of x with every point of x2. No method makes a tensor that is n × m × d."""

    def radial(self, covariance: Radial, keep: bool) -> RadialGram: ...

    def radial_gradients(
        self, covariance: Radial, grad: Tensor, slopes: Tensor, turns: Tensor | None
    ) -> RadialGradients: ...

    def mixture(self, covariance: Mixture) -> Tensor: ...

    def mixture_gradients(self, covariance: Mixture, grad: Tensor) -> MixtureGradients: ...
