"""A lengthscale for each column, by gradient steps on the marginal likelihood of random rows."""

import math

import torch
from torch import Tensor

from fastvrf import gp_log_marginal
from fastvrf.estimators.core.gaussian_process import COVARIANCES, Settings
from fastvrf.estimators.core.support import Support

BATCH, STEPS, RATE = 1024, 60, 0.15
TRIED = 2048  # rows on which the result must beat one lengthscale for all
LEAST_RIDGE, WIDEST = 1e-6, 7.0  # the latter for the logarithm of a lengthscale


@torch.inference_mode(False)
@torch.enable_grad()
def refine(support: Support, start: Settings, fixed_ridge: bool) -> Settings:
    """The likeliest of the start and, for each covariance, what the steps make of it."""
    scaling, variance = start.scaling_for(support), support.variance(support.y)
    units = torch.where(variance > 0, variance.rsqrt(), 0)
    generator, prior_mean = torch.Generator().manual_seed(0), support.prior_mean
    order = torch.randperm(len(support.y), generator=generator)

    def cost(covariance: str, logs: Tensor, rows: Tensor) -> Tensor:
        """The logarithms are of each lengthscale, of the ridge and of the signal's variance."""
        lengthscales, ridge, signal = logs[:-2].exp(), logs[-2].exp(), logs[-1].exp()
        x, y = scaling(support.points[rows]), (support.y[rows] - prior_mean) * units
        kernel, weights = COVARIANCES[covariance](lengthscales), support.weights[rows]
        fit = gp_log_marginal(
            kernel, x, y / signal.sqrt(), ridge, sample_weight=weights, jitter=1e-9
        )
        return logs[-1] / 2 - fit / y.numel()

    def descend(covariance: str, frozen: slice) -> Tensor:
        first = [start.bandwidth] * support.points.shape[1] + [start.ridge, 1.0]
        logs = units.new_tensor(first).log().requires_grad_()
        optimizer = torch.optim.Adam([logs], lr=RATE)
        for step in range(STEPS):
            rows = order[TRIED:][torch.randperm(len(order) - TRIED, generator=generator)[:BATCH]]
            [logs.grad] = torch.autograd.grad(cost(covariance, logs, rows), logs)
            logs.grad[frozen] = 0
            optimizer.param_groups[0]["lr"] = RATE * min(1, 2 * (1 - step / STEPS))
            optimizer.step()
            logs.data[:-2].clamp_(-WIDEST, WIDEST)
            logs.data[-2:].clamp_(min=math.log(min(LEAST_RIDGE, start.ridge)))
        return logs.detach()

    frozen = slice(-2, -1) if fixed_ridge else slice(0)
    trials = [(start.covariance, descend(start.covariance, slice(-1)))]  # only the signal moves
    trials += [(covariance, descend(covariance, frozen)) for covariance in COVARIANCES]
    best = min(trials, key=lambda trial: float(cost(trial[0], trial[1], order[:TRIED])))
    if best is trials[0]:
        return start
    covariance, logs = best
    middle, ridge = logs[:-2].mean(), start.ridge if fixed_ridge else float(logs[-2].exp())
    stretches = (logs[:-2] - middle).exp().tolist()
    return Settings(start.scaling, covariance, float(middle.exp()), ridge, stretches)
