"""The cosine similarity."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fastvrf.covariances.base import Covariance
from fastvrf.covariances.built_in import BuiltIn
from fastvrf.covariances.geometry import both, inner_products
from fastvrf.covariances.spectra import Term


@dataclass(frozen=True, eq=False)
class Cosine(Covariance, BuiltIn):
    """k = x · x′ / (‖x‖ ‖x′‖). A zero vector's norm counts as 1, so its covariances are 0."""

    fused_as = "cosine"

    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        return inner_products(*both(unit_rows, x, x2))

    def diagonal(self, x: Tensor) -> Tensor:
        return unit_rows(x).square().sum(-1)

    def terms(self) -> list[Term]:
        return [Term(features=unit_rows)]


def unit_rows(x: Tensor) -> Tensor:
    """Each point over its norm. A zero vector stays as it is."""
    squares = x.square().sum(-1, keepdim=True)
    return x * torch.where(squares == 0, 1, squares).rsqrt()
