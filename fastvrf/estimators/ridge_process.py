"""An exact Gaussian process regression, calibrated to be one member of an average."""

from dataclasses import replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fastvrf.estimators.calibration import fit_temperature
from fastvrf.estimators.exact_solver import ExactSolver
from fastvrf.estimators.hyperparameters import LINEAR, Hyperparameters
from fastvrf.estimators.record import ModelRecord
from fastvrf.estimators.solver import Prediction
from fastvrf.estimators.support_set import SupportSet
from fastvrf.estimators.tails import Tails

OVERSHOOT = 0.5  # of the range of the targets' logarithms, which a prediction may lie beyond it
EXPONENTIAL = 0.5  # the trend of a logarithm up to which it is followed as it is


class RidgeSettings(NamedTuple):
    """All that defines the process."""

    hyperparameters: Hyperparameters
    takes_logarithm: bool = False  # of the targets
    tails: Tails | None = None

    def fit(self, support: SupportSet) -> "RidgeProcess":
        return RidgeProcess(support, self)


class RidgeProcess:
    """A ``Member`` that fits the targets, their logarithms, or one-hot classes.

    Attributes:
        factor: a temperature for classes. For logarithms, what makes the mean prediction right.
    """

    KIND = "ridge"

    def __init__(
        self, support: SupportSet, settings: RidgeSettings, factor: float | None = None
    ) -> None:
        self.support = support
        self.settings = settings
        self.hyperparameters = settings.hyperparameters
        fitted = with_logarithms(support) if settings.takes_logarithm else support
        self.solver = ExactSolver(fitted, settings.hyperparameters)
        self.factor = self._fit_factor() if factor is None else factor

    def predict(self, query: Tensor) -> Prediction:
        own, variance = self.solver.predict(query)
        mean, doubt = self._with_tails(query, own)
        return self._converted(Prediction(mean, variance + doubt))

    def mean(self, query: Tensor) -> Tensor:
        mean, _ = self._with_tails(query, self.solver.mean(query))
        return self._converted_mean(mean)

    def hold_out(self) -> Prediction:
        return self._converted(self.solver.hold_out())

    def leave_points_out(self) -> Prediction:
        """Like ``hold_out``, but a point's copies are left out with it."""
        return self._converted(self.solver.leave_points_out())

    def keep_means_only(self) -> None:
        self.solver.keep_means_only()

    def describe(self) -> str:
        words = self.hyperparameters.describe()
        return f"{words}, on the target's logarithm" if self.settings.takes_logarithm else words

    def to_record(self) -> ModelRecord:
        values = {
            "kind": self.KIND,
            "logarithm": self.settings.takes_logarithm,
            "factor": self.factor,
        }
        tensors = {} if self.settings.tails is None else self.settings.tails._asdict()
        return self.hyperparameters.to_record() | ModelRecord(values, tensors)

    @classmethod
    def from_record(cls, record: ModelRecord, support: SupportSet) -> Self:
        tails = Tails(**record.tensors) if record.tensors else None
        settings = RidgeSettings(
            Hyperparameters.from_record(record), record.values["logarithm"], tails
        )
        return cls(support, settings, record.values["factor"])

    def _with_tails(self, query: Tensor, own: Tensor) -> Prediction:
        """The solver's ``own`` means with any tails, and the variance that the change adds."""
        tails = self.settings.tails
        doubt = own.new_zeros(len(own))
        if tails is None or not (is_far := (tails.clamped(query) != query).any(1)).any():
            return Prediction(own, doubt)
        far = query[is_far]
        trend = tails.trend(far)
        if self.settings.takes_logarithm:  # far out, the target itself grows only linearly
            followed = trend.clamp(-EXPONENTIAL, EXPONENTIAL)
            trend = followed + trend.sign() * (trend - followed).abs().log1p()
        mean = own.clone()
        mean[is_far] = own[is_far].lerp(
            self.solver.mean(tails.clamped(far)) + trend, tails.share(far)
        )
        if self.hyperparameters.covariance != LINEAR:  # whose variance already grows without end
            squares = (mean - own).square() * (1 - tails.trust)
            ratios = squares / self.solver.signal_variances
            doubt = ratios.where(self.support.target_factors > 0, 0).mean(1)
        return Prediction(mean, doubt)

    def _fit_factor(self) -> float:
        support = self.support
        if support.has_classes:
            return fit_temperature(self.solver, self.solver.hold_out())[0]
        if not self.settings.takes_logarithm:
            return 1.0
        medians = self._exponentials(self.solver.leave_points_out().mean)
        return float(support.average(support.y + _shift(support)) / support.average(medians))

    def _converted(self, prediction: Prediction) -> Prediction:
        mean = self._converted_mean(prediction.mean)
        if not self.settings.takes_logarithm:
            return Prediction(mean, prediction.variance)
        slopes = self._exponentials(prediction.mean)[:, 0]
        return Prediction(mean, prediction.variance * (slopes / self.support.y.max()).square())

    def _converted_mean(self, mean: Tensor) -> Tensor:
        if self.support.has_classes:
            return (mean / self.factor).softmax(1)
        if self.settings.takes_logarithm:
            return self.factor * self._exponentials(mean) - _shift(self.support)
        return mean

    def _exponentials(self, logarithms: Tensor) -> Tensor:
        """Undo the logarithm, of values that are first kept near the examples' range."""
        least, largest = self.solver.support.y.aminmax()
        margin = OVERSHOOT * (largest - least)
        return logarithms.clamp(least - margin, largest + margin).exp()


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
