"""The spectral mixture of Wilson and Adams (2013)."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fastvrf.covariances.base import Covariance
from fastvrf.covariances.built_in import BuiltIn
from fastvrf.covariances.parameters import FREQUENCY, VARIANCE, Unit, check_tensors
from fastvrf.covariances.spectra import BASES, Frequencies, Normal, Spectrum, gaussian_draws


@dataclass(frozen=True, eq=False)
class SpectralMixture(Covariance, BuiltIn):
    """k = Σ_q w_q Π_p exp(−2π² τ_p² v_qp) cos(2π τ_p μ_qp), where τ = x − x′.

    A sum over Q components of products over the d dimensions.

    Attributes:
        weights: w, ``[..., Q]``.
        means: μ, in cycles per unit, ``[..., Q, d]``.
        variances: v, ``[..., Q, d]``.
    """

    weights: Tensor
    means: Tensor
    variances: Tensor

    DIMS: ClassVar = {"weights": "Q", "means": "Qd", "variances": "Qd"}
    UNITS: ClassVar = {"weights": VARIANCE, "means": FREQUENCY, "variances": Unit(length=-2)}
    fused_as = "spectral_mixture"

    def __post_init__(self) -> None:
        check_tensors(weights=self.weights, means=self.means, variances=self.variances)

    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        tau = x[..., :, None, None, :] - x2[..., None, :, None, :]  # [..., n, m, 1, d]
        means, variances = (p[..., None, None, :, :] for p in (self.means, self.variances))
        decay = (-2 * math.pi**2 * (tau.square() * variances).sum(-1)).exp()
        waves = (2 * math.pi * tau * means).cos().prod(-1)
        return (self.weights[..., None, None, :] * decay * waves).sum(-1)

    def diagonal(self, x: Tensor) -> Tensor:
        return self.weights.sum(-1, keepdim=True) * x.new_ones(x.shape[:-1])

    def spectrum(self) -> Spectrum:
        return self._draw_frequencies

    def _draw_frequencies(self, width: int, normal: Normal) -> Frequencies:
        """Draw equally many from each component, with a random sign in each dimension."""
        draws, importance = gaussian_draws(width, normal)
        components = self.weights.shape[-1]
        chosen = normal(BASES).argsort() % components
        means = self.means[..., chosen, :]
        variances = self.variances[..., chosen, :]
        omega = math.tau * (normal(*draws.shape).sign() * means + variances.sqrt() * draws)
        members = chosen[:, None] == torch.arange(components, device=chosen.device)
        shares = (members * importance[:, None]).sum(0) / importance.sum()
        return Frequencies(omega, self.weights[..., chosen] / shares[chosen], importance)
