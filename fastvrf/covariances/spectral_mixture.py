"""The spectral mixture of Wilson and Adams (2013)."""

import math
from dataclasses import dataclass

from torch import Tensor

from fastvrf.covariances.base import Covariance
from fastvrf.covariances.parameters import check_tensors


@dataclass(frozen=True, eq=False)
class SpectralMixture(Covariance):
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
