"""Extrapolation: beyond the examples' range, predictions follow a line, as far as one is sure."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fastvrf.estimators.exact_solver import ExactSolver
from fastvrf.estimators.hyperparameters import LINEAR

MARGIN = 0.1  # of a feature's range, on each side, within which the processes alone predict
FADE = 1.5  # ranges, over which they give way to the tails even if no line suits the targets
REACH = 100  # ranges, over which the line levels off, so that a typo gives a finite answer
DOUBT = 4.0  # a trend counts once its square is this many times its variance
TOLERATED = 2.0  # a line is fully trusted up to this many times the best squared error


class Tails(NamedTuple):
    """Bounds for k of the features, and the slopes beyond them."""

    places: Tensor  # [k]
    bounds: Tensor  # [2, k]
    slopes: Tensor  # [k, C]
    covariance: Tensor  # [k, k], of the slopes, up to each output's variance
    variances: Tensor  # [C]
    trust: Tensor  # [C], in 0..1: how nearly linear each target is

    def clamped(self, query: Tensor) -> Tensor:
        """The nearest points within the bounds."""
        return query.index_copy(1, self.places, query[:, self.places].clamp(*self.bounds))

    def share(self, query: Tensor) -> Tensor:
        """The tails' share in each query's mean, ``[m, C]``. The process's own has the rest."""
        beyond = (query - self.clamped(query))[:, self.places] / (self.bounds[1] - self.bounds[0])
        return (beyond.abs().amax(1, keepdim=True) / FADE).clamp(max=1).square().maximum(self.trust)

    def trend(self, query: Tensor) -> Tensor:
        """What each query's mean gains over that of its clamped point, ``[m, C]``."""
        reach = REACH * (self.bounds[1] - self.bounds[0])
        beyond = reach * ((query - self.clamped(query))[:, self.places] / reach).tanh()
        change = beyond @ self.slopes
        variance = ((beyond @ self.covariance) * beyond).sum(1, keepdim=True) * self.variances
        certainty = (1 - DOUBT * variance / change.square()).nan_to_num(0).clamp(min=0)
        return self.trust * certainty * change


def fit_tails(solvers: Sequence[ExactSolver], points: Tensor, places: Tensor) -> Tails | None:
    """Tails with the slopes of the linear solver; None if it takes only each row's direction.

    Args:
        solvers: of the same targets. The best one's error shows how well a line suits them.
        points: the features of all examples.
        places: the features that get tails.
    """
    linear = next(each for each in solvers if each.hyperparameters.covariance == LINEAR)
    if linear.transform.scaling.name == "unit":
        return None
    least, largest = points[:, places].aminmax(dim=0)
    margin = MARGIN * (largest - least)
    bounds = torch.stack([least - margin, largest + margin])
    axes = F.one_hot(places, points.shape[1]) * linear.transform.scaling.factors
    slopes, covariance = linear.posterior.predict(axes, "full")
    assert covariance is not None
    ratios = torch.stack([_squared_error(each) for each in solvers]).amin(0) / _squared_error(
        linear
    )
    trust = (TOLERATED * ratios).nan_to_num(0).clamp(max=1).square()
    return Tails(places, bounds, slopes, covariance, linear.signal_variances, trust)


def _squared_error(solver: ExactSolver) -> Tensor:
    """Each output's mean squared leave-one-out error."""
    return solver.support.average((solver.leave_points_out().mean - solver.support.y).square())
