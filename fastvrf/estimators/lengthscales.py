"""A lengthscale for each column, by gradient steps on the marginal likelihood of random rows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf import gp_log_marginal
from fastvrf.estimators.exact_solver import ExactSolver
from fastvrf.estimators.hyperparameters import COVARIANCES, Hyperparameters
from fastvrf.estimators.support_set import SupportSet

LEAST_POINTS = 20
MANY_POINTS = 10_000  # whose fit takes so long that more and larger steps are cheap beside it
MOST_COLUMNS = 100  # unless the points are many
COMPARED = 2048  # rows on which the result must beat one lengthscale for all
PRICE = 2.5  # of each column's lengthscale, in nats
PRIOR_WIDTH = 1.5  # of a lengthscale's logarithm, about the mean of all
LARGEST_LOG = 7.0  # of a lengthscale, either way
LEAST_RIDGE = 1e-6


class _Schedule(NamedTuple):
    batch_size: int
    steps: int
    learning_rate: float


SHORT_SCHEDULE = _Schedule(batch_size=500, steps=40, learning_rate=0.25)
LONG_SCHEDULE = _Schedule(batch_size=1024, steps=60, learning_rate=0.15)


@torch.inference_mode(False)
@torch.enable_grad()
def with_lengthscales(
    support: SupportSet, start: Hyperparameters, groups: Tensor, fixed_ridge: bool
) -> Hyperparameters:
    """Hyperparameters with a lengthscale for each column, or ``start`` if they gain too little.

    Args:
        support: the examples.
        start: the best hyperparameters with one lengthscale.
        groups: the number of each feature's column, ``[d]``.
        fixed_ridge: whether the ridge of ``start`` is to stay.
    """
    columns = int(groups.max()) + 1
    if not _has_enough_points(support, columns):
        return start
    generator = torch.Generator().manual_seed(0)
    compared = support.subsample(torch.randperm(len(support), generator=generator)[:COMPARED])
    costs = {start: _leave_one_out_cost(compared, start)}
    for covariance in [start.covariance] if support.has_classes else COVARIANCES:
        initial = start._replace(covariance=covariance)
        learned = _learn(support, initial, groups.clone(), fixed_ridge, generator)
        costs[learned] = _leave_one_out_cost(compared, learned) + PRICE * (columns + 1)
    return min(costs, key=lambda hyperparameters: costs[hyperparameters])


def _has_enough_points(support: SupportSet, columns: int) -> bool:
    """Whether the support set can tell this many lengthscales apart."""
    points = len(support)
    most_columns = points / 2
    if points <= MANY_POINTS or support.has_classes:
        most_columns = min(most_columns, MOST_COLUMNS)
    return points >= LEAST_POINTS and 1 < columns <= most_columns and bool(support.has_peer.any())


def _learn(
    support: SupportSet,
    start: Hyperparameters,
    groups: Tensor,
    fixed_ridge: bool,
    generator: torch.Generator,
) -> Hyperparameters:
    """Optimize the logarithms of the lengthscales, the ridge and the signal's variance."""
    scaling = start.scaling_for(support)
    points = len(support)
    schedule = LONG_SCHEDULE if points > MANY_POINTS else SHORT_SCHEDULE

    def cost_per_point(logs: Tensor) -> Tensor:
        """The negative log posterior of a random batch. ``logs`` ends in ridge and signal."""
        batch = support.subsample(
            torch.randperm(points, generator=generator)[: schedule.batch_size]
        )
        log_lengths = logs[:-2].clamp(-LARGEST_LOG, LARGEST_LOG)
        covariance = COVARIANCES[start.covariance](log_lengths.exp()[groups])
        ridge = start.ridge if fixed_ridge else logs[-2].exp() + LEAST_RIDGE
        x = scaling(batch.points)
        y = batch.standardized_targets * (-logs[-1] / 2).exp()
        log_marginal = gp_log_marginal(
            covariance, x, y, ridge, sample_weight=batch.weights, jitter=1e-9
        )
        prior_cost = (log_lengths - log_lengths.mean()).square().sum() / (2 * PRIOR_WIDTH**2)
        return logs[-1] / 2 - log_marginal / y.numel() + prior_cost / points

    initial = [start.bandwidth] * (int(groups.max()) + 1) + [start.ridge, 1.0]
    logs = _adam(cost_per_point, support.weights.new_tensor(initial).log(), schedule)
    log_lengths = logs[:-2].clamp(-LARGEST_LOG, LARGEST_LOG)
    return start._replace(
        bandwidth=float(log_lengths.mean().exp()),
        ridge=start.ridge if fixed_ridge else float(logs[-2].exp()) + LEAST_RIDGE,
        stretches=tuple((log_lengths - log_lengths.mean()).exp()[groups].tolist()),
    )


def _adam(cost: Callable[[Tensor], Tensor], values: Tensor, schedule: _Schedule) -> Tensor:
    """Minimize ``cost`` by Adam, whose rate falls to 0 over the second half of the steps.

    Importing torch's own optimizer takes longer than a whole small fit.
    """
    mean = torch.zeros_like(values)
    square = torch.zeros_like(values)
    for step in range(1, schedule.steps + 1):
        [gradient] = torch.autograd.grad(cost(values.requires_grad_()), values)
        mean = mean.lerp(gradient, 0.2)
        square = square.lerp(gradient.square(), 0.1)
        direction = mean / (1 - 0.8**step) / ((square / (1 - 0.9**step)).sqrt() + 1e-8)
        decay = min(1, 2 * (schedule.steps + 1 - step) / schedule.steps)
        values = values.detach() - schedule.learning_rate * decay * direction
    return values


def _leave_one_out_cost(support: SupportSet, hyperparameters: Hyperparameters) -> float:
    """The negative log likelihood of leave-one-out errors of one size, up to a constant.

    The marginal likelihood would favor the covariance that best describes its errors, which need
    not be the one that makes the smallest.
    """
    predicted = ExactSolver(support, hyperparameters).hold_out().mean
    errors = (predicted - support.targets) * support.target_factors
    mean_square = float(support.average(errors.square()).mean())
    return len(errors) / 2 * math.log(mean_square + 1e-30)
