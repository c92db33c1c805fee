"""A lengthscale for each column, by gradient steps on the marginal likelihood of random rows."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fastvrf import gp_log_marginal
from fastvrf.estimators.core.gaussian_process import COVARIANCES, Process, Settings
from fastvrf.estimators.core.support import Support

MANY = 10_000  # points, whose fit takes so long that more and larger steps are cheap beside it
FEW, MOST_COLUMNS = 20, 100  # points at least; columns at most, unless the points are many
SCHEDULES = {False: (500, 40, 0.25), True: (1024, 60, 0.15)}  # rows, steps and rate, by many
TRIED = 2048  # rows on which the result must beat one lengthscale for all
PRICE = 2.5  # of each column's lengthscale, in nats
PRIOR_WIDTH = 1.5  # of a lengthscale's logarithm, about the mean of all
LEAST_RIDGE, WIDEST = 1e-6, 7.0  # the latter for the logarithm of a lengthscale


@torch.inference_mode(False)
@torch.enable_grad()
def refine(support: Support, start: Settings, groups: Tensor, fixed_ridge: bool) -> Settings:
    """The start, unless what the steps make of it under some covariance is worth its price."""
    points, columns = len(support.y), int(groups.max()) + 1
    widest = points if points > MANY and not support.has_classes else MOST_COLUMNS
    if points < FEW or not 1 < columns <= min(widest, points / 2) or not support.has_peer.any():
        return start
    generator = torch.Generator().manual_seed(0)
    tried = support.take(torch.randperm(points, generator=generator)[:TRIED])
    costs = {start: _error(tried, start)}
    for covariance in [start.covariance] if support.has_classes else COVARIANCES:
        trial = start._replace(covariance=covariance)
        trial = _learn(support, trial, groups.clone(), fixed_ridge, generator)
        costs[trial] = _error(tried, trial) + PRICE * (columns + 1)
    return min(costs, key=costs.__getitem__)


def _learn(
    support: Support,
    start: Settings,
    groups: Tensor,
    fixed_ridge: bool,
    generator: torch.Generator,
) -> Settings:
    scaling, points = start.scaling_for(support), len(support.y)
    batch, steps, rate = SCHEDULES[points > MANY]

    def cost(logs: Tensor) -> Tensor:
        """For one point. Of the logarithms of each lengthscale, the ridge and the signal."""
        sample = support.take(torch.randperm(points, generator=generator)[:batch])
        lengths = logs[:-2].clamp(-WIDEST, WIDEST)
        kernel = COVARIANCES[start.covariance](lengths.exp()[groups])
        ridge = start.ridge if fixed_ridge else logs[-2].exp() + LEAST_RIDGE
        x, y = scaling(sample.points), sample.standard_targets * (-logs[-1] / 2).exp()
        fit = gp_log_marginal(kernel, x, y, ridge, sample_weight=sample.weights, jitter=1e-9)
        doubt = (lengths - lengths.mean()).square().sum() / (2 * PRIOR_WIDTH**2)
        return logs[-1] / 2 - fit / y.numel() + doubt / points

    first = [start.bandwidth] * (int(groups.max()) + 1) + [start.ridge, 1.0]
    logs = _descend(cost, support.weights.new_tensor(first).log(), steps, rate)
    lengths = logs[:-2].clamp(-WIDEST, WIDEST)
    return start._replace(
        bandwidth=float(lengths.mean().exp()),
        ridge=start.ridge if fixed_ridge else float(logs[-2].exp()) + LEAST_RIDGE,
        stretches=tuple((lengths - lengths.mean()).exp()[groups].tolist()),
    )


def _descend(cost: Callable[[Tensor], Tensor], place: Tensor, steps: int, rate: float) -> Tensor:
    """Adam, slowing to a halt. Importing torch's own takes longer than a whole small fit."""
    mean, square = torch.zeros_like(place), torch.zeros_like(place)
    for step in range(1, steps + 1):
        [gradient] = torch.autograd.grad(cost(place.requires_grad_()), place)
        mean, square = mean.lerp(gradient, 0.2), square.lerp(gradient.square(), 0.1)
        direction = mean / (1 - 0.8**step) / ((square / (1 - 0.9**step)).sqrt() + 1e-8)
        place = place.detach() - rate * min(1, 2 * (steps + 1 - step) / steps) * direction
    return place


def _error(support: Support, settings: Settings) -> float:
    """The negative log likelihood of leave-one-out errors of one size, up to a constant.

    The marginal likelihood would favor the covariance that best describes its errors, which need
    not be the one that makes the smallest.
    """
    errors = (Process(support, settings).hold_out().mean - support.targets) * support.units
    return len(errors) / 2 * math.log(float(support.average(errors.square()).mean()) + 1e-30)
