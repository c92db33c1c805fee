"""The cosine similarity."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fastvrf.covariances.base import Covariance
from fastvrf.covariances.geometry import both, inner_products


@dataclass(frozen=True, eq=False)
class Cosine(Covariance):
    """k = x · x′ / (‖x‖ ‖x′‖). A zero vector's norm counts as 1, so its covariances are 0."""

    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        return inner_products(*both(unit_rows, x, x2))

    def diagonal(self, x: Tensor) -> Tensor:
        return unit_rows(x).square().sum(-1)


def unit_rows(x: Tensor) -> Tensor:
    squares = x.square().sum(-1, keepdim=True)
    return x * torch.where(squares == 0, 1, squares).rsqrt()
