"""The Matérn covariances whose functions are continuous, or once or twice differentiable."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fastvrf.covariances.base import Covariance
from fastvrf.covariances.built_in import BuiltIn
from fastvrf.covariances.geometry import Profile, inverse, squared_differences, squared_distances
from fastvrf.covariances.parameters import LENGTH, check_number, per_dimension
from fastvrf.covariances.spectra import Frequencies, Normal, Spectrum, student_draws

FARTHEST_FREQUENCY = {0.5: 1e5, 1.5: 2e3, 2.5: 1e2}  # for each ν, in inverse lengthscales


def _profile_12(squares: Tensor, with_slopes: bool) -> tuple[Tensor, Tensor | None]:
    """k = exp(−s) with s = r, and its slope by r², −k / (2 s), which at 0 counts as 0."""
    s = squares.sqrt_()
    values = s.neg().exp_()
    if not with_slopes:
        return values, None
    return values, (values / s).mul_(-0.5).masked_fill_(s == 0, 0)


def _profile_32(squares: Tensor, with_slopes: bool) -> tuple[Tensor, Tensor | None]:
    """k = (1 + s) exp(−s) with s = √3 r, and its slope by r², −3 exp(−s) / 2."""
    s = squares.mul_(3).sqrt_()
    decay = s.neg().exp_()
    values = s.add_(1).mul_(decay)
    return values, decay.mul_(-1.5) if with_slopes else None


def _profile_52(squares: Tensor, with_slopes: bool) -> tuple[Tensor, Tensor | None]:
    """k = (1 + s + s² / 3) exp(−s) with s = √5 r, and its slope by r², −5 (1 + s) exp(−s) / 6."""
    s = squares.mul_(5).sqrt()
    decay = s.neg().exp_()
    linear = s.add_(1).mul_(decay)
    values = linear.addcmul(squares, decay, value=1 / 3)
    return values, linear.mul_(-5 / 6) if with_slopes else None


_NAMES = {0.5: "matern12", 1.5: "matern32", 2.5: "matern52"}


@dataclass(frozen=True, eq=False)
class Matern(Covariance, BuiltIn):
    """k = exp(−s) for ν = 0.5, (1 + s) exp(−s) for ν = 1.5, and (1 + s + s² / 3) exp(−s) for 2.5.

    Here s = √(2ν) ‖(x − x′) / lengthscale‖.

    Attributes:
        lengthscale: a number > 0, ``[..., 1]``, or ``[..., d]`` for one per dimension.
        nu: the smoothness ν: 0.5, 1.5 or 2.5.
    """

    lengthscale: Tensor | float
    nu: float = 2.5

    DIMS: ClassVar = {"lengthscale": "l"}
    UNITS: ClassVar = {"lengthscale": LENGTH}
    PROFILES = (
        Profile(_NAMES[0.5], _profile_12, settings=(("nu", 0.5),), needs_differences=True),
        Profile(_NAMES[1.5], _profile_32, settings=(("nu", 1.5),)),
        Profile(_NAMES[2.5], _profile_52, settings=(("nu", 2.5),)),
    )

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

    @property
    def fused_as(self) -> str:
        return _NAMES[self.nu]

    def spectrum(self) -> Spectrum:
        def draw(width: int, normal: Normal) -> Frequencies:
            draws, importance = student_draws(self.nu, FARTHEST_FREQUENCY[self.nu], width, normal)
            omega = draws * per_dimension(inverse(self.lengthscale, draws))
            return Frequencies(omega, torch.ones_like(importance), importance)

        return draw
