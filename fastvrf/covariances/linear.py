"""The linear covariance."""

from dataclasses import dataclass

from torch import Tensor

from fastvrf.covariances.base import Covariance
from fastvrf.covariances.built_in import BuiltIn
from fastvrf.covariances.geometry import inner_products
from fastvrf.covariances.spectra import Term


@dataclass(frozen=True, eq=False)
class Linear(Covariance, BuiltIn):
    """k = x · x′."""

    fused_as = "linear"

    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        return inner_products(x, x2)

    def diagonal(self, x: Tensor) -> Tensor:
        return x.square().sum(-1)

    def terms(self) -> list[Term]:
        return [Term(features=lambda x: x)]
