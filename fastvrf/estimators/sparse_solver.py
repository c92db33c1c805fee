"""A Gaussian process on any number of rows, in the span of a few thousand inducing points.

With K the inducing points' gram and K = L Lᵀ, a point's Nyström features are z = L⁻¹ k(·, x). The
process is ridge regression on them, which needs only the rows' sums.
"""

import copy
import math
import warnings
from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fastvrf import gp_fit
from fastvrf.engine.options import Options
from fastvrf.estimators.feature_scaling import Scaling, fit_scaling
from fastvrf.estimators.hyperparameters import Hyperparameters
from fastvrf.estimators.record import ModelRecord, with_prefix
from fastvrf.estimators.run_head import RunHead
from fastvrf.estimators.solver import Prediction, Solver
from fastvrf.estimators.support_set import SupportSet
from fastvrf.nn.ridge_sums import BLOCK_ROWS, RidgeSums
from fastvrf.ops.cholesky import factored
from fastvrf.ops.triangular import solve_triangular
from fastvrf.tables.schema import Widening

INDUCING = 6144  # points, at first
MOST_INDUCING = 8192  # with those that later rows bring
NUGGET = 1e-8  # on K's diagonal
SAMPLED = 2048  # rows that are kept, to calibrate on
NOVEL = 0.02  # the least variance that the inducing points may leave of a row that needs a new one
SPARSE_PREFIX = "sparse."  # of its tensors in a record


class SparseSolver(Solver):
    """Keeps the sums of all rows, and a random sample of them as ``support``."""

    hyperparameters: Hyperparameters
    validation_scheme = "sampled leave-one-out"
    factor: Tensor  # of the sums' system

    def __init__(self, support: SupportSet, hyperparameters: Hyperparameters) -> None:
        self.hyperparameters = hyperparameters
        self.scaling = hyperparameters.scaling_for(support)
        self.prior_mean = support.prior_mean
        self.weight_unit = float(support.totals.mean())  # later weights are divided by it too
        self.mean_row_weight = float(1 / support.copies.mean())
        self.sums = RidgeSums(0)
        self.support = support.rows(slice(0))
        self.sample_keys = torch.empty(0)
        self.rows_per_class = torch.zeros_like(self.prior_mean)
        self.weight_per_class = torch.zeros_like(self.prior_mean)

        order = torch.randperm(len(support), generator=torch.Generator().manual_seed(0))
        self._set_inducing_points(self.scaling(support.points[order[:INDUCING]]))
        others = self.scaling(support.points[order[-SAMPLED:]])
        self.novel_variance = max(NOVEL, float(self._unexplained_variance(others).quantile(0.995)))
        self._add_rows(support)

    def predict(self, query: Tensor) -> Prediction:
        within, beyond = self._latent_variances(query)
        return Prediction(self.mean(query), within + beyond + self.hyperparameters.ridge)

    def mean(self, query: Tensor) -> Tensor:
        return self.prior_mean + self.posterior_mean.predict(self.scaling(query), None).mean

    def hold_out(self) -> Prediction:
        """Leave out one row of each sampled point, in closed form by the point's leverage."""
        support = self.support
        ridge = self.hyperparameters.ridge
        blocks = [
            (self.mean(block), *self._latent_variances(block))
            for block in support.points.split(BLOCK_ROWS // 2)
        ]
        mean, within, beyond = map(torch.cat, zip(*blocks, strict=True))
        weights = support.totals / support.copies / self.weight_unit
        leverage = within * weights / ridge
        growth = 1 / (1 - leverage).clamp(min=1e-12)
        targets = self._targets(support.y)
        variance = within * growth + beyond + ridge * self.mean_row_weight / weights
        return Prediction(targets - (targets - mean) * growth[:, None], variance)

    def keep_means_only(self) -> None:
        self.factor = self.factor[:0, :0].clone()

    def scaled(self, features: Tensor) -> Tensor:
        return self.scaling(features)

    def extended(
        self, more: SupportSet, class_numbers: Tensor | None, fit: Callable[[SupportSet], Solver]
    ) -> Self:
        """Add the rows to a copy of the sums. The hyperparameters stay, so ``fit`` is not used."""
        other = copy.copy(self)
        other.sums = copy.deepcopy(self.sums)
        other.support = self.support.as_earlier()
        if class_numbers is not None:
            classes = 1 + max(int(class_numbers.max()), int(more.y.max()))
            other._renumber_classes(class_numbers, classes)
        other._scale_columns_that_now_vary(more)
        other._add_inducing_points(other.scaling(more.points))
        other._add_rows(more)
        return other

    def widened(self, widening: Widening) -> Self:
        """Add the features with a factor of 0, as constant ones. ``extended`` scales them."""
        other = copy.copy(self)
        other.support = self.support.widened(widening)
        factors = torch.from_numpy(widening.padded(self.scaling.factors.numpy()))
        other.scaling = self.scaling._replace(factors=factors)
        other._set_inducing_points(torch.from_numpy(widening.padded(self._inducing_points.numpy())))
        return other

    def can_leave_out(self) -> Tensor:
        """Which sampled points have a row that the other rows, sampled or not, can predict."""
        if self.support.has_classes:
            return self.rows_per_class[self.support.y] > 1
        return self.support.can_leave_out

    def class_totals(self) -> Tensor:
        return self.weight_per_class

    def known_points(self) -> Tensor:
        """The sampled points and the inducing points, which are examples too, without repeats."""
        points = torch.cat([self.scaling(self.support.points), self._inducing_points])
        return torch.from_numpy(np.unique(points.numpy(), axis=0))

    def to_record(self) -> ModelRecord:
        sums = self.sums
        numbers = [self.weight_unit, self.mean_row_weight, self.novel_variance]
        numbers += [float(sums.count), float(sums.squares)]
        tensors = {
            "inducing": self._inducing_points,
            "factors": self.scaling.factors,
            "prior_mean": self.prior_mean,
            "moments": torch.cat(_lower_rows(sums.moments)),
            "targets": sums.targets,
            "keys": self.sample_keys,
            "sizes": self.rows_per_class,
            "masses": self.weight_per_class,
            "numbers": sums.moments.new_tensor(numbers),
        }
        own = ModelRecord(tensors=with_prefix(SPARSE_PREFIX, tensors))
        return self.hyperparameters.to_record() | self.support.to_record() | own

    @classmethod
    def from_record(cls, record: ModelRecord, head: RunHead | None) -> Self:
        tensors = record.tensors_under(SPARSE_PREFIX)
        solver = cls.__new__(cls)
        solver.hyperparameters = Hyperparameters.from_record(record)
        solver.support = SupportSet.from_record(record)
        solver.scaling = Scaling(solver.hyperparameters.scaling, tensors["factors"])
        solver.prior_mean = tensors["prior_mean"]
        solver.sample_keys = tensors["keys"]
        solver.rows_per_class = tensors["sizes"]
        solver.weight_per_class = tensors["masses"]
        *own_numbers, count, squares = tensors["numbers"].tolist()
        solver.weight_unit, solver.mean_row_weight, solver.novel_variance = own_numbers
        solver.sums = _restored_sums(tensors["moments"], tensors["targets"], count, squares)
        solver._set_inducing_points(tensors["inducing"])
        solver._solve()
        return solver

    @property
    def _inducing_points(self) -> Tensor:
        """The scaled inducing points that have been chosen so far."""
        return self.basis._x

    def _set_inducing_points(self, points: Tensor) -> None:
        """Factor the gram of these scaled points, as a posterior with no targets."""
        no_targets = points.new_zeros(len(points), 1)
        self.basis = gp_fit(self.hyperparameters.kernel_function(), points, no_targets, NUGGET)

    def _renumber_classes(self, class_numbers: Tensor, classes: int) -> None:
        """Move each old class to its new number, and give the new classes zeros."""

        def moved(per_class: Tensor) -> Tensor:
            zeros = per_class.new_zeros(*per_class.shape[:-1], classes)
            return zeros.index_copy_(-1, class_numbers, per_class)

        self.sums.targets = moved(self.sums.targets)
        self.rows_per_class = moved(self.rows_per_class)
        self.weight_per_class = moved(self.weight_per_class)
        self.support = self.support.renumbered(class_numbers)
        self.prior_mean = self.prior_mean.new_full((classes,), 1 / classes)

    def _scale_columns_that_now_vary(self, more: SupportSet) -> None:
        """Give a factor to each column that standardizing dropped as constant, if it now varies."""
        name, old = self.scaling
        new = fit_scaling(name, self.support.joined(more)).factors.where(old == 0, 0)
        new = new / min(self.hyperparameters.stretches or [1])  # as if it mattered the most
        if new.any():  # the old rows all move alike, so their features stay
            self.scaling = Scaling(name, old + new)
            self._set_inducing_points(self._inducing_points + self.support.points[0] * new)

    def _unexplained_variance(self, points: Tensor) -> Tensor:
        """The prior variance of each scaled point that the inducing points leave."""
        variance = self.basis.predict(points).variance
        assert variance is not None
        return variance

    def _add_inducing_points(self, points: Tensor) -> None:
        """Add inducing points where the present ones explain too little. Old rows lack them."""
        tolerated = len(points) // 50
        novel = points[self._unexplained_variance(points) > self.novel_variance]
        while len(novel) > tolerated and (room := MOST_INDUCING - len(self._inducing_points)):
            count = min(room, max(8, len(novel) // 32))
            chosen = novel[:: math.ceil(len(novel) / count)]
            self.basis = self.basis.update(chosen, chosen.new_zeros(len(chosen), 1))
            novel = novel[self._unexplained_variance(novel) > self.novel_variance]
        if len(novel) > tolerated:
            warnings.warn(
                f"{len(novel):,} of these rows are unlike the first ones, and the model has no "
                "room left to learn them well; shuffle the stream, or fit all rows at once",
                stacklevel=2,
            )

    def _add_rows(self, more: SupportSet) -> None:
        """Add the rows to the sums and to the sample, and solve again."""
        weights = more.totals / self.weight_unit
        for start in range(0, len(more), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            z = self.basis._whitened(self.scaling(more.points[rows])).T
            y = self._targets(more.y[rows])
            self.sums.add(z, y if more.has_classes else y - self.prior_mean, weights[rows])
        if more.has_classes:
            self.rows_per_class = self.rows_per_class.index_add(0, more.y, more.copies)
            self.weight_per_class = self.weight_per_class.index_add(0, more.y, more.totals)
        self._add_to_sample(more)
        self._solve()

    def _add_to_sample(self, more: SupportSet) -> None:
        """Keep the rows with the least random keys: an even sample, however they were batched."""
        generator = torch.Generator().manual_seed(int(self.sums.count))
        keys, chosen = _least_keys(torch.rand(len(more), generator=generator))
        self.sample_keys, kept = _least_keys(torch.cat([self.sample_keys, keys]))
        self.support = self.support.joined(more.rows(chosen)).rows(kept)

    def _solve(self) -> None:
        """Solve the ridge regression of the sums."""
        targets = self.sums.targets
        if self.support.has_classes:  # the prior mean changes with their number, so it goes now
            targets = targets - targets.mean(1, keepdim=True)
        self.factor = targets.new_empty(0, 0)  # frees the old one first
        ridge = targets.new_tensor(self.hyperparameters.ridge)
        system = factored(self.sums.moments, targets, {"ridge": ridge}, Options(jitter=1e-14))
        self.factor = system.factor
        self.posterior_mean = self.basis._with_weights(system.alpha)

    def _latent_variances(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The latent variance within the inducing points' span, and that beyond it."""
        z = self.basis._whitened(self.scaling(features))
        squares = solve_triangular(self.factor, z, Options()).square_().sum(0)
        return self.hyperparameters.ridge * squares, (1 - z.square_().sum(0)).clamp(min=0)

    def _targets(self, y: Tensor) -> Tensor:
        """Real targets as they are, or classes as one-hot rows over all the classes."""
        return y if y.is_floating_point() else F.one_hot(y, len(self.prior_mean)).double()


def _least_keys(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The ``SAMPLED`` least keys, and their places."""
    values, places = keys.topk(min(SAMPLED, len(keys)), largest=False)
    return values, places


def _lower_rows(matrix: Tensor) -> list[Tensor]:
    """Views of each row up to the diagonal."""
    return [row[: index + 1] for index, row in enumerate(matrix)]


def _restored_sums(triangle: Tensor, targets: Tensor, count: float, squares: float) -> RidgeSums:
    """The sums of a record, whose moments are the rows of a lower triangle, end to end."""
    sums = RidgeSums(len(targets))
    rows = _lower_rows(sums.moments)
    for row, stored in zip(rows, triangle.split([len(row) for row in rows]), strict=True):
        row.copy_(stored)
    sums.targets = targets.clone()
    sums.count += count
    sums.squares += squares
    return sums
