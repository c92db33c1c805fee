"""The ``Solver`` protocol: what an estimator asks of whatever predicts from its support set."""

import copy
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

from torch import Tensor

from fastvrf.estimators.hyperparameters import Hyperparameters
from fastvrf.estimators.record import ModelRecord
from fastvrf.estimators.run_head import RunHead
from fastvrf.estimators.support_set import SupportSet
from fastvrf.tables.schema import Widening

QUERY_BLOCK = 1024  # queries at a time, which bounds the memory of their gram


class Prediction(NamedTuple):
    """A solver's answer, before calibration."""

    mean: Tensor  # [m, C]: each class's score, or each output
    variance: Tensor  # [m], of an observation, up to a factor that calibration finds


class Solver(Protocol):
    """A model that is fitted to a support set. Queries are float64 features ``[m, d]``.

    A solver inherits from this class, and is entered in ``solver_choice.py``. The defaults here
    suit one that keeps every example, and that nothing was trained for.
    """

    support: SupportSet  # the examples, or a random sample of them
    hyperparameters: Hyperparameters | None  # None if it is no Gaussian process
    validation_scheme: str  # how hold_out leaves examples out, in words for the user
    takes_weights: bool = True
    has_trained_logits: bool = False  # its scores need no temperature, until examples say so
    has_trained_variance: bool = False  # likewise, its variance needs no factor

    def predict(self, query: Tensor) -> Prediction:
        """The mean and the variance at each query."""

    def mean(self, query: Tensor) -> Tensor:
        """The mean alone, ``[m, C]``, which may be much cheaper."""

    def hold_out(self) -> Prediction:
        """Predict one row of each point of ``support`` from the others; see ``validated``."""

    def keep_means_only(self) -> None:
        """Free the memory that only ``predict`` and ``hold_out`` need."""

    def scaled(self, features: Tensor) -> Tensor:
        """The features in the space where the solver measures distance."""

    def to_record(self) -> ModelRecord:
        """All that ``from_record`` needs. It holds no factor, which is computed again."""

    @classmethod
    def from_record(cls, record: ModelRecord, head: RunHead | None) -> Self:
        """The solver that gave this record. ``head`` is that of the model's encoder."""

    def extended(
        self, more: SupportSet, class_numbers: Tensor | None, fit: Callable[[SupportSet], "Solver"]
    ) -> "Solver":
        """A new solver that has also learned ``more``. This one stays as it is.

        Args:
            more: the new examples.
            class_numbers: the number that each old class has in ``more``; None for regression.
            fit: chooses and fits a solver from scratch.
        """
        return fit(self.support.renumbered(class_numbers).merged(more))

    def widened(self, widening: Widening) -> "Solver":
        """A copy whose examples have more features. It is good only for calling ``extended``."""
        other = copy.copy(self)
        other.support = self.support.widened(widening)
        return other

    def can_leave_out(self) -> Tensor:
        """Which points have a row that the other rows can predict, ``[n]``."""
        return self.support.can_leave_out

    def validated(self) -> Tensor:
        """Which of the predictions of ``hold_out`` are valid, ``[n]``."""
        return self.can_leave_out()

    def learned_lengthscales(self) -> float:
        """How many lengthscales were fitted to the examples, apart from a common one."""
        return self.hyperparameters.lengthscales if self.hyperparameters else 0

    def describe(self) -> dict[str, float]:
        """Each of its Gaussian processes in words, and that one's share in the predictions."""
        return {self.hyperparameters.describe(): 1.0} if self.hyperparameters else {}

    def class_totals(self) -> Tensor:
        """The total weight of each class's examples, ``[C]``."""
        return self.support.y.bincount(self.support.totals)

    def known_points(self) -> Tensor:
        """All the examples that it keeps, scaled."""
        return self.scaled(self.support.points)
