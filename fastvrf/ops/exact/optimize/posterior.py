"""The posterior of ``gp_optimize``, which computes in float64 and answers in the user's dtype.

A maximum of the likelihood often has a noise below float32's rounding of the prior variance.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fastvrf.covariances.base import CovarianceLike
from fastvrf.ops.exact.posterior import GaussianProcess
from fastvrf.reference import Posterior


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OptimizedProcess(GaussianProcess):
    """The posterior that ``gp_optimize`` returns. ``update`` keeps its hyperparameters.

    Attributes:
        converged: ``[...]``, whether each task has reached a maximum.
    """

    # Pickles hold these names.
    converged: Tensor
    _given_covariance: CovarianceLike  # these two are in the user's dtype
    _given_noise: Tensor

    @property
    def covariance(self) -> CovarianceLike:
        return self._given_covariance

    @property
    def noise_variance(self) -> Tensor:
        return self._given_noise

    def predict(self, query: Tensor, variance: str | None = "diagonal") -> Posterior:
        return self._narrowed(super().predict(self._widened(query), variance))

    def sample(
        self,
        query: Tensor,
        count: int,
        generator: torch.Generator | None = None,
        *,
        exact: bool | None = None,
    ) -> Tensor:
        draws = super().sample(self._widened(query), count, generator, exact=exact)
        return draws.to(self._given_noise.dtype)

    def leave_one_out(self) -> Posterior:
        return self._narrowed(super().leave_one_out())

    def log_marginal(self) -> Tensor:
        return super().log_marginal().to(self._given_noise.dtype)

    def update(
        self,
        x: Tensor,
        y: Tensor,
        *,
        mask: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> GaussianProcess:
        x, y, sample_weight = map(self._widened, (x, y, sample_weight))
        return super().update(x, y, mask=mask, sample_weight=sample_weight)

    def _widened(self, value: Any) -> Any:
        """A tensor of the user's dtype in that of the support. The checks refuse others."""
        if not isinstance(value, Tensor) or not value.is_floating_point():
            return value
        is_as_given = max(value.itemsize, 4) == self._given_noise.itemsize
        return value.to(self._x.dtype) if is_as_given else value

    def _narrowed(self, moments: Posterior) -> Posterior:
        dtype = self._given_noise.dtype
        mean, variance = moments
        return Posterior(mean.to(dtype), None if variance is None else variance.to(dtype))
