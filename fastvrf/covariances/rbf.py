"""The squared-exponential covariance."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fastvrf.covariances.base import Covariance
from fastvrf.covariances.built_in import BuiltIn
from fastvrf.covariances.geometry import Profile, inverse, squared_distances
from fastvrf.covariances.parameters import LENGTH, check_number, per_dimension
from fastvrf.covariances.spectra import Frequencies, Normal, Spectrum, gaussian_draws


def _profile(squares: Tensor, with_slopes: bool) -> tuple[Tensor, Tensor | None]:
    """k = exp(−r² / 2), and its slope by r², −k / 2."""
    values = squares.mul_(-0.5).exp_()
    return values, -0.5 * values if with_slopes else None


@dataclass(frozen=True, eq=False)
class RBF(Covariance, BuiltIn):
    """k = exp(−r² / 2), where r = ‖(x − x′) / lengthscale‖.

    Attributes:
        lengthscale: a number > 0, ``[..., 1]``, or ``[..., d]`` for one per dimension.
    """

    lengthscale: Tensor | float

    DIMS: ClassVar = {"lengthscale": "l"}
    UNITS: ClassVar = {"lengthscale": LENGTH}
    PROFILES = (Profile("rbf", _profile),)

    def __post_init__(self) -> None:
        check_number("lengthscale", self.lengthscale, positive=True)

    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        return (-0.5 * squared_distances(x, x2, inverse(self.lengthscale, x))).exp()

    def diagonal(self, x: Tensor) -> Tensor:
        return x.new_ones(x.shape[:-1])

    def spectrum(self) -> Spectrum:
        def draw(width: int, normal: Normal) -> Frequencies:
            draws, importance = gaussian_draws(width, normal)
            omega = draws * per_dimension(inverse(self.lengthscale, draws))
            return Frequencies(omega, torch.ones_like(importance), importance)

        return draw
