"""The Matérn covariances whose functions are continuous, or once or twice differentiable."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fastvrf.covariances.base import Covariance
from fastvrf.covariances.geometry import inverse, squared_differences, squared_distances
from fastvrf.covariances.parameters import check_number


@dataclass(frozen=True, eq=False)
class Matern(Covariance):
    """k = exp(−s) for ν = 0.5, (1 + s) exp(−s) for ν = 1.5, and (1 + s + s² / 3) exp(−s) for 2.5.

    Here s = √(2ν) ‖(x − x′) / lengthscale‖.

    Attributes:
        lengthscale: a number > 0, ``[..., 1]``, or ``[..., d]`` for one per dimension.
        nu: the smoothness ν: 0.5, 1.5 or 2.5.
    """

    lengthscale: Tensor | float
    nu: float = 2.5

    def __post_init__(self) -> None:
        check_number("lengthscale", self.lengthscale, positive=True)
        if isinstance(self.nu, Tensor) or self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu is {self.nu!r}; it must be the number 0.5, 1.5 or 2.5")

    def formula(self, x: Tensor, x2: Tensor) -> Tensor:
        if self.nu == 0.5:  # its cusp would magnify the rounding of an expanded square
            square = squared_differences(x, x2, inverse(self.lengthscale, x))
            return torch.where(square == 0, 1, (-torch.where(square == 0, 1, square).sqrt()).exp())
        square = 2 * self.nu * squared_distances(x, x2, inverse(self.lengthscale, x))
        # The root has no derivative at 0, where k has: there, Taylor's series takes over.
        near = square < torch.finfo(square.dtype).eps
        s = torch.where(near, 1, square).sqrt()
        if self.nu == 1.5:
            return torch.where(near, 1 - square / 2, (1 + s) * (-s).exp())
        series = 1 - square / 6 + square.square() / 24
        return torch.where(near, series, (1 + s + square / 3) * (-s).exp())

    def diagonal(self, x: Tensor) -> Tensor:
        return x.new_ones(x.shape[:-1])
