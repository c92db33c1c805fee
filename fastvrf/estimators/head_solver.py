"""The solver that leaves the predictions to a trained run's own head."""

from typing import Self

import torch
from torch import Tensor

from fastvrf.estimators.record import ModelRecord
from fastvrf.estimators.run_head import RunHead
from fastvrf.estimators.solver import Prediction, Solver
from fastvrf.estimators.support_set import SupportSet

ONE_BY_ONE = 100  # each point left out costs a solve, so larger supports are left out by tenths


class HeadSolver(Solver):
    """Gives the head the whole support set with every block of queries."""

    takes_weights = False
    has_trained_logits = True

    def __init__(self, support: SupportSet, head: RunHead) -> None:
        self.support = support
        self.head = head
        self.hyperparameters = None
        self.has_trained_variance = head.has_variance
        self.folds = len(support) if len(support) <= ONE_BY_ONE else 10
        self.validation_scheme = "leave-one-out" if self.folds == len(support) else "ten-fold"

    def predict(self, query: Tensor) -> Prediction:
        return self._predict_from(torch.ones(len(self.support), dtype=torch.bool), query)

    def mean(self, query: Tensor) -> Tensor:
        return self.predict(query).mean

    def hold_out(self) -> Prediction:
        """Predict each fold from the others. Adjacent points, often of one class, are split up."""
        points = self.support.points
        mean = torch.zeros_like(self.support.targets)
        variance = points.new_ones(len(points))
        repeated = self.support.copies > 1  # a head takes no weights, so it misses no one copy
        if repeated.any():
            mean[repeated], variance[repeated] = self.predict(points[repeated])
        single = self.support.has_peer & ~repeated
        folds = torch.arange(len(points)) % self.folds
        for fold in folds[single].unique():
            left_out = (folds == fold) & single
            mean[left_out], variance[left_out] = self._predict_from(~left_out, points[left_out])
        return Prediction(mean, variance)

    def keep_means_only(self) -> None:
        """Do nothing, since it holds no factor."""

    def scaled(self, features: Tensor) -> Tensor:
        return features

    def to_record(self) -> ModelRecord:
        return ModelRecord({"settings": None}) | self.support.to_record()

    @classmethod
    def from_record(cls, record: ModelRecord, head: RunHead | None) -> Self:
        assert head is not None
        return cls(SupportSet.from_record(record), head)

    def _predict_from(self, rows: Tensor, query: Tensor) -> Prediction:
        """Predict from the support's points that the mask ``rows`` selects."""
        support = self.support
        return Prediction(*self.head.predict(support.points[rows], support.targets[rows], query))
