"""A Gaussian process with a learned covariance, conditioned afresh on each task."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fastvrf.nn.arguments import log_of_positive
from fastvrf.nn.learned_covariances import Choice, learned, name_of_learned
from fastvrf.nn.settings import SavedSettings
from fastvrf.ops.exact.gp import gp_fit, gp_log_marginal, gp_predict

NOISE_FLOOR = 1e-4
JITTER = 1e-6  # a learned noise can fall below the rounding of a large float32 gram


class GPHead(SavedSettings):
    """Exact Gaussian-process regression on each task's features, with learned hyperparameters.

    One process with a mean of zero serves all C outputs. It ignores autocast.

    Args:
        covariance: the kernel function, which is given the features over √d and gets a learned
            scale. One of ``"rbf"``, ``"matern"``, ``"matern-1.5"``, ``"matern-0.5"``,
            ``"linear"``, ``"poly1"``, ``"poly2"``, ``"cossim"`` and ``"spectral"``, or your own
            ``k(x, x2)``, which may be a module with parameters.
        noise_variance: fixed, or None to learn it.
        backend: ``"cpu"``, ``"cuda"``, ``"torch"`` or ``"reference"``; by default the fastest.
        width: d, the number of features, which ``"spectral"`` needs.

    Example:
        >>> head = GPHead("rbf")
        >>> x, y, query = torch.randn(8, 5, 16), torch.randn(8, 5, 1), torch.randn(8, 20, 16)
        >>> loss = -head.log_marginal(x, y).mean()
        >>> mean, variance = head(x, y, query, "diagonal")
        >>> mean.shape, variance.shape
        (torch.Size([8, 20, 1]), torch.Size([8, 20]))
    """

    _checked: ClassVar[dict[str, str]] = {
        "covariance": "covariance",
        "fixed_noise": "noise_variance",
    }
    _checks_solves = True  # a whole evaluation turns it off, and looks for NaN at its end

    def __init__(
        self,
        covariance: Choice = "rbf",
        noise_variance: float | None = None,
        backend: str | None = None,
        *,
        width: int | None = None,
    ) -> None:
        super().__init__()
        self.covariance = learned(covariance, width)
        self.fixed_noise = noise_variance
        self.backend = backend
        if noise_variance is not None:
            log_of_positive("noise_variance", noise_variance)
        else:
            self.raw_noise = nn.Parameter(torch.zeros(()))

    @property
    def noise_variance(self) -> Tensor | float:
        """The variance of the noise, fixed or as it now stands."""
        return self.fixed_noise or NOISE_FLOOR + F.softplus(self.raw_noise)

    def forward(
        self,
        x: Tensor,
        y: Tensor,
        query: Tensor,
        variance: str | None = None,
        sample_weight: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the posterior mean, ``[..., m, C]``, and the latent variance or None.

        Args:
            x: the support's features, ``[..., n, d]``.
            y: its targets, ``[..., n, C]``.
            query: the queries' features, ``[..., m, d]``.
            variance: ``"diagonal"`` for ``[..., m]``, ``"full"`` for ``[..., m, m]``, or None.
            sample_weight: ``[..., n]``, ≥ 0. It divides a support point's noise; 0 masks the point.
        """
        with torch.autocast(x.device.type, enabled=False):
            task = _points(x, y), y, _points(query, y)
            solving = self._solver_options(sample_weight)
            return gp_predict(self.covariance(), *task, variance=variance, **solving)

    def sample(
        self,
        x: Tensor,
        y: Tensor,
        query: Tensor,
        count: int,
        generator: torch.Generator | None = None,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        """Draw latent functions, each joint over the queries: ``[count, ..., m, C]``.

        Args:
            x: the support's features, ``[..., n, d]``.
            y: its targets, ``[..., n, C]``.
            query: the queries' features, ``[..., m, d]``.
            count: the number of draws.
            generator: the source of randomness; by default torch's own.
            sample_weight: ``[..., n]``, ≥ 0. It divides a support point's noise; 0 masks the point.
        """
        with torch.autocast(x.device.type, enabled=False):
            solving = self._solver_options(sample_weight)
            posterior = gp_fit(self.covariance(), _points(x, y), y, **solving)
            return posterior.sample(_points(query, y), count, generator)

    def log_marginal(self, x: Tensor, y: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        """Return log p(y | x) of each task, ``[...]``.

        Args:
            x: the features of its points, ``[..., n, d]``.
            y: their targets, ``[..., n, C]``.
            sample_weight: ``[..., n]``, ≥ 0. It divides a support point's noise; 0 masks the point.
        """
        with torch.autocast(x.device.type, enabled=False):
            solving = self._solver_options(sample_weight)
            return gp_log_marginal(self.covariance(), _points(x, y), y, **solving)

    def _checked_value(self, attribute: str) -> object:
        value = super()._checked_value(attribute)
        return name_of_learned(self.covariance) if attribute == "covariance" else value

    def _solver_options(self, sample_weight: Tensor | None) -> dict[str, Any]:
        return {
            "noise_variance": self.noise_variance,
            "sample_weight": sample_weight,
            "jitter": 0.0 if self.fixed_noise else JITTER,
            # In training, a failed task shows as a NaN loss.
            "check": self._checks_solves and not self.training,
            "backend": self.backend,
        }


def _points(features: Tensor, y: Tensor) -> Tensor:
    """Divide features by √d. Unscaled, wide ones would make a stationary gram the identity."""
    return features.to(y.dtype) * features.shape[-1] ** -0.5
