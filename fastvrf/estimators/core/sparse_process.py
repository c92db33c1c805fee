"""A Gaussian process on any number of rows, in the span of a few thousand inducing points.

With K the inducing points' gram and K = L Lᵀ, a point's Nyström features are z = L⁻¹ k(·, x). The
process is ridge regression on them, which needs only the rows' sums.
"""

import copy
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fastvrf import gp_fit
from fastvrf.estimators.core.gaussian_process import Prediction, Settings
from fastvrf.estimators.core.scaling import Scaling, fit_scaling
from fastvrf.estimators.core.support import Support
from fastvrf.nn.ridge_sums import ROWS, RidgeSums
from fastvrf.ops.factor import Solving, factored, solve_triangular

INDUCING, MOST_INDUCING = 6144, 8192  # at first; and with those that later rows bring
NUGGET = 1e-8  # on K's diagonal
SAMPLED = 2048  # rows that are kept, to calibrate on
NOVEL = 0.02  # the least variance that the inducing points may leave of a row that needs a new one


class SparseProcess:
    """``support`` is a random sample of the rows. Weights are over those of the first ones."""

    scheme = "sampled leave-one-out"
    factor: Tensor  # of the sums' system

    def __init__(self, support: Support, settings: Settings) -> None:
        self.settings, self.scaling = settings, settings.scaling_for(support)
        self.prior_mean, self.unit = support.prior_mean, float(support.totals.mean())
        self.row_weight = float(1 / support.copies.mean())
        self.sums, self.support, self.keys = RidgeSums(0), support.rows(slice(0)), torch.empty(0)
        self.sizes = self.masses = torch.zeros_like(self.prior_mean)  # each class's rows; weight
        order = torch.randperm(len(support.y), generator=torch.Generator().manual_seed(0))
        self._induce(self.scaling(support.points[order[:INDUCING]]))
        others = self.scaling(support.points[order[-SAMPLED:]])
        self.novel = max(NOVEL, float(self._unexplained(others).quantile(0.995)))
        self._add(support)

    def extended(self, support: Support, numbers: Tensor | None) -> "SparseProcess":
        """A copy with more rows. ``numbers`` gives each old class its number among all."""
        other = SparseProcess.__new__(SparseProcess)
        vars(other).update(vars(self), sums=copy.deepcopy(self.sums), support=self.support.aged())
        if numbers is not None:
            other._renumber(numbers, 1 + max(int(numbers.max()), int(support.y.max())))
        other._wake_columns(support)
        other._cover(other.scaling(support.points))
        other._add(support)
        return other

    @property
    def can_leave_out(self) -> Tensor:
        """Which sampled points have a row that the other rows, sampled or not, can predict."""
        support = self.support
        return self.sizes[support.y] > 1 if support.has_classes else support.can_leave_out

    def mean(self, query: Tensor) -> Tensor:
        return self.prior_mean + self.means.predict(self.scaling(query), None).mean

    def predict(self, query: Tensor) -> Prediction:
        mean, within, beyond = self._moments(query)
        return Prediction(mean, within + beyond + self.settings.ridge)

    def hold_out(self) -> Prediction:
        """One row of each sampled point from all other rows, by the point's leverage."""
        support, ridge = self.support, self.settings.ridge
        parts = map(self._moments, support.points.split(ROWS // 2))
        mean, within, beyond = map(torch.cat, zip(*parts, strict=True))
        weights = support.totals / support.copies / self.unit
        growth = 1 / (1 - within * weights / ridge).clamp(min=1e-12)
        targets = self._targets(support.y)
        variance = within * growth + beyond + ridge * self.row_weight / weights
        return Prediction(targets - (targets - mean) * growth[:, None], variance)

    def keep_means_only(self) -> None:
        """Free the system's factor, which ``predict`` and ``hold_out`` need."""
        self.factor = self.factor[:0, :0].clone()

    def state(self) -> dict[str, Tensor]:
        """What ``restore`` needs beside the settings and the support. It holds no factor."""
        moments = self.sums.moments
        totals = float(self.sums.count), float(self.sums.squares)
        return {
            "inducing": self.basis._x,
            "factors": self.scaling.factors,
            "prior_mean": self.prior_mean,
            "moments": torch.cat([row[: index + 1] for index, row in enumerate(moments)]),
            "targets": self.sums.targets,
            "keys": self.keys,
            "sizes": self.sizes,
            "masses": self.masses,
            "numbers": moments.new_tensor([self.unit, self.row_weight, self.novel, *totals]),
        }

    def restore(self, support: Support, settings: Settings, state: dict[str, Tensor]) -> None:
        self.support, self.settings, self.keys = support, settings, state["keys"]
        self.scaling = Scaling(settings.scaling, state["factors"])
        self.prior_mean, self.sizes, size = (
            state["prior_mean"],
            state["sizes"],
            len(state["inducing"]),
        )
        self.unit, self.row_weight, self.novel, count, squares = state["numbers"].tolist()
        self.masses = state.get("masses", self.sizes)
        self._induce(state["inducing"])
        self.sums = sums = RidgeSums(size)
        for row, lower in zip(
            sums.moments, state["moments"].split([*range(1, size + 1)]), strict=True
        ):
            row[: len(lower)] = lower
        sums.targets = state["targets"].clone()
        sums.count += count
        sums.squares += squares
        self._solve()

    def __getstate__(self) -> tuple[Any, ...]:
        return self.support, self.settings, self.state()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        with torch.device("cpu"):
            self.restore(*state)

    def _induce(self, points: Tensor) -> None:
        self.basis = gp_fit(
            self.settings.kernel(), points, points.new_zeros(len(points), 1), NUGGET
        )

    def _renumber(self, numbers: Tensor, classes: int) -> None:
        def spread(columns: Tensor) -> Tensor:
            return columns.new_zeros(*columns.shape[:-1], classes).index_copy_(-1, numbers, columns)

        self.sums.targets, self.sizes = spread(self.sums.targets), spread(self.sizes)
        self.support, self.masses = self.support.renumbered(numbers), spread(self.masses)
        self.prior_mean = self.prior_mean.new_full((classes,), 1 / classes)

    def _wake_columns(self, support: Support) -> None:
        """Standardizing has dropped the columns that were constant. Some may now vary."""
        name, old = self.scaling
        new = fit_scaling(name, self.support.joined(support)).factors.where(old == 0, 0)
        if new.any():  # the old rows all move alike, so their features stay
            self.scaling = Scaling(name, old + new)
            self._induce(self.basis._x + self.support.points[0] * new)

    def _unexplained(self, points: Tensor) -> Tensor:
        variance = self.basis.predict(points).variance
        assert variance is not None
        return variance

    def _cover(self, points: Tensor) -> None:
        """Rows unlike all before bring inducing points, whose features the old rows lack."""
        allowed, novel = len(points) // 50, points[self._unexplained(points) > self.novel]
        while len(novel) > allowed and (room := MOST_INDUCING - len(self.basis._x)):
            step = -(-len(novel) // min(room, max(8, len(novel) // 32)))
            more = novel[::step]
            self.basis = self.basis.update(more, more.new_zeros(len(more), 1))
            novel = novel[self._unexplained(novel) > self.novel]
        if len(novel) > allowed:
            warnings.warn(
                f"{len(novel):,} of these rows are unlike the first ones, and the model has no "
                "room left to learn them well; shuffle the stream, or fit all rows at once",
                stacklevel=2,
            )

    def _add(self, support: Support) -> None:
        weights = support.totals / self.unit
        for start in range(0, len(weights), ROWS):
            rows = slice(start, start + ROWS)
            z = self.basis._whitened(self.scaling(support.points[rows])).T
            y = self._targets(support.y[rows])
            self.sums.add(z, y if support.has_classes else y - self.prior_mean, weights[rows])
        if support.has_classes:
            self.sizes = self.sizes.index_add(0, support.y, support.copies)
            self.masses = self.masses.index_add(0, support.y, support.totals)
        generator = torch.Generator().manual_seed(int(self.sums.count))
        keys, chosen = _least(torch.rand(len(weights), generator=generator))
        self.keys, kept = _least(torch.cat([self.keys, keys]))
        self.support = self.support.joined(support.rows(chosen)).rows(kept)
        self._solve()

    def _solve(self) -> None:
        """The classes' prior mean changes with their number, so it is taken off only now."""
        targets = self.sums.targets
        if self.support.has_classes:
            targets = targets - targets.mean(1, keepdim=True)
        self.factor, ridge = targets.new_empty(0, 0), targets.new_tensor(self.settings.ridge)
        system = factored(self.sums.moments, targets, {"ridge": ridge}, Solving(jitter=1e-14))
        self.factor, self.means = system.factor, self.basis._with_weights(system.alpha)

    def _moments(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, and the latent variance within the inducing points' span and beyond it."""
        z = self.basis._whitened(self.scaling(points))
        within = self.settings.ridge * solve_triangular(self.factor, z, Solving()).square_().sum(0)
        return self.mean(points), within, (1 - z.square_().sum(0)).clamp(min=0)

    def _targets(self, y: Tensor) -> Tensor:
        return y if y.is_floating_point() else F.one_hot(y, len(self.prior_mean)).double()


def _least(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The rows with the least random keys are an even sample, however the rows were batched."""
    values, places = keys.topk(min(SAMPLED, len(keys)), largest=False)
    return values, places
