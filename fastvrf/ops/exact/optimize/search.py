"""The search itself: hyperparameters as one vector for each task, in the units of its data."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fastvrf.covariances.hyperparameters import NOISE
from fastvrf.engine.shapes import Tensors
from fastvrf.ops.exact.optimize import bfgs
from fastvrf.ops.exact.optimize.likelihood import Likelihood
from fastvrf.ops.exact.optimize.starts import Guesses
from fastvrf.ops.exact.optimize.ties import Ties

RANGE = 1e5  # a value stays within this factor of its typical size, either way
LEAST_NOISE = 1e-8  # but the noise variance may fall to this share of its own
CLEAR_GAIN = 3.0  # in nats, over every guess: a search that gains less is repeated from the others
REMOTE = 20  # a value so many times its typical size, or a share of it, may have no slope left


class SearchOptions(NamedTuple):
    """The arguments of ``gp_optimize`` that have these names, checked."""

    groups: ndarray | None
    tolerance: float
    guess: bool


class Search:
    """A coordinate is the logarithm of a value over its typical size; if signed, that ratio."""

    def __init__(self, likelihood: Likelihood, guesses: Guesses, options: SearchOptions) -> None:
        problem = likelihood.problem
        self.problem = problem
        self.likelihood = likelihood
        self.guesses = guesses
        self.options = options
        learned = guesses.units
        self.shapes = {path: problem.start[path].shape[1:] for path in learned}
        sizes = [math.prod(shape) for shape in self.shapes.values()]
        ends = np.cumsum(sizes)
        self.columns = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]
        self.ties = Ties(self.shapes, self._groups())
        self.signed = np.repeat([unit.signed for unit in learned.values()], sizes)[self.ties.first]
        self.typical = self.ties.means(self._rows(self.guesses.typical()))
        self.upper = np.where(self.signed, RANGE, math.log(RANGE))
        self.lower = -self.upper
        if NOISE in learned:
            self.lower[-1] = math.log(LEAST_NOISE)

    @np.errstate(all="ignore")
    def run(self) -> tuple[Tensors, Tensor]:
        """The best values of all hyperparameters, and which tasks converged."""
        numbers = np.arange(len(self.typical))
        if self.options.guess:
            best, _, converged = self._from_best_guesses(numbers)
        else:
            best, _, converged = self._minimize(numbers, self._coordinates(self.problem.start))
        values = self.problem.start | self._tensors(self._values(numbers, best))
        return self.likelihood.completed(values), torch.from_numpy(converged)

    def _groups(self) -> dict[str, ndarray]:
        """The columns' groups, for each length or frequency that has a value for every column."""
        groups = self.options.groups
        return {
            path: groups
            for path, unit in self.guesses.units.items()
            if groups is not None and unit.length and self.shapes[path][-1:] == groups.shape
        }

    def _from_best_guesses(self, numbers: ndarray) -> bfgs.Minimum:
        """Search from the most probable start and, where that ends poorly, from the others."""
        given = [self._coordinates(values) for values in self.guesses.given()]
        guessed = [self._coordinates(values) for values in self.guesses.guessed()]
        starts = np.stack(given + guessed)
        with torch.no_grad():
            costs = np.stack([self._objective(numbers, start)[0] for start in starts])
        costs = np.where(np.isnan(costs), np.inf, costs)
        # A search finds its way down from long lengthscales more often than up from short ones.
        first = costs[: len(given) + 1].argmin(0)
        best, cost, converged = self._minimize(numbers, starts[first, numbers])
        is_remote = ~self.signed & (np.abs(starts[first, numbers]) > math.log(REMOTE))
        began_remote = is_remote.any(1) & (first < len(given))
        for index in range(len(given), len(starts)):
            is_poor = cost > costs[len(given) :].min(0) - CLEAR_GAIN
            is_poor |= began_remote & (index == len(given))
            if len(again := np.flatnonzero(is_poor & (first != index))):
                other = self._minimize(again, starts[index, again])
                better = other.value < cost[again] - self.options.tolerance
                for kept, found in zip((best, cost, converged), other, strict=True):
                    kept[again[better]] = found[better]
        return bfgs.Minimum(best, cost, converged)

    def _minimize(self, numbers: ndarray, start: ndarray) -> bfgs.Minimum:
        """Search the tasks of these numbers."""

        def objective(some: ndarray, points: ndarray) -> tuple[ndarray, ndarray]:
            return self._objective(numbers[some], points)

        return bfgs.minimize(objective, start, self.lower, self.upper, self.options.tolerance)

    def _objective(self, numbers: ndarray, points: ndarray) -> tuple[ndarray, ndarray]:
        """The negative log likelihood of these tasks and, in grad mode, its gradient."""
        likelihood = self.likelihood
        values = self._values(numbers, points)
        costs = np.empty(len(numbers))
        gradients = np.zeros_like(values)
        first = 0
        for group in likelihood.groups(torch.from_numpy(numbers).to(self.problem.data["x"].device)):
            rows = slice(first, first + len(group))
            first = rows.stop
            learned = self._tensors(values[rows])
            found, slopes = likelihood.with_slopes(learned, group)
            costs[rows] = found.numpy(force=True)
            if slopes:
                gradients[rows] = self.ties.sums(self._rows(slopes))
        return -costs, -gradients * np.where(self.signed, self.typical[numbers], values)

    def _coordinates(self, values: Tensors) -> ndarray:
        ratios = self.ties.means(self._rows(values)) / self.typical
        return np.where(self.signed, ratios, np.log(ratios)).clip(self.lower, self.upper)

    def _values(self, numbers: ndarray, points: ndarray) -> ndarray:
        return self.typical[numbers] * np.where(self.signed, points, np.exp(points))

    def _rows(self, values: Tensors) -> ndarray:
        """The learned ones among these tensors, as a row for each task."""
        arrays = [values[path].numpy(force=True) for path in self.shapes]
        return np.concatenate([each.reshape(len(each), -1) for each in arrays], 1, dtype=float)

    def _tensors(self, rows: ndarray) -> Tensors:
        """The learned tensors, from rows with one value for each tie."""
        rows = self.ties.spread(rows)
        x = self.problem.data["x"]
        return {
            path: torch.from_numpy(rows[:, columns].reshape(-1, *shape).copy()).to(x)
            for (path, shape), columns in zip(self.shapes.items(), self.columns, strict=True)
        }
