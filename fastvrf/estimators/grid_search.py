"""A grid search for the hyperparameters with the highest marginal likelihood times prior."""

import math
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf import gram
from fastvrf.estimators.feature_scaling import SCALINGS, fit_scaling, scaling_negative_log_prior
from fastvrf.estimators.hyperparameters import (
    COVARIANCES,
    MATERN_1_5,
    FixedHyperparameters,
    Hyperparameters,
)
from fastvrf.estimators.lengthscales import with_lengthscales
from fastvrf.estimators.support_set import SupportSet

SEARCHED = 500  # points at most: each gram costs an eigendecomposition
SCREENED = 200  # of more points, this many first choose the finalists
FINALISTS = 16  # grams that are then tried on all the searched points
EMBEDDING = 32  # the least width at which rows may be embeddings, whose length means little
BANDWIDTHS = [2 ** (step / 2) for step in (-12, -10, -8, *range(-6, 7), 8, 10)]
RIDGES = [10 ** (step / 2) for step in range(-12, 3)]


class _Candidate(NamedTuple):
    cost: float  # the negative log of marginal likelihood times prior
    hyperparameters: Hyperparameters


def choose_hyperparameters(
    support: SupportSet, fixed: FixedHyperparameters, groups: Tensor | None = None
) -> Hyperparameters:
    """Search the grid and then, unless the bandwidth is fixed, learn each column's lengthscale.

    Features with one number in ``groups`` come from one column. By default each is a column.
    """
    best = search_grid(support, fixed)
    if fixed.bandwidth:
        return best
    if groups is None:
        groups = torch.arange(support.points.shape[1])
    return with_lengthscales(support, best, groups, fixed_ridge=fixed.ridge is not None)


def search_grid(support: SupportSet, fixed: FixedHyperparameters) -> Hyperparameters:
    """The most probable scaling, covariance, bandwidth and ridge of the grid."""
    names = [fixed.scaling] if fixed.scaling else _plausible_scalings(support)
    covariances = [MATERN_1_5] if support.has_classes else [MATERN_1_5, "rbf"]
    bandwidths = [fixed.bandwidth] if fixed.bandwidth else BANDWIDTHS
    ridges = [fixed.ridge] if fixed.ridge else RIDGES
    scalings = {name: fit_scaling(name, support) for name in names}
    scaling_costs = {name: scaling_negative_log_prior(name, support) for name in names}

    def best_ridge(
        sample: SupportSet | None, name: str, covariance: str, bandwidth: float
    ) -> _Candidate:
        """The best candidate with this gram. With no sample, the prior alone decides."""
        misfits = [0.0] * len(ridges)
        if sample is not None:
            matrix = gram(COVARIANCES[covariance](bandwidth), scalings[name](sample.points))
            misfits = negative_log_marginals(matrix, sample, matrix.new_tensor(ridges)).tolist()
        candidates = []
        for ridge, misfit in zip(ridges, misfits, strict=True):
            cost = misfit + scaling_costs[name] + _negative_log_prior(bandwidth, ridge)
            candidates.append(_Candidate(cost, Hyperparameters(name, covariance, bandwidth, ridge)))
        return min(candidates, key=lambda candidate: candidate.cost)

    grams = list(product(names, covariances, bandwidths))
    sample = sample_to_search(support, SEARCHED)
    if sample is not None and len(sample) > SCREENED:
        screening_sample = sample_to_search(support, SCREENED)
        grams.sort(key=lambda choice: best_ridge(screening_sample, *choice).cost)
        grams = grams[:FINALISTS]
    finalists = [best_ridge(sample, *choice) for choice in grams]
    return min(finalists, key=lambda candidate: candidate.cost).hyperparameters


def negative_log_marginals(matrix: Tensor, support: SupportSet, ridges: Tensor) -> Tensor:
    """One output's negative log marginal likelihood at each ridge, up to a constant.

    The signal's variance is at its best value, yᵀ A⁻¹ y / n. One-hot outputs are far from
    independent, so all outputs together count as one.
    """
    roots = support.weights.sqrt()[:, None]
    eigenvalues, eigenvectors = torch.linalg.eigh(roots * matrix * roots.T)
    energy = (eigenvectors.T @ (roots * support.standardized_targets)).square().sum(1)
    spectra = eigenvalues.clamp(min=0) + ridges[:, None]  # [ridges, n]
    signal = (energy / spectra).sum(1).clamp(min=1e-300)
    return (len(matrix) * signal.log() + spectra.log().sum(1)) / 2


def sample_to_search(support: SupportSet, most: int) -> SupportSet | None:
    """At most ``most`` random points, or None where the labels can say nothing about distances."""
    generator = torch.Generator().manual_seed(0)
    rows = support.has_peer.nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator)]
    if support.has_classes and len(rows) > most:  # several points of each class that is taken
        classes = support.y[rows]
        members = rows[classes.argsort(stable=True)].split(classes.bincount().tolist())
        per_class = max(5, most // len(classes.unique()))
        order = torch.randperm(len(members), generator=generator).tolist()
        rows = torch.cat([members[index][:per_class] for index in order])
    rows = rows[:most]
    labels_differ = (support.y[rows] != support.y[rows[:1]]).any()
    return support.subsample(rows) if labels_differ else None


def _plausible_scalings(support: SupportSet) -> list[str]:
    """All scalings for rows that may be embeddings, and else all but ``"unit"``."""
    may_be_embeddings = support.points.shape[1] >= EMBEDDING
    return [name for name in SCALINGS if name != "unit" or may_be_embeddings]


def _negative_log_prior(bandwidth: float, ridge: float) -> float:
    """The cost of log-normal priors, a factor of 2 wide for the bandwidth and 10 for the ridge."""
    return ((math.log2(bandwidth) - 0.5) ** 2 + (math.log10(ridge) + 1.5) ** 2) / 2
