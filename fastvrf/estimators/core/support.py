"""The examples that are learned from, in no order, and with equal ones merged."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fastvrf.errors import InputError

MAX_EXACT = 16_384  # distinct examples: the exact process holds float64 matrices of this squared
MAX_EXAMPLES = 1_000_000  # in one call, whose time is linear in them
MAX_CLASSES = 16_384


class Support(NamedTuple):
    points: Tensor  # float64 [n, d]
    y: Tensor  # class numbers, int64 [n], or real targets, float64 [n, C]
    weights: Tensor  # float64 [n], positive, with a mean of 1
    counts: Tensor | None = None  # of each point's rows. Only fitting needs them: files lack them
    sums: Tensor | None = None  # the weights as they were given; likewise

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
    def copies(self) -> Tensor:
        """How many rows each point stands for, float64 ``[n]``."""
        return torch.ones_like(self.weights) if self.counts is None else self.counts

    @property
    def totals(self) -> Tensor:
        """The weights on the scale of those that were given, float64 ``[n]``."""
        return self.weights * self.copies.mean() if self.sums is None else self.sums

    @property
    def row_weights(self) -> Tensor:
        """The weight of one of each point's rows, over the mean of all rows."""
        return self.weights / self.copies * self.copies.mean()

    @property
    def can_leave_out(self) -> Tensor:
        """Which points have a row that the other rows can predict: not a class's only one."""
        return self.has_peer | (self.copies > 1)

    @property
    def has_peer(self) -> Tensor:
        """Which points share their class with another point."""
        if self.has_classes:
            return self.y.bincount()[self.y] > 1
        return torch.full((len(self.y),), len(self.y) > 1)

    def average(self, values: Tensor) -> Tensor:
        return self.weights @ values / len(values)

    def variance(self, values: Tensor) -> Tensor:
        """Of each column; exactly 0 for one that is constant but for rounding."""
        moved = values - values[0]
        return self.average(moved.sub_(self.average(moved)).square_()).where(_varies(values), 0)

    def rows(self, rows: Tensor | slice) -> "Support":
        """Some points, which keep their class numbers and their totals."""
        return _of_totals(self.points[rows], self.y[rows], self.copies[rows], self.totals[rows])

    def joined(self, other: "Support") -> "Support":
        """With no merging of equal points."""
        fields = ((part.points, part.y, part.copies, part.totals) for part in (self, other))
        return _of_totals(*map(torch.cat, zip(*fields, strict=True)))

    def renumbered(self, numbers: Tensor) -> "Support":
        return self._replace(y=numbers[self.y])

    def take(self, rows: Tensor) -> "Support":
        y = self.y[rows].unique(return_inverse=True)[1] if self.has_classes else self.y[rows]
        return Support(self.points[rows], y, self.weights[rows] / self.weights[rows].mean())


def _of_totals(points: Tensor, y: Tensor, counts: Tensor, totals: Tensor) -> Support:
    return Support(points, y, totals / totals.mean(), counts, totals)


def _varies(values: Tensor) -> Tensor:
    """Which columns span more than the rounding of float64 or, if they came in it, of float32."""
    low, high = values.aminmax(dim=0)
    varies = (high - low > 5e-7 * high.abs()) & (high.maximum(-low) >= 1e-13)
    doubtful = ~varies
    values, low, high = values[:, doubtful], low[doubtful], high[doubtful]
    single = (values.float() == values).all(0) & (values.round() != values).any(0)
    # What is left of 0.1 + 0.2 - 0.3 has few digits, unlike a quantity that is merely small.
    residue = ((values.abs() < 1e-13) & (values % 2.0**-60 == 0)).all(0)
    varies[doubtful] = (high - low > torch.where(single, 5e-7, 2e-14) * high.abs()) & ~residue
    return varies


def gather(
    points: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    rows: np.ndarray | None = None,
) -> Support:
    """Equal examples become one with the sum of their weights, which predicts the same.

    Weights count as rows only if all are whole. Otherwise a heavy row would validate itself.
    ``rows`` says how many each example stands for already.
    """
    columns = y.reshape(len(y), -1)
    table = np.hstack([columns, points], dtype=np.float64)
    if not (np.abs(table) < 1e100).all():
        raise InputError("the examples' features and targets must be finite, and below 1e100")
    table, places = np.unique(table, axis=0, return_inverse=True)
    sums = np.bincount(places.ravel(), weights).astype(np.float64)
    whole = weights is None or not (weights % 1).any()
    counts = sums if whole else np.bincount(places.ravel(), rows)
    targets, features = torch.from_numpy(table).tensor_split([columns.shape[1]], 1)
    targets = targets[:, 0].long() if y.dtype.kind == "i" else targets.contiguous()
    copies, totals = torch.from_numpy(counts).double(), torch.from_numpy(sums)
    return _of_totals(features.contiguous(), targets, copies, totals)


def require_few(examples: int, name: object) -> None:
    if examples > MAX_EXAMPLES:
        raise InputError(
            f"{name} has more than {MAX_EXAMPLES:,} examples, the limit; use fewer, or "
            "give an estimator the rest by partial_fit"
        )


def require_few_classes(classes: int) -> None:
    if classes > MAX_CLASSES:
        raise InputError(f"there are {classes:,} classes, and the limit is {MAX_CLASSES:,}")
