"""The exact Gaussian process on a weighted support: solved once, then asked many times."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastvrf import gp_fit
from fastvrf.covariances import RBF, Covariance, Matern
from fastvrf.estimators.core.scaling import Scaling, fit_scaling
from fastvrf.estimators.core.support import Support

MATERN_1_5 = "matern"  # as fitted models store it; everywhere else, that name means ν = 2.5
COVARIANCES: dict[str, Callable[[Tensor | float], Covariance]] = {
    MATERN_1_5: partial(Matern, nu=1.5),
    "rbf": RBF,
    "exponential": partial(Matern, nu=0.5),
}


class Settings(NamedTuple):
    scaling: str
    covariance: str
    bandwidth: float  # over the support's root-mean-square distance
    ridge: float  # the noise variance at weight 1, over the signal's
    stretches: Sequence[float] | None = None  # each column's lengthscale, over the bandwidth

    def scaling_for(self, support: Support) -> Scaling:
        name, factors = fit_scaling(self.scaling, support)
        return Scaling(name, factors / factors.new_tensor(self.stretches or 1))

    def kernel(self) -> Covariance:
        return COVARIANCES[self.covariance](self.bandwidth)


class Prediction(NamedTuple):
    mean: Tensor  # [m, C]
    variance: Tensor  # [m], of an observation, up to a factor that calibration finds


class Process:
    """Point i has the noise variance ridge / wᵢ."""

    scheme = "leave-one-out"

    def __init__(self, support: Support, settings: Settings) -> None:
        self.support, self.settings = support, settings
        self.scaling, self.prior_mean = settings.scaling_for(support), support.prior_mean
        self.posterior = gp_fit(
            settings.kernel(),
            self.scaling(support.points),
            support.targets - self.prior_mean,
            settings.ridge,
            sample_weight=None if support.weights.eq(1).all() else support.weights,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "posterior" not in state:  # as release 0.1.0 pickled it
            with torch.device("cpu"):
                process = Process(state["support"], state["settings"])
            if process.support.has_classes:
                process.keep_means_only()
            state = vars(process)
        vars(self).update(state)

    def mean(self, query: Tensor) -> Tensor:
        return self.prior_mean + self.posterior.predict(self.scaling(query), None).mean

    def predict(self, query: Tensor) -> Prediction:
        mean, latent = self.posterior.predict(self.scaling(query))
        assert latent is not None
        return Prediction(self.prior_mean + mean, latent + self.settings.ridge)

    def hold_out(self) -> Prediction:
        """One of each point's rows from all other rows: it is left out, and its others put back."""
        support, ridge = self.support, self.settings.ridge
        mean, latent = self.posterior.leave_one_out()
        assert latent is not None
        others = support.weights * (1 - 1 / support.copies) * latent
        gain = others / (others + ridge)
        mean = mean.add_(self.prior_mean).lerp_(support.targets, gain[:, None])
        return Prediction(mean, latent * (1 - gain) + ridge / support.row_weights)

    def keep_means_only(self) -> None:
        """Free the n × n factor, which ``predict`` and ``hold_out`` need."""
        self.posterior = self.posterior._for_means()
