"""The settings with the highest marginal likelihood times prior."""

import math
from itertools import product
from operator import attrgetter
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf import gram
from fastvrf.estimators.core.gaussian_process import COVARIANCES, MATERN_1_5, Settings
from fastvrf.estimators.core.lengthscales import refine
from fastvrf.estimators.core.scaling import SCALINGS, fit_scaling, improbability
from fastvrf.estimators.core.support import Support

SEARCHED = 500  # points at most: each candidate costs an eigendecomposition
SCREENED, FINALISTS = 200, 16  # of more points, these first choose the grams to try on them all
EMBEDDING = 32  # the least width at which rows may be embeddings, whose length means little
BANDWIDTHS = [2 ** (step / 2) for step in (-12, -10, -8, *range(-6, 7), 8, 10)]
RIDGES = [10 ** (step / 2) for step in range(-12, 3)]
BY_COST = attrgetter("cost")


class Fixed(NamedTuple):
    """What the user has chosen, and so is not searched."""

    scaling: str | None = None
    bandwidth: float | None = None
    ridge: float | None = None


class Trial(NamedTuple):
    cost: float
    settings: Settings


def choose(support: Support, fixed: Fixed, groups: Tensor | None = None) -> Settings:
    """Features with one number in ``groups`` come from one column, and share a lengthscale."""
    settings = _likeliest(support, fixed)
    groups = torch.arange(support.points.shape[1]) if groups is None else groups
    return settings if fixed.bandwidth else refine(support, settings, groups, bool(fixed.ridge))


def _likeliest(support: Support, fixed: Fixed) -> Settings:
    names = [s for s in SCALINGS if s != "unit" or support.points.shape[1] >= EMBEDDING]
    names = [fixed.scaling] if fixed.scaling else names
    scalings = {name: (fit_scaling(name, support), improbability(name, support)) for name in names}
    covariances = [MATERN_1_5] if support.has_classes else [MATERN_1_5, "rbf"]
    ridges = [fixed.ridge] if fixed.ridge else RIDGES

    def best(sample: Support | None, name: str, covariance: str, bandwidth: float) -> Trial:
        (scaling, doubt), misfits = scalings[name], [0.0] * len(ridges)
        if sample is not None:
            matrix = gram(COVARIANCES[covariance](bandwidth), scaling(sample.points))
            misfits = misfit(matrix, sample, matrix.new_tensor(ridges)).tolist()
        tried = (Settings(name, covariance, bandwidth, ridge) for ridge in ridges)
        costs = (
            Trial(c + doubt + _improbability(s), s) for c, s in zip(misfits, tried, strict=True)
        )
        return min(costs, key=BY_COST)

    grams = [*product(names, covariances, [fixed.bandwidth] if fixed.bandwidth else BANDWIDTHS)]
    sample = _sample(support, SEARCHED)
    if sample is not None and len(sample.y) > SCREENED:
        few = _sample(support, SCREENED)
        grams = sorted(grams, key=lambda choice: best(few, *choice).cost)[:FINALISTS]
    return min((best(sample, *choice) for choice in grams), key=BY_COST).settings


def misfit(matrix: Tensor, support: Support, ridges: Tensor) -> Tensor:
    """An output's negative log marginal likelihood at each ridge, up to a constant.

    The signal's variance is at its best value, yᵀ A⁻¹ y / n. One-hot outputs are far from
    independent, so all outputs together count as one.
    """
    root, targets = support.weights.sqrt()[:, None], support.standard_targets
    eigenvalues, vectors = torch.linalg.eigh(root * matrix * root.T)
    energy = (vectors.T @ (root * targets)).square().sum(1)
    spectra = eigenvalues.clamp(min=0) + ridges[:, None]
    signal = (energy / spectra).sum(1).clamp(min=1e-300)
    return (len(matrix) * signal.log() + spectra.log().sum(1)) / 2


def _improbability(settings: Settings) -> float:
    """Log-normal priors, a factor of 2 wide for the bandwidth and of 10 for the ridge."""
    octaves, decades = math.log2(settings.bandwidth), math.log10(settings.ridge)
    return ((octaves - 0.5) ** 2 + (decades + 1.5) ** 2) / 2


def _sample(support: Support, most: int) -> Support | None:
    """The points to search on, or None where the labels can say nothing about distances."""
    generator = torch.Generator().manual_seed(0)
    rows = support.has_peer.nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator)]
    if support.has_classes and len(rows) > most:  # several points of each class that is taken
        classes = support.y[rows]
        members = rows[classes.argsort(stable=True)].split(classes.bincount().tolist())
        each = max(5, most // len(classes.unique()))
        order = torch.randperm(len(members), generator=generator).tolist()
        rows = torch.cat([members[index][:each] for index in order])
    rows = rows[:most]
    return support.take(rows) if (support.y[rows] != support.y[rows[:1]]).any() else None
