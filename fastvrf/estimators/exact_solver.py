"""The exact Gaussian process on a weighted support set: solved once, then asked many times."""

from functools import cached_property
from typing import Self

from torch import Tensor

from fastvrf import gp_fit
from fastvrf.estimators.hyperparameters import Hyperparameters
from fastvrf.estimators.input_transform import fit_input_transform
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
        self.transform = fit_input_transform(hyperparameters, support)
        self.prior_mean = support.prior_mean
        self.posterior = gp_fit(
            hyperparameters.kernel_function(),
            self.transform(support.points),
            support.targets - self.prior_mean,
            hyperparameters.ridge,
            sample_weight=None if support.weights.eq(1).all() else support.weights,
        )

    def predict(self, query: Tensor) -> Prediction:
        mean, latent_variance = self.posterior.predict(self.transform(query))
        assert latent_variance is not None
        return Prediction(self.prior_mean + mean, latent_variance + self.hyperparameters.ridge)

    def mean(self, query: Tensor) -> Tensor:
        return self.prior_mean + self.posterior.predict(self.transform(query), None).mean

    def hold_out(self) -> Prediction:
        """Leave each point out whole, and then put all its rows back but one."""
        support = self.support
        ridge = self.hyperparameters.ridge
        mean, latent_variance = self._without_each_point
        other_copies = support.weights * (1 - 1 / support.copies) * latent_variance
        gain = other_copies / (other_copies + ridge)
        mean = mean.lerp(support.targets, gain[:, None])
        return Prediction(mean, latent_variance * (1 - gain) + ridge / support.row_weights)

    def leave_points_out(self) -> Prediction:
        """Predict each point, with all its copies, from the other points."""
        mean, latent_variance = self._without_each_point
        return Prediction(mean, latent_variance + self.hyperparameters.ridge / self.support.weights)

    @cached_property
    def signal_variances(self) -> Tensor:
        """The factor on the variances that suits each output best, yᵀ A⁻¹ y / n: ``[C]``."""
        return ((self.support.targets - self.prior_mean) * self.posterior._alpha).mean(0)

    @cached_property
    def _without_each_point(self) -> tuple[Tensor, Tensor]:
        """The mean and the latent variance at each point that the others give, in closed form."""
        mean, latent_variance = self.posterior.leave_one_out()
        assert latent_variance is not None
        return mean.add_(self.prior_mean), latent_variance

    def keep_means_only(self) -> None:
        self.posterior = self.posterior._for_means()
        vars(self).pop("_without_each_point", None)

    def scaled(self, features: Tensor) -> Tensor:
        return self.transform.scaling(features)

    def to_record(self) -> ModelRecord:
        return self.hyperparameters.to_record() | self.support.to_record()

    @classmethod
    def from_record(cls, record: ModelRecord, head: RunHead | None) -> Self:
        return cls(SupportSet.from_record(record), Hyperparameters.from_record(record))
