"""The support set: the encoded examples, in no order, and with equal ones merged."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fastvrf.errors import InputError
from fastvrf.estimators.record import ModelRecord
from fastvrf.tables.rounding import varies
from fastvrf.tables.schema import Widening

# The origins of points that are no row of the latest call.
EARLIER = -1
CLASS_NAME = -2


@dataclass(frozen=True, eq=False)
class SupportSet:
    """n distinct points, each of which stands for one or more equal rows."""

    points: Tensor  # float64 [n, d]
    y: Tensor  # class numbers, int64 [n], or real targets, float64 [n, C]
    weights: Tensor  # float64 [n], positive, with a mean of 1
    copies: Tensor  # float64 [n]: how many rows each point stands for
    totals: Tensor  # float64 [n]: the sum of those rows' weights, as they were given
    origins: Tensor  # int64 [n]: the number of each point's first row, EARLIER or CLASS_NAME

    def __len__(self) -> int:
        return len(self.y)

    @property
    def has_classes(self) -> bool:
        return not self.y.is_floating_point()

    @property
    def targets(self) -> Tensor:
        """The one-hot or real targets, ``[n, C]``."""
        return F.one_hot(self.y).double() if self.has_classes else self.y

    @property
    def prior_mean(self) -> Tensor:
        """What is predicted far from every point, ``[C]``."""
        if not self.has_classes:
            return self.average(self.y)
        classes = int(self.y.max()) + 1
        return self.weights.new_full((classes,), 1 / classes)

    @property
    def target_factors(self) -> Tensor:
        """The factors that give each real target a variance of 1, or all classes on average."""
        if self.has_classes:
            return (self.prior_mean * (1 - self.prior_mean)).clamp(min=1e-12).rsqrt()
        variance = self.variance(self.y)
        return torch.where(variance > 0, variance.rsqrt(), 0)

    @property
    def standardized_targets(self) -> Tensor:
        return (self.targets - self.prior_mean) * self.target_factors

    @property
    def row_weights(self) -> Tensor:
        """The weight of one of each point's rows, over the mean of all rows."""
        return self.weights / self.copies * self.copies.mean()

    @property
    def counts(self) -> Tensor:
        """How many observations each point is. A whole table that came twice counts once."""
        return self.row_weights * self.taken_once().copies

    @property
    def is_class_name(self) -> Tensor:
        """Which points are the name of a class, and no example that was given."""
        return self.origins == CLASS_NAME

    @property
    def can_leave_out(self) -> Tensor:
        """Which points have a row that the other rows can predict: not a class's only one."""
        if not self.has_classes:
            return self.has_peer | (self.copies > 1)
        is_example = ~self.is_class_name
        shares_class = self.y.bincount(is_example.double())[self.y] > 1
        return is_example & (shares_class | (self.copies > 1))

    @property
    def has_peer(self) -> Tensor:
        """Which points share their class with another point. Real targets count as one class."""
        if self.has_classes:
            return self.y.bincount()[self.y] > 1
        return torch.full((len(self),), len(self) > 1)

    def average(self, values: Tensor) -> Tensor:
        """The weighted mean of each column of ``[n, k]`` values."""
        return self.weights @ values / len(values)

    def variance(self, values: Tensor) -> Tensor:
        """The weighted variance of each column; exactly 0 if it is constant but for rounding."""
        shifted = values - values[0]
        squares = shifted.sub_(self.average(shifted)).square_()
        return self.average(squares).where(varies(values), 0)

    def rows(self, rows: Tensor | slice) -> "SupportSet":
        """Some of the points, which keep their class numbers, copies and totals."""
        return _from_totals(
            self.points[rows],
            self.y[rows],
            self.copies[rows],
            self.totals[rows],
            self.origins[rows],
        )

    def subsample(self, rows: Tensor) -> "SupportSet":
        """Some of the points as a problem of their own: one row each, with classes renumbered."""
        y = self.y[rows]
        if self.has_classes:
            y = y.unique(return_inverse=True)[1]
        weights = self.weights[rows] / self.weights[rows].mean()
        copies = torch.ones_like(weights)
        origins = torch.full((len(y),), EARLIER)
        return SupportSet(self.points[rows], y, weights, copies, weights, origins)

    def joined(self, other: "SupportSet") -> "SupportSet":
        """The points of both, with no merging of equal ones."""
        return _from_totals(
            torch.cat([self.points, other.points]),
            torch.cat([self.y, other.y]),
            torch.cat([self.copies, other.copies]),
            torch.cat([self.totals, other.totals]),
            torch.cat([self.origins, other.origins]),
        )

    def merged(self, later: "SupportSet") -> "SupportSet":
        """The examples of both, as if they had come in one call. Class names are left out."""
        both = self.as_earlier().joined(later)
        merged, _ = _merge_equal_points(both.rows(~both.is_class_name))
        return merged

    def appended(self, later: "SupportSet") -> "SupportSet":
        """Like ``merged``, but all these points keep their places, and the new ones follow."""
        merged, first_places = _merge_equal_points(self.as_earlier().joined(later))
        return merged.rows(first_places.argsort())

    def taken_once(self) -> "SupportSet":
        """The same points with one copy of the table, if all its rows came equally many times."""
        return replace(self, copies=self.copies / int(np.gcd.reduce(self.copies.long().numpy())))

    def as_earlier(self) -> "SupportSet":
        """The same points, marked as rows of an earlier call."""
        return replace(self, origins=self.origins.clamp(max=EARLIER))

    def renumbered(self, class_numbers: Tensor | None) -> "SupportSet":
        """The same points, with class i now numbered ``class_numbers[i]``. None changes nothing."""
        return self if class_numbers is None else replace(self, y=class_numbers[self.y])

    def widened(self, widening: Widening) -> "SupportSet":
        """The same points, with the features that further examples have brought."""
        return replace(self, points=torch.from_numpy(widening.points(self.points.numpy())))

    def to_record(self) -> ModelRecord:
        tensors = {
            "points": self.points,
            "y": self.y,
            "weights": self.weights,
            "counts": self.copies,
            "sums": self.totals,
            "origins": self.as_earlier().origins,
        }
        return ModelRecord(tensors=tensors)

    @classmethod
    def from_record(cls, record: ModelRecord) -> "SupportSet":
        tensors = record.tensors
        return cls(
            points=tensors["points"],
            y=tensors["y"],
            weights=tensors["weights"],
            copies=tensors["counts"],
            totals=tensors["sums"],
            origins=tensors["origins"],
        )


def merge_examples(
    points: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    copies: np.ndarray | None = None,
    origins: np.ndarray | None = None,
) -> SupportSet:
    """Make a support set, in which equal examples are one point with the sum of their weights.

    A weight never counts as further rows, or a heavy row would validate itself.

    Args:
        points: the examples' features, ``[n, d]``.
        y: class numbers ``[n]``, or real targets ``[n]`` or ``[n, C]``.
        weights: ``[n]``, above 0; by default all 1.
        copies: how many rows each example stands for already; by default one.
        origins: the number of each example's row; by default its place here.
    """
    labels = y.reshape(len(y), -1)
    table = np.hstack([labels, points], dtype=np.float64)
    if not (np.abs(table) < 1e100).all():
        raise InputError("the examples' features and targets must be finite, and below 1e100")
    table, first_rows, point_of_row = np.unique(
        table, axis=0, return_index=True, return_inverse=True
    )
    totals = np.bincount(point_of_row.ravel(), weights).astype(np.float64)
    counts = np.bincount(point_of_row.ravel(), copies)
    targets, features = torch.from_numpy(table).tensor_split([labels.shape[1]], 1)
    return _from_totals(
        features.contiguous(),
        targets[:, 0].long() if y.dtype.kind == "i" else targets.contiguous(),
        torch.from_numpy(counts).double(),
        torch.from_numpy(totals),
        torch.from_numpy(first_rows if origins is None else origins[first_rows]),
    )


def _merge_equal_points(support: SupportSet) -> tuple[SupportSet, Tensor]:
    """The support set with equal points merged, and the place where each of them first was."""
    merged = merge_examples(
        support.points.numpy(), support.y.numpy(), support.totals.numpy(), support.copies.numpy()
    )
    first_places = merged.origins
    return replace(merged, origins=support.origins[first_places]), first_places


def _from_totals(
    points: Tensor, y: Tensor, copies: Tensor, totals: Tensor, origins: Tensor
) -> SupportSet:
    """A support set whose weights are the totals over their mean."""
    return SupportSet(points, y, totals / totals.mean(), copies, totals, origins)
