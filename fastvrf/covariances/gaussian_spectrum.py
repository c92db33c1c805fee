"""The covariance whose spectrum is one diagonal Gaussian."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fastvrf.covariances.base import Covariance
from fastvrf.covariances.built_in import BuiltIn
from fastvrf.covariances.geometry import squared_distances_and_phases
from fastvrf.covariances.parameters import FREQUENCY, Unit, check_tensors, per_dimension
from fastvrf.covariances.spectra import Frequencies, Normal, Spectrum, gaussian_draws


@dataclass(frozen=True, eq=False)
class GaussianSpectrum(Covariance, BuiltIn):
    """k = exp(−‖std ⊙ τ‖² / 2) cos(mean · τ), where τ = x − x′.

    It is what ``rff_gram`` tends to as D grows, given ``GaussianBases(mean, std, draws)``.

    Attributes:
        mean: of the frequencies, in radians per unit, ``[..., d]``.
        std: their standard deviation, the inverse of a lengthscale, ``[..., d]``.
    """

    mean: Tensor
    std: Tensor

    DIMS: ClassVar = {"mean": "d", "std": "d"}
    UNITS: ClassVar = {"mean": FREQUENCY, "std": Unit(length=-1)}
    fused_as = "gaussian_spectrum"

    def __post_init__(self) -> None:
        check_tensors(mean=self.mean, std=self.std)

    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        squares, phases = squared_distances_and_phases(x, x2, self.std, self.mean)
        return (-0.5 * squares).exp() * phases.cos()

    def diagonal(self, x: Tensor) -> Tensor:
        return x.new_ones(x.shape[:-1])

    def spectrum(self) -> Spectrum:
        def draw(width: int, normal: Normal) -> Frequencies:
            draws, importance = gaussian_draws(width, normal)
            omega = per_dimension(self.mean) + per_dimension(self.std) * draws
            return Frequencies(omega, torch.ones_like(importance), importance)

        return draw
