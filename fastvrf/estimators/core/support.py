"""The examples that are learned from, in no order, and with equal ones merged."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fastvrf.errors import InputError

MAX_EXACT = 16_384  # distinct examples: the exact process holds float64 matrices of this squared
MAX_EXAMPLES = 1_000_000  # in one call, whose time is linear in them
MAX_CLASSES = MAX_WIDTH = 16_384  # the latter for files
MAX_NUMBERS = 2**28  # of a file, a table or a sparse matrix, which can hide how many they make
EARLIER, CLASS_NAME = -1, -2  # the origins of points that are no row of the latest call


class Support(NamedTuple):
    points: Tensor  # float64 [n, d]
    y: Tensor  # class numbers, int64 [n], or real targets, float64 [n, C]
    weights: Tensor  # float64 [n], positive, with a mean of 1
    counts: Tensor | None = None  # of each point's rows. Files before format 4 lack them
    sums: Tensor | None = None  # the weights as they were given; likewise
    firsts: Tensor | None = None  # see ``origins``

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
    def units(self) -> Tensor:
        """The factors that give each real target a variance of 1, or all classes on average."""
        if self.has_classes:
            return (self.prior_mean * (1 - self.prior_mean)).clamp(min=1e-12).rsqrt()
        variance = self.variance(self.y)
        return torch.where(variance > 0, variance.rsqrt(), 0)

    @property
    def standard_targets(self) -> Tensor:
        return (self.targets - self.prior_mean) * self.units

    @property
    def copies(self) -> Tensor:
        """How many rows each point stands for, float64 ``[n]``."""
        return torch.ones_like(self.weights) if self.counts is None else self.counts

    @property
    def totals(self) -> Tensor:
        """The weights on the scale of those that were given, float64 ``[n]``."""
        return self.weights * self.copies.mean() if self.sums is None else self.sums

    @property
    def origins(self) -> Tensor:
        """The number of each point's first row, or ``EARLIER``, or ``CLASS_NAME``."""
        return torch.full((len(self.y),), EARLIER) if self.firsts is None else self.firsts

    @property
    def row_weights(self) -> Tensor:
        """The weight of one of each point's rows, over the mean of all rows."""
        return self.weights / self.copies * self.copies.mean()

    @property
    def can_leave_out(self) -> Tensor:
        """Which points have a row that the other rows can predict: not a class's only one."""
        if not self.has_classes:
            return self.has_peer | (self.copies > 1)
        examples = self.origins != CLASS_NAME
        peers = self.y.bincount(examples.double())[self.y] > 1
        return examples & (peers | (self.copies > 1))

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
        return self.average(moved.sub_(self.average(moved)).square_()).where(varies(values), 0)

    def rows(self, rows: Tensor | slice) -> "Support":
        """Some points, which keep their class numbers and their totals."""
        return _of_totals(*(field[rows] for field in self._given()))

    def joined(self, other: "Support") -> "Support":
        """With no merging of equal points."""
        return _of_totals(*map(torch.cat, zip(self._given(), other._given(), strict=True)))

    def merged(self, other: "Support") -> "Support":
        """The examples of both, as if they had come in one call."""
        both = self.aged().joined(other)
        points, y, copies, totals, origins = both.rows(both.origins != CLASS_NAME)._given()
        return gather(*(field.numpy() for field in (points, y, totals, copies, origins)))

    def aged(self) -> "Support":
        """As a later call finds it."""
        return self._replace(firsts=self.origins.clamp(max=EARLIER))

    def renumbered(self, numbers: Tensor) -> "Support":
        return self._replace(y=numbers[self.y])

    def take(self, rows: Tensor) -> "Support":
        y = self.y[rows].unique(return_inverse=True)[1] if self.has_classes else self.y[rows]
        return Support(self.points[rows], y, self.weights[rows] / self.weights[rows].mean())

    def _given(self) -> tuple[Tensor, ...]:
        return self.points, self.y, self.copies, self.totals, self.origins


def _of_totals(
    points: Tensor, y: Tensor, counts: Tensor, totals: Tensor, origins: Tensor
) -> Support:
    return Support(points, y, totals / totals.mean(), counts, totals, origins)


def varies(values: Tensor) -> Tensor:
    """Which columns span more than the rounding of float64 or, if they came in it, of float32."""
    low, high = values.aminmax(dim=0)
    wide = (high - low > 5e-7 * high.abs()) & (high.maximum(-low) >= 1e-13)
    doubtful = ~wide
    values, low, high = values[:, doubtful], low[doubtful], high[doubtful]
    single = (values.float() == values).all(0) & (values.round() != values).any(0)
    # What is left of 0.1 + 0.2 - 0.3 has few digits, unlike a quantity that is merely small.
    residue = ((values.abs() < 1e-13) & (values % 2.0**-60 == 0)).all(0)
    wide[doubtful] = (high - low > torch.where(single, 5e-7, 2e-14) * high.abs()) & ~residue
    return wide


def gather(
    points: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    rows: np.ndarray | None = None,
    origins: np.ndarray | None = None,
) -> Support:
    """Equal examples become one with the sum of their weights, which predicts the same.

    Weights count as rows only if all are whole. Otherwise a heavy row would validate itself.
    ``rows`` says how many each example stands for already.
    """
    columns = y.reshape(len(y), -1)
    table = np.hstack([columns, points], dtype=np.float64)
    if not (np.abs(table) < 1e100).all():
        raise InputError("the examples' features and targets must be finite, and below 1e100")
    table, firsts, places = np.unique(table, axis=0, return_index=True, return_inverse=True)
    sums = np.bincount(places.ravel(), weights).astype(np.float64)
    whole = weights is None or not (weights % 1).any()
    counts = sums if whole else np.bincount(places.ravel(), rows)
    targets, features = torch.from_numpy(table).tensor_split([columns.shape[1]], 1)
    targets = targets[:, 0].long() if y.dtype.kind == "i" else targets.contiguous()
    copies, totals = torch.from_numpy(counts).double(), torch.from_numpy(sums)
    firsts = firsts if origins is None else origins[firsts]
    return _of_totals(features.contiguous(), targets, copies, totals, torch.from_numpy(firsts))


def require_few(examples: int, name: object) -> None:
    if examples > MAX_EXAMPLES:
        raise InputError(
            f"{name} has more than {MAX_EXAMPLES:,} examples, the limit; use fewer, or "
            "give an estimator the rest by partial_fit"
        )


def require_small(rows: int, width: int, file: object) -> None:
    require_few(rows, file)
    if width > MAX_WIDTH:
        raise InputError(f"{file} has {width:,} features, and the limit is {MAX_WIDTH:,}")
    require_few_numbers(rows, width, file)


def require_few_numbers(rows: int, width: int, name: object) -> None:
    if rows * width > MAX_NUMBERS:
        raise InputError(
            f"{name} makes more than {MAX_NUMBERS:,} numbers, the limit; use fewer rows or columns"
        )


def require_few_classes(classes: int) -> None:
    if classes > MAX_CLASSES:
        raise InputError(f"there are {classes:,} classes, and the limit is {MAX_CLASSES:,}")
