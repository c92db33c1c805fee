"""The exact Gaussian process on a weighted support set: solved once, then asked many times."""

from typing import Self

from torch import Tensor

from fastvrf import gp_fit
from fastvrf.estimators.hyperparameters import Hyperparameters
from fastvrf.estimators.record import ModelRecord
from fastvrf.estimators.run_head import RunHead
from fastvrf.estimators.solver import Prediction, Solver
from fastvrf.estimators.support_set import SupportSet


class ExactSolver(Solver):
    """A Gaussian process in which point i has the noise variance ridge / wᵢ."""

    hyperparameters: Hyperparameters
    validation_scheme = "leave-one-out"

    def __init__(self, support: SupportSet, hyperparameters: Hyperparameters) -> None:
        self.support = support
        self.hyperparameters = hyperparameters
        self.scaling = hyperparameters.scaling_for(support)
        self.prior_mean = support.prior_mean
        self.posterior = gp_fit(
            hyperparameters.kernel_function(),
            self.scaling(support.points),
            support.targets - self.prior_mean,
            hyperparameters.ridge,
            sample_weight=None if support.weights.eq(1).all() else support.weights,
        )

    def predict(self, query: Tensor) -> Prediction:
        mean, latent_variance = self.posterior.predict(self.scaling(query))
        assert latent_variance is not None
        return Prediction(self.prior_mean + mean, latent_variance + self.hyperparameters.ridge)

    def mean(self, query: Tensor) -> Tensor:
        return self.prior_mean + self.posterior.predict(self.scaling(query), None).mean

    def hold_out(self) -> Prediction:
        """Leave each point out whole, in closed form, and then put all its rows back but one."""
        support = self.support
        ridge = self.hyperparameters.ridge
        mean, latent_variance = self.posterior.leave_one_out()
        assert latent_variance is not None
        other_copies = support.weights * (1 - 1 / support.copies) * latent_variance
        gain = other_copies / (other_copies + ridge)
        mean = mean.add_(self.prior_mean).lerp_(support.targets, gain[:, None])
        return Prediction(mean, latent_variance * (1 - gain) + ridge / support.row_weights)

    def keep_means_only(self) -> None:
        self.posterior = self.posterior._for_means()

    def scaled(self, features: Tensor) -> Tensor:
        return self.scaling(features)

    def to_record(self) -> ModelRecord:
        return self.hyperparameters.to_record() | self.support.to_record()

    @classmethod
    def from_record(cls, record: ModelRecord, head: RunHead | None) -> Self:
        return cls(SupportSet.from_record(record), Hyperparameters.from_record(record))
