"""Extrapolation: beyond the examples' range, predictions follow a line, as far as one is sure."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fastvrf.estimators.exact_solver import ExactSolver
from fastvrf.estimators.hyperparameters import LINEAR

MARGIN = 0.1  # of a feature's range, on each side, within which the processes alone predict
FADE = 1.5  # ranges, over which they give way to the line even if no line suits the targets
REACH = 100  # ranges, over which the line levels off, so that a typo gives a finite answer
SIGNIFICANT = 4.0  # a trend counts once its square is this many times its variance
TOLERATED = 2.0  # a line is fully trusted up to this many times the best squared error


class FarQueries(NamedTuple):
    """Those f of m queries that lie beyond the bounds, and what the line says of them."""

    rows: Tensor  # bool [m]
    clamped: Tensor  # [f, d]: the nearest points within the bounds
    trend: Tensor  # [f, C]: what each mean gains over that of its clamped point
    share: Tensor  # [f, C]: of the line in each mean. The process's own has the rest


class Extrapolation(NamedTuple):
    """Bounds for k of the features, and the slopes beyond them. Fitted models store these names."""

    places: Tensor  # [k]
    bounds: Tensor  # [2, k]
    slopes: Tensor  # [k, C]
    covariance: Tensor  # [k, k], of the slopes, up to each output's variance
    variances: Tensor  # [C]
    trust: Tensor  # [C], in 0..1: how nearly linear each target is

    def far_queries(self, query: Tensor) -> FarQueries | None:
        """The queries that lie beyond the bounds; None if there are none."""
        clamped = query.index_copy(1, self.places, query[:, self.places].clamp(*self.bounds))
        rows = (clamped != query).any(1)
        if not rows.any():
            return None
        clamped = clamped[rows]
        excess = (query[rows] - clamped)[:, self.places]  # [f, k]
        return FarQueries(rows, clamped, self._trend(excess), self._share(excess))

    def _trend(self, excess: Tensor) -> Tensor:
        reach = REACH * (self.bounds[1] - self.bounds[0])
        leveled = reach * (excess / reach).tanh()
        change = leveled @ self.slopes
        variance = ((leveled @ self.covariance) * leveled).sum(1, keepdim=True) * self.variances
        certainty = (1 - SIGNIFICANT * variance / change.square()).nan_to_num(0).clamp(min=0)
        return self.trust * certainty * change

    def _share(self, excess: Tensor) -> Tensor:
        ranges = (excess / (self.bounds[1] - self.bounds[0])).abs().amax(1, keepdim=True)
        return (ranges / FADE).clamp(max=1).square().maximum(self.trust)


def fit_extrapolation(
    solvers: Sequence[ExactSolver], points: Tensor, places: Tensor
) -> Extrapolation | None:
    """The linear solver's slopes; None without ``places``, or if it takes only rows' directions.

    Args:
        solvers: of the same targets. The best one's error shows how well a line suits them.
        points: the features of all examples.
        places: the features to extrapolate along.
    """
    linear = next(each for each in solvers if each.hyperparameters.covariance == LINEAR)
    scaling = linear.transform.scaling
    if not len(places) or scaling.name == "unit":
        return None
    least, largest = points[:, places].aminmax(dim=0)
    margin = MARGIN * (largest - least)
    bounds = torch.stack([least - margin, largest + margin])
    axes = F.one_hot(places, points.shape[1]) * scaling.factors
    slopes, covariance = linear.posterior.predict(axes, "full")
    assert covariance is not None
    least_error = torch.stack([_squared_error(each) for each in solvers]).amin(0)
    ratios = least_error / _squared_error(linear)
    trust = (TOLERATED * ratios).nan_to_num(0).clamp(max=1).square()
    return Extrapolation(places, bounds, slopes, covariance, linear.signal_variances, trust)


def _squared_error(solver: ExactSolver) -> Tensor:
    """Each output's mean squared leave-one-out error."""
    return solver.support.average((solver.leave_points_out().mean - solver.support.y).square())
