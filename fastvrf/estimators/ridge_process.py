"""Exact Gaussian process regressions, on classes or on targets, as members of an average."""

from dataclasses import dataclass
from typing import ClassVar, Self

from torch import Tensor

from fastvrf.estimators.calibration import fit_temperature
from fastvrf.estimators.exact_solver import ExactSolver
from fastvrf.estimators.extrapolation import Extrapolation
from fastvrf.estimators.hyperparameters import LINEAR, Hyperparameters
from fastvrf.estimators.record import ModelRecord
from fastvrf.estimators.solver import Prediction
from fastvrf.estimators.support_set import SupportSet


@dataclass(frozen=True, eq=False)
class RidgeProcess:
    """The base of each ``Member`` that is one ``ExactSolver``."""

    KIND: ClassVar[str] = "ridge"

    solver: ExactSolver

    @property
    def hyperparameters(self) -> Hyperparameters:
        return self.solver.hyperparameters

    def keep_means_only(self) -> None:
        self.solver.keep_means_only()

    def describe(self) -> str:
        return self.hyperparameters.describe()

    def to_record(self) -> ModelRecord:
        """Subclasses replace the values ``logarithm`` and ``factor`` where they use them."""
        values = {"kind": self.KIND, "logarithm": False, "factor": 1.0}
        return self.hyperparameters.to_record() | ModelRecord(values)


@dataclass(frozen=True, eq=False)
class OneHotProcess(RidgeProcess):
    """A ``Member`` that fits one-hot classes, and whose means are their probabilities."""

    temperature: float

    @classmethod
    def fit(cls, support: SupportSet, hyperparameters: Hyperparameters) -> Self:
        solver = ExactSolver(support, hyperparameters)
        temperature, _ = fit_temperature(solver, solver.hold_out())
        return cls(solver, temperature)

    def refitted(self, support: SupportSet) -> Self:
        return self.fit(support, self.hyperparameters)

    def predict(self, query: Tensor) -> Prediction:
        scores, variance = self.solver.predict(query)
        return Prediction(self._probabilities(scores), variance)

    def mean(self, query: Tensor) -> Tensor:
        return self._probabilities(self.solver.mean(query))

    def hold_out(self) -> Prediction:
        scores, variance = self.solver.hold_out()
        return Prediction(self._probabilities(scores), variance)

    def to_record(self) -> ModelRecord:
        return super().to_record() | ModelRecord({"factor": self.temperature})

    @classmethod
    def from_record(cls, record: ModelRecord, support: SupportSet) -> Self:
        solver = ExactSolver(support, Hyperparameters.from_record(record))
        return cls(solver, float(record.values["factor"]))

    def _probabilities(self, scores: Tensor) -> Tensor:
        return (scores / self.temperature).softmax(1)


@dataclass(frozen=True, eq=False)
class TargetProcess(RidgeProcess):
    """A ``Member`` that fits real targets, and may follow a line beyond the examples' range."""

    support: SupportSet  # with the targets as they were given, whatever the solver fits
    extrapolation: Extrapolation | None

    @classmethod
    def fit(
        cls,
        support: SupportSet,
        hyperparameters: Hyperparameters,
        extrapolation: Extrapolation | None = None,
    ) -> Self:
        return cls(ExactSolver(support, hyperparameters), support, extrapolation)

    def refitted(self, support: SupportSet) -> Self:
        return self.fit(support, self.hyperparameters, self.extrapolation)

    def predict(self, query: Tensor) -> Prediction:
        own, variance = self.solver.predict(query)
        mean = self._extrapolated(query, own)
        return Prediction(mean, variance + self._extrapolation_variance(mean - own))

    def mean(self, query: Tensor) -> Tensor:
        return self._extrapolated(query, self.solver.mean(query))

    def hold_out(self) -> Prediction:
        return self.solver.hold_out()

    def leave_points_out(self) -> Prediction:
        """Like ``hold_out``, but a point's copies are left out with it."""
        return self.solver.leave_points_out()

    def to_record(self) -> ModelRecord:
        tensors = {} if self.extrapolation is None else self.extrapolation._asdict()
        return super().to_record() | ModelRecord(tensors=tensors)

    @classmethod
    def from_record(cls, record: ModelRecord, support: SupportSet) -> Self:
        return cls.fit(support, Hyperparameters.from_record(record), stored_extrapolation(record))

    def _extrapolated(self, query: Tensor, own: Tensor) -> Tensor:
        """The solver's ``own`` means, with those of far queries moved towards the line."""
        far = None if self.extrapolation is None else self.extrapolation.far_queries(query)
        if far is None:
            return own
        line = self.solver.mean(far.clamped) + self._followed(far.trend)
        mean = own.clone()
        mean[far.rows] = own[far.rows].lerp(line, far.share)
        return mean

    def _followed(self, trend: Tensor) -> Tensor:
        """The part of the line's trend that the means follow."""
        return trend

    def _extrapolation_variance(self, change: Tensor) -> Tensor:
        """The variance ``[m]`` that comes of changing the solver's means by ``[m, C]``."""
        is_linear = self.hyperparameters.covariance == LINEAR  # its variance grows without end
        if self.extrapolation is None or is_linear or not change.any():
            return change.new_zeros(len(change))
        squares = change.square() * (1 - self.extrapolation.trust)
        ratios = squares / self.solver.signal_variances
        return ratios.where(self.support.target_factors > 0, 0).mean(1)


def stored_extrapolation(record: ModelRecord) -> Extrapolation | None:
    """The extrapolation in the record of a ``TargetProcess``, if it has one."""
    return Extrapolation(**record.tensors) if record.tensors else None
