"""A trained run's own head, behind the interface of ``Process``."""

import torch
from torch import Tensor

from fastvrf.estimators.core.encoders import RunEncoder
from fastvrf.estimators.core.gaussian_process import Prediction
from fastvrf.estimators.core.support import Support

ONE_BY_ONE = 100  # each point left out costs a solve, so larger supports are left out by tenths


class RunHead:
    def __init__(self, support: Support, encoder: RunEncoder) -> None:
        self.support, self.encoder = support, encoder
        self.folds = len(support.y) if len(support.y) <= ONE_BY_ONE else 10
        self.scheme = "leave-one-out" if self.folds == len(support.y) else "ten-fold"

    def mean(self, query: Tensor) -> Tensor:
        return self.predict(query).mean

    def predict(self, query: Tensor) -> Prediction:
        return self._predict(torch.ones(len(self.support.y), dtype=torch.bool), query)

    def hold_out(self) -> Prediction:
        """Neighbouring rows go to different folds, so that no fold takes a whole class."""
        points = self.support.points
        folds = torch.arange(len(points)) % self.folds
        mean, variance = torch.zeros_like(self.support.targets), points.new_ones(len(points))
        repeated = self.support.copies > 1  # a head takes no weights, so it misses no one copy
        if repeated.any():
            mean[repeated], variance[repeated] = self.predict(points[repeated])
        single = self.support.has_peer & ~repeated
        for fold in folds[single].unique():
            out = (folds == fold) & single
            mean[out], variance[out] = self._predict(~out, points[out])
        return Prediction(mean, variance)

    def keep_means_only(self) -> None:
        """It keeps nothing else."""

    def _predict(self, rows: Tensor, query: Tensor) -> Prediction:
        return Prediction(
            *self.encoder.solve(self.support.points[rows], self.support.targets[rows], query)
        )
