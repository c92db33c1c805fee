"""A weighted average of several exact Gaussian processes on the same support set."""

from collections.abc import Sequence
from typing import Protocol, Self

import torch
from torch import Tensor

from fastvrf.estimators.hyperparameters import Hyperparameters
from fastvrf.estimators.limits import MAX_MEMBERS
from fastvrf.estimators.log_target_process import LogTargetProcess
from fastvrf.estimators.probit_process import ProbitProcess
from fastvrf.estimators.record import ModelRecord, with_prefix
from fastvrf.estimators.ridge_process import OneHotProcess, RidgeProcess, TargetProcess
from fastvrf.estimators.run_head import RunHead
from fastvrf.estimators.solver import Prediction, Solver
from fastvrf.estimators.support_set import SupportSet

AVERAGED_PREFIX = "averaged."  # of its tensors in a record
FREEDOM = 0.75  # the degrees of freedom of a column's lengthscale, which its prior holds back


class Member(Protocol):
    """Like a ``Solver``, but its means are the classes' probabilities, or the targets."""

    @property
    def hyperparameters(self) -> Hyperparameters: ...

    def refitted(self, support: SupportSet) -> "Member":
        """A process with the same settings, on other examples."""

    def predict(self, query: Tensor) -> Prediction: ...
    def mean(self, query: Tensor) -> Tensor: ...
    def hold_out(self) -> Prediction: ...
    def keep_means_only(self) -> None: ...
    def describe(self) -> str: ...
    def to_record(self) -> ModelRecord: ...


class AveragedSolver(Solver):
    """Its scores for classes are the logarithms of the members' mean probabilities.

    Args:
        support: the examples.
        plain: the hyperparameters to report, and to measure distances by.
        members: the processes, the one with the largest share first.
        shares: of each member in the mean, ``[members]``.
        variance_factors: of each member's variance in the average's, ``[members]``.
    """

    hyperparameters: Hyperparameters
    validation_scheme = "leave-one-out"
    has_trained_logits = True

    def __init__(
        self,
        support: SupportSet,
        plain: Hyperparameters,
        members: Sequence[Member],
        shares: Tensor,
        variance_factors: Tensor,
    ) -> None:
        self.support = support
        self.hyperparameters = plain
        self.scaling = plain.scaling_for(support)
        self.members = members
        self.shares = shares
        self.variance_factors = variance_factors

    def predict(self, query: Tensor) -> Prediction:
        """The members' disagreement adds to the variance, as it shows what tuning has hidden."""
        predictions = [member.predict(query) for member in self.members]
        mean, variance = self._mixed(predictions)
        if not self.support.has_classes:
            offsets = torch.stack([each.mean - mean for each in predictions])
            variance += self.shares @ (offsets * self.support.target_factors).square().mean(2)
        return Prediction(mean, variance)

    def mean(self, query: Tensor) -> Tensor:
        return self._mixed_mean([member.mean(query) for member in self.members])

    def hold_out(self) -> Prediction:
        return self._mixed([member.hold_out() for member in self.members])

    def validated(self) -> Tensor:
        """Of classes, a whole table's copies are left out with a row, and may leave it no peer."""
        return self.support.taken_once().can_leave_out

    def keep_means_only(self) -> None:
        for member in self.members:
            member.keep_means_only()

    def scaled(self, features: Tensor) -> Tensor:
        return self.scaling(features)

    def learned_lengthscales(self) -> float:
        counts = [member.hyperparameters.lengthscales for member in self.members]
        return float(self.shares @ self.shares.new_tensor(counts)) * FREEDOM

    def describe(self) -> dict[str, float]:
        shares = self.shares.tolist()
        return {each.describe(): share for each, share in zip(self.members, shares, strict=True)}

    def to_record(self) -> ModelRecord:
        records = [member.to_record() for member in self.members]
        tensors = {"shares": self.shares, "variance_factors": self.variance_factors}
        for number, record in enumerate(records):
            tensors |= with_prefix(f"{number}.", record.tensors)
        values = {"members": [record.values for record in records]}
        own = ModelRecord(values, with_prefix(AVERAGED_PREFIX, tensors))
        return self.hyperparameters.to_record() | self.support.to_record() | own

    @classmethod
    def from_record(cls, record: ModelRecord, head: RunHead | None) -> Self:
        support = SupportSet.from_record(record)
        tensors = record.tensors_under(AVERAGED_PREFIX)
        shares, factors = tensors["shares"], tensors["variance_factors"]
        is_each_once = len(shares) == len(factors) == len(record.values["members"]) <= MAX_MEMBERS
        if not (is_each_once and (shares.sum() - 1).abs() < 1e-9 and factors.min() >= 0):
            raise ValueError("the members' shares are not those of an average")
        members: list[Member] = []
        for number, values in enumerate(record.values["members"]):
            own = ModelRecord(values, record.tensors_under(f"{AVERAGED_PREFIX}{number}."))
            members.append(_restore_member(own, support))
        plain = Hyperparameters.from_record(record)
        return cls(support, plain, members, shares, factors)

    def _mixed(self, predictions: Sequence[Prediction]) -> Prediction:
        means, variances = zip(*predictions, strict=True)
        return Prediction(self._mixed_mean(means), self.variance_factors @ torch.stack(variances))

    def _mixed_mean(self, means: Sequence[Tensor]) -> Tensor:
        mixed = torch.stack(list(means), -1) @ self.shares
        return mixed.clamp(min=1e-300).log() if self.support.has_classes else mixed


def _restore_member(record: ModelRecord, support: SupportSet) -> Member:
    """The member whose ``to_record`` gave this record."""
    kind = record.values["kind"]
    if kind == ProbitProcess.KIND:
        return ProbitProcess.from_record(record, support)
    if kind != RidgeProcess.KIND:
        raise ValueError(f"a member is of the unknown kind {kind!r}")
    if support.has_classes:
        return OneHotProcess.from_record(record, support)
    if record.values["logarithm"]:
        return LogTargetProcess.from_record(record, support)
    return TargetProcess.from_record(record, support)
