"""Random frequencies of a stationary covariance, which reach far into its spectrum's tail.

Near its data, a posterior's variance comes from frequencies so high that plain draws would hold
none. A share of the frequencies is therefore drawn from the tail, and weighted down to match.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastvrf.covariances import RBF, GaussianSpectrum, Matern, SpectralMixture
from fastvrf.covariances.base import Product, Scaled
from fastvrf.covariances.geometry import inverse
from fastvrf.covariances.parameters import per_dimension, per_task

BASES = 1024  # each gives a cosine and a sine
GAUSSIAN_TAIL, MATERN_TAIL = 0.25, 0.5  # the shares of the bases
MATERN_REACH = {0.5: 1e5, 1.5: 2e3, 2.5: 1e2}  # for each ν, in inverse lengthscales


class Normal(NamedTuple):
    """Standard normal numbers, with the dtype and device of a tensor."""

    generator: torch.Generator | None
    like: Tensor

    def __call__(self, *shape: int) -> Tensor:
        generator, like = self
        device = like.device if generator is None else generator.device
        return torch.randn(shape, generator=generator, dtype=like.dtype, device=device).to(like)


class Spectrum(NamedTuple):
    """E[importance · power · cos(ω · τ)] = k(τ)."""

    omega: Tensor  # [..., BASES, d]
    power: Tensor  # [..., BASES]
    importance: Tensor  # [BASES], the spectrum's density over that of the draws


def has_spectrum(covariance: Any) -> bool:
    """By the exact types: a subclass may have another formula."""
    kind = type(covariance)
    if kind is Product:
        return has_spectrum(covariance.left) and has_spectrum(covariance.right)
    if kind is Scaled:
        return has_spectrum(covariance.covariance)
    return kind in (RBF, Matern, GaussianSpectrum, SpectralMixture)


def draw_spectrum(covariance: Any, width: int, normal: Normal) -> Spectrum:
    kind = type(covariance)
    if kind is Product:
        left = draw_spectrum(covariance.left, width, normal)
        right = draw_spectrum(covariance.right, width, normal)
        importance = left.importance * right.importance
        return Spectrum(left.omega + right.omega, left.power * right.power, importance)
    if kind is Scaled:
        spectrum = draw_spectrum(covariance.covariance, width, normal)
        return spectrum._replace(power=spectrum.power * per_task(covariance.scale, 1))
    if kind is Matern:
        draws, importance = _student_draws(covariance.nu, width, normal)
    else:
        draws, importance = _gaussian_draws(width, normal)
    power = torch.ones_like(importance)
    if kind is SpectralMixture:
        omega, power = _mixture_spectrum(covariance, draws, importance, normal)
    elif kind is GaussianSpectrum:
        omega = per_dimension(covariance.mean) + per_dimension(covariance.std) * draws
    else:
        omega = draws * per_dimension(inverse(covariance.lengthscale, draws))
    return Spectrum(omega, power, importance)


def _gaussian_draws(width: int, normal: Normal) -> tuple[Tensor, Tensor]:
    """Normal draws and their importance. Those of the tail have a wider normal distribution."""
    stretch = 1 + 1.5 / math.sqrt(max(width, 1))
    draws = normal(BASES, width)
    draws = draws.where(_even_fractions(normal)[:, None] > GAUSSIAN_TAIL, stretch * draws)
    log_ratio = draws.square().sum(1) * (1 - stretch**-2) / 2 - width * math.log(stretch)
    return draws, 1 / (1 - GAUSSIAN_TAIL + GAUSSIAN_TAIL * log_ratio.exp())


def _student_draws(nu: float, width: int, normal: Normal) -> tuple[Tensor, Tensor]:
    """Student's t with 2ν degrees of freedom, and its importance: normal draws times eᵗ.

    In the tail, t is spread evenly from 0 to the logarithm of the reach.
    """
    reach = math.log(MATERN_REACH[nu])
    plain = -0.5 * normal(BASES, round(2 * nu)).square().mean(1).clamp(min=1e-20).log()
    fractions = _even_fractions(normal)
    t = plain.where(fractions > MATERN_TAIL, fractions * (reach / MATERN_TAIL))
    density = 2 * nu**nu / math.gamma(nu) * (-nu * (2 * t + (-2 * t).exp())).exp()
    tail_density = ((t >= 0) & (t <= reach)).to(t.dtype) / reach
    importance = density / ((1 - MATERN_TAIL) * density + MATERN_TAIL * tail_density)
    return normal(BASES, width) * t.exp()[:, None], importance.nan_to_num(0)


def _even_fractions(normal: Normal) -> Tensor:
    """Evenly spaced between 0 and 1, and shuffled, so that a product's parts are independent."""
    return (normal(BASES).argsort().to(normal.like.dtype) + 0.5) / BASES


def _mixture_spectrum(
    mixture: SpectralMixture, draws: Tensor, importance: Tensor, normal: Normal
) -> tuple[Tensor, Tensor]:
    """Each component has an equal share of the bases, and each dimension a sign of its own."""
    components = mixture.weights.shape[-1]
    chosen = normal(BASES).argsort() % components
    means, variances = mixture.means[..., chosen, :], mixture.variances[..., chosen, :]
    omega = math.tau * (normal(*draws.shape).sign() * means + variances.sqrt() * draws)
    members = chosen[:, None] == torch.arange(components, device=chosen.device)
    shares = (members * importance[:, None]).sum(0) / importance.sum()
    return omega, mixture.weights[..., chosen] / shares[chosen]
