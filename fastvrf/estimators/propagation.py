"""Expectation propagation: a Gaussian process for yes-or-no labels, by weighted regressions.

A label has the probability Φ(± f). Each label's likelihood is replaced by a Gaussian, its site,
which gives the point the same mean and variance as the label would, given all the other sites.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf import gp_fit
from fastvrf.covariances import Covariance
from fastvrf.ops.exact.posterior import GaussianProcess

DAMPING = 0.8  # the share of the way to its new value that a site moves
SETTLED = 0.01  # the root-mean-square change of the points' probabilities in a last sweep
LEAST_PRECISION = 1e-6
FIRST_PRECISION = 0.4
FIRST_MEAN = 1.25  # with that precision, about the site of a label whose cavity is N(0, 1)


class Sites(NamedTuple):
    """The Gaussians that stand for one row of each point, for each task: both ``[T, n]``."""

    precisions: Tensor
    shifts: Tensor  # the precision times the mean

    @property
    def means(self) -> Tensor:
        return self.shifts / self.precisions


class Latent(NamedTuple):
    """A latent function's mean and variance at some points: both ``[T, m]``."""

    mean: Tensor
    variance: Tensor

    @property
    def probit(self) -> Tensor:
        """The probability of a yes is Φ of this."""
        return self.mean / (1 + self.variance).sqrt()


class Labels(NamedTuple):
    """Each task's labels at the same n points."""

    signs: Tensor  # [T, n]: 1 for yes and −1 for no
    counts: Tensor  # [n]: how many times each label counts

    def first_sites(self) -> Sites:
        """Sites to start from, if nothing is known."""
        precisions = torch.full_like(self.signs, FIRST_PRECISION)
        return Sites(precisions, FIRST_MEAN * precisions * self.signs)

    def posterior(self, kernel: Covariance, x: Tensor, sites: Sites) -> GaussianProcess:
        """The latent functions, given the sites."""
        weights = sites.precisions * self.counts
        return gp_fit(kernel, x, sites.means[..., None], 1.0, sample_weight=weights)

    def propagate(self, kernel: Covariance, x: Tensor, sites: Sites, sweeps: int) -> Sites:
        """Better sites, after at most this many sweeps over all of them at once."""
        others = (self.counts - 1).clamp(min=0)
        earlier = None
        for _ in range(sweeps):
            cavity = left_out(self.posterior(kernel, x, sites), sites, others)
            matched = matched_sites(cavity, self.signs)
            sites = Sites(*(a.lerp(b, DAMPING) for a, b in zip(sites, matched, strict=True)))
            chances = torch.special.ndtr(cavity.probit)
            if earlier is not None and (chances - earlier).square().mean().sqrt() < SETTLED:
                break
            earlier = chances
        return sites


def left_out(posterior: GaussianProcess, sites: Sites, kept: Tensor) -> Latent:
    """The latent functions at each point, if its own site counts only ``kept`` times, ``[n]``."""
    mean, variance = posterior.leave_one_out()
    assert variance is not None
    shrinkage = 1 / (1 + kept * sites.precisions * variance)
    return Latent((mean[..., 0] + kept * sites.shifts * variance) * shrinkage, variance * shrinkage)


def matched_sites(cavity: Latent, signs: Tensor) -> Sites:
    """The sites that move the cavity's mean and variance as the labels do."""
    z = signs * cavity.probit
    ratio = math.sqrt(2 / math.pi) / torch.special.erfcx(-z / math.sqrt(2))  # φ(z) / Φ(z)
    slope = signs * ratio / (1 + cavity.variance).sqrt()
    curvature = ratio * (z + ratio) / (1 + cavity.variance)
    remaining = 1 - cavity.variance * curvature
    precisions = (curvature / remaining).clamp(min=LEAST_PRECISION)
    return Sites(precisions, precisions * cavity.mean + slope / remaining)
