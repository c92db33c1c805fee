"""Gaussian-process regression with an exact covariance."""

from torch import Tensor

from fastvrf import reference
from fastvrf.covariances.base import CovarianceLike
from fastvrf.reference import Posterior


def gp_log_marginal(
    covariance: CovarianceLike,
    x: Tensor,
    y: Tensor,
    noise_variance: Tensor | float,
    *,
    mask: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
    backend: str | None = None,
    precision: str = "full",
) -> Tensor:
    """The log marginal likelihood, ``[...]``, summed over the C outputs."""
    return reference.gp_log_marginal(
        covariance, x, y, noise_variance, mask=mask, jitter=jitter, check=check
    )


def gp_predict(
    covariance: CovarianceLike,
    x: Tensor,
    y: Tensor,
    query: Tensor,
    noise_variance: Tensor | float,
    *,
    variance: str | None = "diagonal",
    mask: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
    backend: str | None = None,
    precision: str = "full",
) -> Posterior:
    """The posterior mean and variance of the latent function at the queries."""
    solve = {"mask": mask, "jitter": jitter, "check": check}
    return reference.gp_predict(covariance, x, y, query, noise_variance, variance=variance, **solve)
