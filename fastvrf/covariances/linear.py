"""The linear covariance."""

from dataclasses import dataclass

from torch import Tensor

from fastvrf.covariances.base import Covariance
from fastvrf.covariances.geometry import inner_products


@dataclass(frozen=True, eq=False)
class Linear(Covariance):
    """k = x · x′."""

    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        return inner_products(x, x2)

    def diagonal(self, x: Tensor) -> Tensor:
        return x.square().sum(-1)
