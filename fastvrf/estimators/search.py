"""The hyperparameters of one Gaussian process, by ``gp_optimize`` on a sample of the examples.

One-hot outputs are far from independent, so against the prior all outputs together count as one.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastvrf import gp_optimize
from fastvrf.covariances import Covariance
from fastvrf.estimators import priors
from fastvrf.estimators.exact_solver import ExactSolver
from fastvrf.estimators.feature_scaling import SCALINGS, fit_scaling, scaling_negative_log_prior
from fastvrf.estimators.hyperparameters import (
    COVARIANCES,
    LINEAR,
    MATERN_1_5,
    FixedHyperparameters,
    Hyperparameters,
)
from fastvrf.estimators.input_transform import fit_input_transform
from fastvrf.estimators.limits import MAX_EXACT
from fastvrf.estimators.samples import (
    COMPARED,
    can_search,
    random_sample,
    sample_to_search,
    searched_points,
)
from fastvrf.estimators.support_set import SupportSet
from fastvrf.tables.rounding import varies

EMBEDDING = 32  # the least width at which rows may be embeddings, whose length means little
SEARCH_TOLERANCE = 0.05  # in nats
LEAST_RIDGE = 1e-6
FIRST_RIDGE = 0.2
LEAST_POINTS = 20  # for a lengthscale for each column
MOST_COLUMNS = 128  # likewise, unless regression has many points
MANY_POINTS = 10_000
STATIONARY = ("exponential", MATERN_1_5, "matern52", "rbf")
PRICE = 2.5  # of each column's lengthscale, in nats


def plain_process(support: SupportSet, fixed: FixedHyperparameters) -> Hyperparameters:
    """The most probable scaling, covariance, bandwidth and ridge, with one lengthscale for all."""
    names = [fixed.scaling] if fixed.scaling else _plausible_scalings(support)
    costs = support.weights.new_tensor([scaling_negative_log_prior(n, support) for n in names])
    bandwidth_prior = priors.BANDWIDTH.held_at(fixed.bandwidth)
    ridge_prior = priors.RIDGE.held_at(fixed.ridge)
    sample = sample_to_search(support)
    if sample is None:
        name = names[int(costs.argmin())]
        return Hyperparameters(name, MATERN_1_5, bandwidth_prior.median, ridge_prior.median)

    def log_prior(kernel: Any, noise: Tensor) -> Tensor:
        bandwidth = kernel.covariance.lengthscale[..., 0]
        return bandwidth_prior(bandwidth) + ridge_prior(noise / kernel.scale)

    x = torch.stack([fit_scaling(name, support)(sample.points) for name in names])
    candidates = {}
    stays_rough = support.has_classes or fixed.has_tiny_ridge
    for covariance in [MATERN_1_5] if stays_rough else [MATERN_1_5, "rbf"]:
        start = COVARIANCES[covariance](bandwidth_prior.median)
        found, ridges, evidence = _optimize(start, x, sample, fixed, log_prior)
        bandwidths = found.lengthscale[:, 0].tolist()
        for task, name in enumerate(names):
            bandwidth = fixed.bandwidth or bandwidths[task]
            candidate = Hyperparameters(name, covariance, bandwidth, ridges[task])
            candidates[candidate] = float(costs[task] - evidence[task])
    return min(candidates, key=candidates.__getitem__)


def tune_columns(
    start: Hyperparameters,
    support: SupportSet,
    fixed: FixedHyperparameters,
    groups: Tensor,
    most: int | None = None,
) -> Hyperparameters:
    """``start`` with the best ridge and, unless it is linear, a lengthscale for each column.

    Features with one number in ``groups`` come from one column. The search is on ``most``
    points, by default ``searched_points``.
    """
    sample = sample_to_search(support, most or searched_points(support))
    assert sample is not None
    transform = fit_input_transform(start, support, sample)
    x = transform(sample.points)[None]
    warped_groups = groups[transform.warp.sources]
    ridge_prior = priors.RIDGE.held_at(fixed.ridge)
    columns = varying_columns(x[0], warped_groups)

    def log_prior(kernel: Any, noise: Tensor) -> Tensor:
        of_ridge = ridge_prior(noise / kernel.scale)
        if start.covariance == LINEAR:
            return of_ridge
        return of_ridge + priors.of_lengthscales(kernel.covariance.lengthscale[..., columns])

    kernel = COVARIANCES[start.covariance](x.new_full(x.shape[-1:], start.bandwidth))
    found, [ridge], _ = _optimize(
        kernel, x, sample, fixed, log_prior, groups=warped_groups, guess=False
    )
    if start.covariance == LINEAR:
        return start._replace(ridge=ridge)
    lengthscales = found.lengthscale[0, columns]
    bandwidth = lengthscales.log().mean().exp()
    stretches = x.new_ones(int(groups.max()) + 1)
    stretches[warped_groups[columns]] = lengthscales / bandwidth
    return start._replace(
        bandwidth=float(bandwidth), ridge=ridge, stretches=tuple(stretches[groups].tolist())
    )


def start_for_columns(plain: Hyperparameters, fixed: FixedHyperparameters) -> Hyperparameters:
    """Where searches for each column's lengthscale begin, given the plain process."""
    bandwidth = min(plain.bandwidth, priors.BANDWIDTH.median)
    return Hyperparameters(fixed.scaling or "standard", MATERN_1_5, bandwidth, FIRST_RIDGE)


def best_single_process(
    support: SupportSet, fixed: FixedHyperparameters, groups: Tensor
) -> Hyperparameters:
    """The plain process, or one with a lengthscale for each column if that gains enough."""
    plain = plain_process(support, fixed)
    columns = int(groups.max()) + 1
    has_enough = len(support) >= max(LEAST_POINTS, 2 * columns)
    if columns == 1 or not has_enough or not may_tune_columns(support, fixed, groups):
        return plain
    has_many = len(support) > MAX_EXACT
    compared = random_sample(support, 2 * COMPARED if has_many else COMPARED)
    costs = {plain: _leave_one_out_cost(compared, plain)}
    start = start_for_columns(plain, fixed)
    for covariance in [MATERN_1_5] if support.has_classes else STATIONARY:
        learned = tune_columns(start._replace(covariance=covariance), support, fixed, groups)
        costs[learned] = _leave_one_out_cost(compared, learned) + PRICE * (columns + 1)
    best = min(costs, key=costs.__getitem__)
    if has_many and best is not plain:
        return tune_columns(best._replace(stretches=None), support, fixed, groups, COMPARED)
    return best


def may_tune_columns(support: SupportSet, fixed: FixedHyperparameters, groups: Tensor) -> bool:
    """Whether the features are a table's columns, few enough to get a lengthscale each."""
    columns = int(groups.max()) + 1
    is_embedding = columns == 1 < len(groups)
    has_many_points = len(support) > MANY_POINTS and not support.has_classes
    is_narrow = columns <= MOST_COLUMNS or has_many_points
    is_free = fixed.bandwidth is None and not fixed.has_tiny_ridge
    return is_narrow and is_free and not is_embedding and can_search(support)


def varying_columns(points: Tensor, groups: Tensor) -> list[int]:
    """The place of one feature of each column that varies; if none does, of the first feature."""
    places = varies(points).nonzero()[:, 0]
    _, first = np.unique(groups[places].numpy(), return_index=True)
    return places[first].tolist() or [0]


def _optimize(
    kernel: Covariance,
    x: Tensor,
    sample: SupportSet,
    fixed: FixedHyperparameters,
    log_prior: Callable[[Any, Tensor], Tensor],
    **options: Any,
) -> tuple[Any, list[float], Tensor]:
    """For each task of x: the best kernel function, its ridge, and the log posterior there."""
    y = sample.standardized_targets
    outputs = y.shape[1]
    posterior = gp_optimize(
        1.0 * kernel,
        x,
        y,
        fixed.ridge or FIRST_RIDGE,
        log_prior=lambda *values: outputs * log_prior(*values),
        sample_weight=None if sample.weights.eq(1).all() else sample.weights,
        tolerance=outputs * SEARCH_TOLERANCE,
        **options,
    )
    found: Any = posterior.covariance
    noise = posterior.noise_variance
    ridges = [fixed.ridge or max(ridge, LEAST_RIDGE) for ridge in (noise / found.scale).tolist()]
    evidence = posterior.log_marginal() / outputs + log_prior(found, noise)
    return found.covariance, ridges, evidence.nan_to_num(-math.inf)


def _plausible_scalings(support: SupportSet) -> list[str]:
    """All scalings for rows that may be embeddings, and else all but ``"unit"``."""
    may_be_embeddings = support.points.shape[1] >= EMBEDDING
    return [name for name in SCALINGS if name != "unit" or may_be_embeddings]


def _leave_one_out_cost(support: SupportSet, hyperparameters: Hyperparameters) -> float:
    """The negative log likelihood of leave-one-out errors of one size, up to a constant.

    The marginal likelihood would favor the covariance that best describes its errors, which need
    not be the one that makes the smallest.
    """
    predicted = ExactSolver(support, hyperparameters).hold_out().mean
    errors = (predicted - support.targets) * support.target_factors
    mean_square = float(support.average(errors.square()).mean())
    return len(errors) / 2 * math.log(mean_square + 1e-30)
