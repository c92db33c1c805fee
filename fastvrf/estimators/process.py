"""A Gaussian process on a weighted support: solved once, then asked many times."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf import gram, krr_solve
from fastvrf.covariances import RBF, Covariance, Matern
from fastvrf.estimators.scaling import fit_scaling
from fastvrf.estimators.support import Support

COVARIANCES: dict[str, Callable[[float], Covariance]] = {
    "matern": partial(Matern, nu=1.5),
    "rbf": RBF,
}


class Settings(NamedTuple):
    scaling: str
    covariance: str
    bandwidth: float  # over the support's root-mean-square distance
    ridge: float  # the noise variance at weight 1, over the signal's


class Prediction(NamedTuple):
    mean: Tensor  # [m, C]
    variance: Tensor  # [m], of an observation, up to a factor that calibration finds


class Process:
    """Point i has the noise variance ridge / wᵢ.

    With S = diag(√w) the system is A = S K S + ridge I, which has one ridge for all points.
    """

    scheme = "leave-one-out"

    def __init__(self, support: Support, settings: Settings) -> None:
        self.support, self.settings = support, settings
        self.scaling = fit_scaling(settings.scaling, support)
        self.covariance = COVARIANCES[settings.covariance](settings.bandwidth)
        self.points, self.root = self.scaling(support.points), support.weights.sqrt()[:, None]
        self.prior_mean = support.prior_mean
        self.alpha = self._solve(self.root * (support.targets - self.prior_mean))
        self.inverse = None if support.has_classes else self._invert()

    def predict(self, query: Tensor) -> Prediction:
        cross = gram(self.covariance, self.scaling(query), self.points) * self.root.T
        variance = cross.new_ones(len(query))
        if self.inverse is not None:
            variance = (1 - (cross @ self.inverse * cross).sum(1)).clamp(min=0)
        return Prediction(self.prior_mean + cross @ self.alpha, variance + self.settings.ridge)

    def hold_out(self) -> Prediction:
        """Each point from all the others, in closed form: its residual is αᵢ / (A⁻¹)ᵢᵢ √wᵢ."""
        diagonal = (self._invert() if self.inverse is None else self.inverse).diagonal()
        residuals = self.alpha / (diagonal[:, None] * self.root)
        return Prediction(self.support.targets - residuals, 1 / (diagonal * self.support.weights))

    def _solve(self, y: Tensor) -> Tensor:
        weighted = gram(self.covariance, self.points).mul_(self.root).mul_(self.root.T)
        return krr_solve(weighted, y, self.settings.ridge)

    def _invert(self) -> Tensor:
        return self._solve(torch.eye(len(self.points), dtype=torch.float64))
