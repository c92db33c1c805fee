"""The conditioned process of every output, in the units of the transformed data."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf.botorch.fitting import Hyperparameters, Tasks
from fastvrf.covariances import RBF
from fastvrf.ops.exact.gp import gp_fit
from fastvrf.ops.exact.posterior import GaussianProcess

MOST_DIRECT_ENTRIES = 2**15  # of the Gram matrix between queries and points


class DirectMarginals(NamedTuple):
    """Means and variances at a few queries, in a dozen of torch's calls.

    An acquisition optimizer asks for them hundreds of times. ``predict`` would spend most of that
    time on its checks and on planning its blocks.
    """

    center: Tensor  # [m, 1, d], which keeps the expanded squares from cancelling
    lengthscale: Tensor  # [m, 1, d]
    points: Tensor  # [m, d, n], centered and in lengthscales
    offsets: Tensor  # [m, 1, n], −‖point‖² / 2
    alpha: Tensor  # [m, n, 1]
    factor: Tensor  # [m, n, n], upper triangular
    constant: Tensor  # [m, 1, 1]

    def __call__(self, query: Tensor) -> tuple[Tensor, Tensor]:
        """From ``[..., q, d]`` to two of ``[..., m, q]``."""
        scaled = (query.flatten(0, -2) - self.center) / self.lengthscale
        offsets = self.offsets.sub(scaled.square().sum(-1, keepdim=True), alpha=0.5)
        cross = offsets.baddbmm(scaled, self.points).exp()
        mean = self.constant.baddbmm(cross, self.alpha)
        white = torch.linalg.solve_triangular(self.factor, cross, upper=True, left=False)
        variance = (1 - white.square().sum(-1)).clamp(min=0)
        shape = (len(mean), *query.shape[:-1])
        return mean.view(shape).movedim(0, -2), variance.view(shape).movedim(0, -2)


@dataclass(frozen=True)
class Process:
    """Outputs are the last dimension of tasks, and every tensor is float64."""

    values: Hyperparameters
    centered: GaussianProcess  # of the outcomes less the constant mean

    def moments(self, query: Tensor, variance: str) -> tuple[Tensor, Tensor]:
        """Means ``[..., m, q]``, and variances or covariances, at queries ``[..., q, d]``."""
        alpha = self.centered._alpha
        is_small = query.shape[:-1].numel() * alpha.numel() <= MOST_DIRECT_ENTRIES
        if variance == "diagonal" and alpha.dim() == 3 and is_small:
            return self._direct(query)
        mean, spread = self.centered.predict(query.unsqueeze(-3), variance)
        assert spread is not None
        return mean.squeeze(-1) + self.values.constant.unsqueeze(-1), spread

    def update(self, tasks: Tasks) -> "Process":
        """Condition on more points. Fantasies at the same points share one factor."""
        residuals, weights = _residuals_and_weights(tasks, self.values)
        grown = self.centered.update(tasks.x, residuals, sample_weight=weights)
        return Process(self.values, grown)

    @cached_property
    @torch.inference_mode(False)
    @torch.enable_grad()
    def _direct(self) -> DirectMarginals:
        x = self.centered._x
        center = x.detach().mean(-2, keepdim=True)
        lengthscale = self.values.lengthscale[:, None]
        points = ((x - center) / lengthscale).mT
        return DirectMarginals(
            center=center,
            lengthscale=lengthscale,
            points=points,
            offsets=-0.5 * points.square().sum(-2, keepdim=True),
            alpha=self.centered._alpha,
            factor=self.centered._factor.mT,
            constant=self.values.constant[:, None, None],
        )


def condition(tasks: Tasks, values: Hyperparameters) -> Process:
    """Condition the prior with these hyperparameters on the tasks' points."""
    residuals, weights = _residuals_and_weights(tasks, values)
    covariance = RBF(values.lengthscale)
    return Process(values, gp_fit(covariance, tasks.x, residuals, 1.0, sample_weight=weights))


def _residuals_and_weights(tasks: Tasks, values: Hyperparameters) -> tuple[Tensor, Tensor]:
    residuals = tasks.y - values.constant[..., None]
    return residuals[..., None], 1 / tasks.noise(values.noise)
