"""Scalings of the features. Each leaves the support's root-mean-square distance at 1."""

import math
from typing import NamedTuple

import torch
from scipy.stats import chi2
from torch import Tensor
from torch.nn import functional as F

from fastvrf.estimators.support_set import SupportSet

SCALINGS = ("unit", "raw", "standard")  # rows of length 1; as they are; columns of variance 1


class Scaling(NamedTuple):
    """One of ``SCALINGS``, with a factor for each feature. Calling it scales points ``[n, d]``."""

    name: str
    factors: Tensor  # [d]

    def __call__(self, points: Tensor) -> Tensor:
        return _normalized_if_unit(self.name, points) * self.factors


def fit_scaling(name: str, support: SupportSet) -> Scaling:
    """The named scaling, with its factors taken from the support set."""
    variance = support.variance(_normalized_if_unit(name, support.points))
    factors = torch.ones_like(variance)
    if name == "standard":
        factors = torch.where(variance > 0, variance.rsqrt(), 0)
    distance = (2 * variance @ factors.square()).sqrt()
    return Scaling(name, factors / distance if distance > 0 else factors)


def scaling_negative_log_prior(name: str, support: SupportSet) -> float:
    """The negative log prior of a scaling, from the columns' spreads alone.

    Where one column is far wider than most, they are likely to be in different units, and raw
    distances would see that column only. A few labels are too little to find this out. The
    difference in width that chance alone would give so few points does not count.
    """
    if name == "standard":
        return 2.0
    variance = support.variance(support.points)
    variance = variance[variance > 0]
    if not len(variance):
        return 0.0
    widest, middle = chi2.ppf([0.5 ** (1 / len(variance)), 0.5], len(support) - 1)
    return max(0.0, math.log(variance.max() / variance.quantile(0.5) * middle / widest))


def _normalized_if_unit(name: str, points: Tensor) -> Tensor:
    return F.normalize(points, dim=1, eps=1e-150) if name == "unit" else points
