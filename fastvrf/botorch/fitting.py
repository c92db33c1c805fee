"""The most probable hyperparameters under BoTorch's default priors (Hvarfner et al. 2024).

log lengthscale ~ N(√2 + log(d) / 2, 3) and log noise ~ N(−4, 1). The constant mean has no prior.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np
import torch
from botorch.exceptions import ModelFittingError, OptimizationWarning
from numpy import ndarray
from torch import Tensor

from fastvrf.covariances import RBF
from fastvrf.ops.exact.gp import gp_log_marginal
from fastvrf.ops.exact.optimize import bfgs


class LogNormal(NamedTuple):
    """A prior, by its logarithm's mean and variance, and the least value that is allowed."""

    mean: float
    variance: float
    floor: float

    @property
    def mode(self) -> float:
        return math.exp(self.mean - self.variance)


NOISE_PRIOR = LogNormal(mean=-4.0, variance=1.0, floor=1e-4)


def lengthscale_prior(width: int) -> LogNormal:
    """The prior of each lengthscale, for points of this many columns."""
    return LogNormal(mean=math.sqrt(2) + math.log(width) / 2, variance=3.0, floor=0.025)


class Hyperparameters(NamedTuple):
    """The values of each task."""

    constant: Tensor  # [...]
    lengthscale: Tensor  # [..., d]
    noise: Tensor  # [...]


class Tasks(NamedTuple):
    """Transformed observations in float64, where each output is a task."""

    x: Tensor  # [..., n, d]
    y: Tensor  # [..., n]
    known_noise: Tensor | None  # [..., n]; NaN at a point that has the learned noise

    def noise(self, learned: Tensor) -> Tensor:
        """Each point's noise variance, ``[..., n]``."""
        if self.known_noise is None:
            return learned[..., None].expand(*learned.shape, self.y.shape[-1])
        return torch.where(self.known_noise.isnan(), learned[..., None], self.known_noise)


@torch.inference_mode(False)
@torch.enable_grad()
def fit(tasks: Tasks, start: Hyperparameters) -> Hyperparameters:
    """Maximize each task's marginal likelihood times the priors."""
    batch = tasks.y.shape[:-1]
    objective = _Objective(tasks)
    logs = torch.cat([start.lengthscale, start.noise[..., None]], -1).log()
    point = torch.cat([start.constant[..., None], logs], -1).expand(*batch, -1)
    lower = np.array([-np.inf, *np.log(objective.floors)])
    upper = np.full_like(lower, np.inf)
    found = bfgs.minimize(objective, point.flatten(0, -2).numpy(force=True), lower, upper)
    if not np.isfinite(found.value).all():
        raise ModelFittingError(
            "the marginal likelihood is not finite. Scale train_X to the unit cube, and "
            "standardize train_Y"
        )
    if not found.converged.all():
        message = "the search for hyperparameters has not converged; its best values are used"
        warnings.warn(message, OptimizationWarning, stacklevel=2)
    return _hyperparameters(torch.from_numpy(found.point).to(tasks.y).unflatten(0, batch))


def _hyperparameters(points: Tensor) -> Hyperparameters:
    """Read points of the search: the constant, and then the logarithms of the other values."""
    values = points[..., 1:].exp()
    return Hyperparameters(points[..., 0], values[..., :-1], values[..., -1])


class _Objective:
    """The negative log posterior density, up to a constant, of tasks along one axis."""

    def __init__(self, tasks: Tasks) -> None:
        x, y, known = tasks
        self.x = x.detach().expand(*y.shape, -1).flatten(0, -3).clone()
        self.y = y.detach().flatten(0, -2)
        self.known = None if known is None else known.detach().expand_as(y).flatten(0, -2)
        width = x.shape[-1]
        priors = [lengthscale_prior(width)] * width + [NOISE_PRIOR]
        self.means, self.variances, self.floors = np.array(priors).T

    def __call__(self, numbers: ndarray, points: ndarray) -> tuple[ndarray, ndarray]:
        leaf = torch.tensor(points, device=self.y.device, requires_grad=True)
        likelihood = self._log_likelihood(torch.from_numpy(numbers), _hyperparameters(leaf))
        (slopes,) = torch.autograd.grad(likelihood, leaf, torch.ones_like(likelihood))
        logs = points[:, 1:]
        pulls = (logs - self.means) / self.variances
        negative_log_prior = (pulls * (logs - self.means) / 2 + logs).sum(1)
        gradients = -slopes.numpy(force=True)
        gradients[:, 1:] += pulls + 1
        return negative_log_prior - likelihood.numpy(force=True), gradients

    def _log_likelihood(self, numbers: Tensor, values: Hyperparameters) -> Tensor:
        x = self.x[numbers]
        y = self.y[numbers]
        residuals = (y - values.constant[:, None])[..., None]
        covariance = RBF(values.lengthscale)
        if self.known is None:
            return gp_log_marginal(covariance, x, residuals, values.noise, check=False)
        weights = 1 / Tasks(x, y, self.known[numbers]).noise(values.noise)
        return gp_log_marginal(covariance, x, residuals, 1.0, sample_weight=weights, check=False)
