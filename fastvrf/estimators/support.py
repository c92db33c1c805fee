"""The examples that are learned from, in a form that forgets their order and their repeats."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fastvrf.data.errors import InputError

MAX_EXAMPLES = 10_000  # fitting holds about three float64 matrices of this size squared


class Support(NamedTuple):
    points: Tensor  # float64 [n, d]
    y: Tensor  # class numbers, int64 [n] in rising order, or real targets, float64 [n, C]
    weights: Tensor  # float64 [n], positive, with a mean of 1

    @property
    def has_classes(self) -> bool:
        return not self.y.is_floating_point()

    @property
    def targets(self) -> Tensor:
        """One-hot or real, ``[n, C]``."""
        return F.one_hot(self.y).double() if self.has_classes else self.y

    @property
    def prior_mean(self) -> Tensor:
        """What is predicted far from every point, ``[C]``."""
        if not self.has_classes:
            return self.average(self.y)
        classes = int(self.y.max()) + 1
        return self.weights.new_full((classes,), 1 / classes)

    @property
    def has_peer(self) -> Tensor:
        """Which points can be predicted from the others: not the only example of a class."""
        if self.has_classes:
            return self.y.bincount()[self.y] > 1
        return torch.full((len(self.y),), len(self.y) > 1)

    def average(self, values: Tensor) -> Tensor:
        return self.weights @ values / len(values)

    def variance(self, values: Tensor) -> Tensor:
        """Of each column; exactly 0 for a constant one."""
        values = values - values[0]
        return self.average((values - self.average(values)).square())

    def take(self, rows: Tensor) -> "Support":
        y = self.y[rows].unique(return_inverse=True)[1] if self.has_classes else self.y[rows]
        return Support(self.points[rows], y, self.weights[rows] / self.weights[rows].mean())


def gather(points: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> Support:
    """Equal examples become one with the sum of their weights, so that none validates itself."""
    columns = y.reshape(len(y), -1)
    table = np.hstack([columns, points], dtype=np.float64)
    if not (np.abs(table) < 1e100).all():
        raise InputError("the examples' features and targets must be finite, and below 1e100")
    table, places = np.unique(table, axis=0, return_inverse=True)
    sums = np.bincount(places.ravel(), weights)
    targets, features = torch.from_numpy(table).tensor_split([columns.shape[1]], 1)
    targets = targets[:, 0].long() if y.dtype.kind == "i" else targets.contiguous()
    return Support(features.contiguous(), targets, torch.from_numpy(sums / sums.mean()))


def require_few(examples: int, name: object) -> None:
    if examples > MAX_EXAMPLES:
        raise InputError(f"{name} has more than {MAX_EXAMPLES:,} examples, the limit; use fewer")
