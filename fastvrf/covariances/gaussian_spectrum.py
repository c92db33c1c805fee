"""The covariance whose spectrum is one diagonal Gaussian."""

from dataclasses import dataclass

from torch import Tensor

from fastvrf.covariances.base import Covariance
from fastvrf.covariances.geometry import both, centred, squared_distances
from fastvrf.covariances.parameters import check_tensors


@dataclass(frozen=True, eq=False)
class GaussianSpectrum(Covariance):
    """k = exp(−‖std ⊙ τ‖² / 2) cos(mean · τ), where τ = x − x′.

    It is what ``rff_gram`` tends to as D grows, given ``GaussianBases(mean, std, draws)``.

    Attributes:
        mean: ``[..., d]``.
        std: ``[..., d]``.
    """

    mean: Tensor
    std: Tensor

    def __post_init__(self) -> None:
        check_tensors(mean=self.mean, std=self.std)

    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        x, x2 = centred(x, x2)
        squares = squared_distances(*both(lambda points: points * self.std[..., None, :], x, x2))
        phase, phase2 = both(lambda points: points @ self.mean[..., None], x, x2)
        return (-0.5 * squares).exp() * (phase - phase2.mT).cos()

    def diagonal(self, x: Tensor) -> Tensor:
        return x.new_ones(x.shape[:-1])
