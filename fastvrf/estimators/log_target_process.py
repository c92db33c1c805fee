"""A Gaussian process on the logarithm of a skewed target, as one member of an average."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from fastvrf.estimators.exact_solver import ExactSolver
from fastvrf.estimators.extrapolation import Extrapolation
from fastvrf.estimators.hyperparameters import Hyperparameters
from fastvrf.estimators.record import ModelRecord
from fastvrf.estimators.ridge_process import TargetProcess, stored_extrapolation
from fastvrf.estimators.solver import Prediction
from fastvrf.estimators.support_set import SupportSet

OVERSHOOT = 0.5  # of the range of the targets' logarithms, which a prediction may lie beyond it
EXPONENTIAL = 0.5  # the trend of a logarithm up to which it is followed as it is


@dataclass(frozen=True, eq=False)
class LogTargetProcess(TargetProcess):
    """Its solver fits f = log(y + shift), and it predicts y = mean_over_median · exp(f) − shift."""

    mean_over_median: float

    @classmethod
    def fit(
        cls,
        support: SupportSet,
        hyperparameters: Hyperparameters,
        extrapolation: Extrapolation | None = None,
    ) -> Self:
        solver = ExactSolver(with_logarithms(support), hyperparameters)
        medians = _exponentials(solver.leave_points_out().mean, solver)
        mean_over_median = support.average(support.y + _shift(support)) / support.average(medians)
        return cls(solver, support, extrapolation, float(mean_over_median))

    def predict(self, query: Tensor) -> Prediction:
        return self._of_targets(super().predict(query))

    def mean(self, query: Tensor) -> Tensor:
        return self._target_means(_exponentials(super().mean(query), self.solver))

    def hold_out(self) -> Prediction:
        return self._of_targets(super().hold_out())

    def leave_points_out(self) -> Prediction:
        return self._of_targets(super().leave_points_out())

    def describe(self) -> str:
        return f"{super().describe()}, on the target's logarithm"

    def to_record(self) -> ModelRecord:
        values = {"logarithm": True, "factor": self.mean_over_median}
        return super().to_record() | ModelRecord(values)

    @classmethod
    def from_record(cls, record: ModelRecord, support: SupportSet) -> Self:
        solver = ExactSolver(with_logarithms(support), Hyperparameters.from_record(record))
        return cls(solver, support, stored_extrapolation(record), float(record.values["factor"]))

    @cached_property
    def shift(self) -> Tensor:
        return _shift(self.support)

    def _followed(self, trend: Tensor) -> Tensor:
        """The trend, damped so that far out the target itself grows only linearly."""
        followed = trend.clamp(-EXPONENTIAL, EXPONENTIAL)
        return followed + trend.sign() * (trend - followed).abs().log1p()

    def _of_targets(self, logarithms: Prediction) -> Prediction:
        """Turn a prediction of logarithms into one of targets."""
        medians = _exponentials(logarithms.mean, self.solver)
        # The derivative of exp, over a typical target, since a member's variance has no unit.
        slopes = medians[:, 0] / self.solver.support.prior_mean.exp()
        return Prediction(self._target_means(medians), logarithms.variance * slopes.square())

    def _target_means(self, medians: Tensor) -> Tensor:
        return self.mean_over_median * medians - self.shift


def suits_logarithm(support: SupportSet) -> bool:
    """Whether there is one target, never negative, that is more nearly log-normal than normal."""
    y = support.y
    if support.has_classes or y.shape[1] > 1 or y.min() < 0 or not support.variance(y):
        return False
    logarithms = with_logarithms(support).y
    as_log_normal = support.variance(logarithms).log() / 2 + support.average(logarithms)
    return bool(as_log_normal < support.variance(y).log() / 2 - 0.01)


def with_logarithms(support: SupportSet) -> SupportSet:
    """The support set with the logarithms of its targets."""
    return replace(support, y=(support.y + _shift(support)).log())


def _shift(support: SupportSet) -> Tensor:
    """What is added before the logarithm: 0, or if a target is 0, a small one of the others."""
    positive = support.y[support.y > 0]
    if len(positive) == len(support):
        return torch.zeros_like(positive[0])
    return positive.quantile(min(1 - len(positive) / len(support), 0.1))


def _exponentials(logarithms: Tensor, solver: ExactSolver) -> Tensor:
    """Undo the logarithm, of values that are first kept near the range that the solver fits."""
    least, largest = solver.support.y.aminmax()
    margin = OVERSHOOT * (largest - least)
    return logarithms.clamp(least - margin, largest + margin).exp()
