"""The exact gram matrix of a covariance."""

from torch import Tensor

from fastvrf import reference
from fastvrf.covariances.base import CovarianceLike


def gram(
    covariance: CovarianceLike,
    x: Tensor,
    x2: Tensor | None = None,
    *,
    backend: str | None = None,
    precision: str = "full",
) -> Tensor:
    """K = k(x, x2): ``[..., n, d]`` and ``[..., m, d]`` to ``[..., n, m]``."""
    return reference.gram(covariance, x, x2)
