"""The settings with the highest marginal likelihood times prior."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf import gram
from fastvrf.estimators.core.gaussian_process import COVARIANCES, MATERN_1_5, Settings
from fastvrf.estimators.core.lengthscales import refine
from fastvrf.estimators.core.scaling import SCALINGS, fit_scaling, improbability
from fastvrf.estimators.core.support import Support

SEARCHED = 500  # points at most: each candidate costs an eigendecomposition
EMBEDDING = 32  # the least width at which rows may be embeddings, whose length means little
BANDWIDTHS = [2 ** (step / 2) for step in (-12, -10, -8, *range(-6, 7), 8, 10)]
RIDGES = [10 ** (step / 2) for step in range(-12, 3)]


class Fixed(NamedTuple):
    """What the user has chosen, and so is not searched."""

    scaling: str | None = None
    bandwidth: float | None = None
    ridge: float | None = None


def choose(support: Support, fixed: Fixed, groups: Tensor | None = None) -> Settings:
    """Features with one number in ``groups`` come from one column, and share a lengthscale."""
    costs = dict(_candidates(support, fixed))
    settings = min(costs, key=costs.__getitem__)
    groups = torch.arange(support.points.shape[1]) if groups is None else groups
    return settings if fixed.bandwidth else refine(support, settings, groups, bool(fixed.ridge))


def _candidates(support: Support, fixed: Fixed) -> Iterator[tuple[Settings, float]]:
    sample = _sample(support)
    scalings = [s for s in SCALINGS if s != "unit" or support.points.shape[1] >= EMBEDDING]
    covariances = [MATERN_1_5] if support.has_classes else [MATERN_1_5, "rbf"]
    bandwidths = [fixed.bandwidth] if fixed.bandwidth else BANDWIDTHS
    ridges = [fixed.ridge] if fixed.ridge else RIDGES
    for name in [fixed.scaling] if fixed.scaling else scalings:
        scaling, doubt = fit_scaling(name, support), improbability(name, support)
        for covariance, bandwidth in product(covariances, bandwidths):
            misfits = [0.0] * len(ridges)
            if sample is not None:
                matrix = gram(COVARIANCES[covariance](bandwidth), scaling(sample.points))
                misfits = misfit(matrix, sample, matrix.new_tensor(ridges)).tolist()
            for ridge, cost in zip(ridges, misfits, strict=True):
                settings = Settings(name, covariance, bandwidth, ridge)
                yield settings, cost + doubt + _improbability(settings)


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


def _sample(support: Support) -> Support | None:
    """The points to search on, or None where the labels can say nothing about distances."""
    generator = torch.Generator().manual_seed(0)
    rows = support.has_peer.nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator)]
    if support.has_classes and len(rows) > SEARCHED:  # several points of each class that is taken
        classes = support.y[rows]
        members = rows[classes.argsort(stable=True)].split(classes.bincount().tolist())
        each = max(5, SEARCHED // len(classes.unique()))
        order = torch.randperm(len(members), generator=generator).tolist()
        rows = torch.cat([members[index][:each] for index in order])
    rows = rows[:SEARCHED]
    return support.take(rows) if (support.y[rows] != support.y[rows[:1]]).any() else None
