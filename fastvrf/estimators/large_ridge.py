"""Kernel ridge regression without an n × n matrix, which raises unless it is accurate."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from numpy.linalg import LinAlgError
from torch import Tensor

from fastvrf.covariances.base import Covariance
from fastvrf.engine.options import Options
from fastvrf.estimators.primal_ridge import (
    Monomials,
    monomials_of,
    reduced_rows,
    ridge_weights,
    rounded_again,
)
from fastvrf.ops.exact.iterative.kernel import Kernel
from fastvrf.ops.exact.iterative.support import Support
from fastvrf.ops.exact.iterative.team import Team

ACCURACY = 1e-4  # of predictions, relative to the targets' standard deviation
MARGIN = 3  # by which the estimated error must be below that
PROBES = 1024  # points at which the error is estimated
STRETCH = 1.5  # the farthest probes are rows moved so many times as far from the mean
CATEGORIES = 10  # a column with no more values than these is taken to have no others

FEW_FEATURES = 2048  # up to these, solving for the features' weights is tried first
MAX_FEATURES = 8192  # and up to these, after conjugate gradients have failed

TOLERANCE = 1e-8  # the relative residual of conjugate gradients
CORRECTION_TOLERANCE = 0.03  # that of a correction, relative to the residual that it corrects
MAX_CORRECTIONS = 4


class Coefficients(NamedTuple):
    """A fit. The features' weights, where it has them, predict with less rounding."""

    dual: Tensor  # [n, C]
    primal: Tensor | None = None  # [features, C]


@dataclass(frozen=True, eq=False)
class LargeRidge:
    """The problem (K + diag(ridge / weights)) dual = y, in float64."""

    covariance: Covariance
    x: Tensor  # [n, d]
    y: Tensor  # [n, C]
    weights: Tensor  # [n], ≥ 0
    ridges: Tensor  # [C]

    def solve(self) -> Coefficients:
        """Solve for the features' weights if they are few, or else by conjugate gradients."""
        features = monomials_of(self.covariance, self.x.shape[1])
        if features is None or features.count > MAX_FEATURES:
            return self._by_iterating()
        if features.count > FEW_FEATURES:
            try:
                return self._by_iterating()
            except LinAlgError:
                pass
        return self._by_features(features)

    def _by_features(self, features: Monomials) -> Coefficients:
        """Solve for the weights. Their error is how far other rounding would move them."""
        count = features.count
        rows = reduced_rows(features, self.x, self.y, self.weights)
        primal = self._weights_from(rows, count)
        change = self._weights_from(rounded_again(rows), count) - primal
        if not self._is_negligible(
            features.times(self._probes(), change), self.y[self.weights > 0]
        ):
            raise self._inaccuracy()
        dual = (self.y - features.times(self.x, primal)) / self.ridges
        if (is_zero := self.ridges == 0).any():  # of the many duals, take the least
            solved = torch.cholesky_solve(primal[:, is_zero], rows[:count, :count], upper=True)
            dual[:, is_zero] = features.times(self.x, solved)
        return Coefficients(self.weights[:, None] * dual, primal)

    def _weights_from(self, rows: Tensor, count: int) -> Tensor:
        """The features' weights for each target at its own ridge, from the reduced rows."""
        primal = rows.new_empty(count, len(self.ridges))
        for ridge in self.ridges.unique():
            chosen = self.ridges == ridge
            primal[:, chosen] = ridge_weights(rows, count, float(ridge))[:, chosen]
        return primal

    def _by_iterating(self) -> Coefficients:
        """Solve by conjugate gradients, once for each distinct ridge."""
        kernel = Kernel(self.covariance, torch.float64, Options())
        present = self.weights > 0
        x = self.x[present]
        dual = torch.zeros_like(self.y)
        for ridge in self.ridges.unique():
            chosen = self.ridges == ridge
            system = Support(kernel, x, ridge, self.weights[present], None, TOLERANCE)
            solved = self._corrected_solution(system, self.y[present][:, chosen])
            dual[present[:, None] & chosen] = solved.flatten()
        return Coefficients(dual)

    def _corrected_solution(self, system: Support, y: Tensor) -> Tensor:
        """Solve, then solve for what remains, until that no longer moves the predictions.

        A small residual alone says little of the predictions if the system is ill-conditioned.
        """
        probes = self._probes()
        corrector = replace(system, tolerance=CORRECTION_TOLERANCE)
        dual = system.solve(y, Team()).alpha
        for _ in range(MAX_CORRECTIONS):
            before = system.kernel.times(probes, dual, system.x)
            correction = corrector.solve(y - _times_in_reverse(system, dual), Team())
            if not (correction.residual <= CORRECTION_TOLERANCE).all():
                break
            dual += correction.alpha
            after = system.kernel.times(probes, dual.flip(0), system.x.flip(0))
            if self._is_negligible(after - before, y):
                return dual
        raise self._inaccuracy()

    def _probes(self) -> Tensor:
        """Points among the rows and somewhat beyond them, where queries are to be expected."""
        x = self.x[self.weights > 0]
        sample = x[:: len(x) // PROBES + 1]
        center = x.mean(0)
        stretches = torch.linspace(1, STRETCH, len(sample), dtype=x.dtype)
        steps = sample.sort(0).values.diff(dim=0).count_nonzero(0)
        return sample.where(steps < CATEGORIES, center + stretches[:, None] * (sample - center))

    def _is_negligible(self, errors: Tensor, y: Tensor) -> bool:
        """Whether these errors of predictions are small enough. NaN is not."""
        spread = y.std(0, correction=0)
        size = y.abs().amax(0)
        is_constant = spread <= 1e-12 * size
        return bool((MARGIN * errors.abs() <= ACCURACY * size.where(is_constant, spread)).all())

    def _inaccuracy(self) -> LinAlgError:
        """The error for a problem that cannot be solved to ``ACCURACY``."""
        return LinAlgError(
            f"alpha is {float(self.ridges.min()):g}, at which the system of these {len(self.x):,} "
            f"rows is too ill-conditioned to predict within {ACCURACY:g} of the targets' standard "
            "deviation; standardize the columns of X, center y, or raise alpha"
        )


def _times_in_reverse(system: Support, dual: Tensor) -> Tensor:
    """The system times ``dual``, rounded otherwise than in the products that it was fitted to."""
    product = system.kernel.times(system.x.flip(0), dual.flip(0)).flip(0)
    return product + system.noise[:, None] * dual
