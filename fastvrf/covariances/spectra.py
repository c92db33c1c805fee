"""Random frequencies of a stationary covariance, which reach far into its spectrum's tail.

Near its data, a posterior's variance comes from frequencies so high that plain draws would hold
none. A share of the frequencies is therefore drawn from the tail, and weighted down to match.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

BASES = 1024  # each gives a cosine and a sine
# The shares of the bases that come from the tail.
GAUSSIAN_TAIL = 0.25
STUDENT_TAIL = 0.5


class Normal(NamedTuple):
    """A source of standard normal numbers, with the dtype and device of a tensor."""

    generator: torch.Generator | None
    like: Tensor

    def __call__(self, *shape: int) -> Tensor:
        generator, like = self.generator, self.like
        device = like.device if generator is None else generator.device
        return torch.randn(shape, generator=generator, dtype=like.dtype, device=device).to(like)


class Frequencies(NamedTuple):
    """Random frequencies ω, with E[importance · power · cos(ω · τ)] = k(τ)."""

    omega: Tensor  # [..., BASES, d]
    power: Tensor  # [..., BASES]
    importance: Tensor  # [BASES], the spectrum's density over that of the draws


Spectrum = Callable[[int, Normal], Frequencies]  # draws them, for points of this width


class Term(NamedTuple):
    """One term of a covariance: its scales times φ(x) · φ(x′), for exact or random features φ."""

    features: Callable[[Tensor], Tensor] | None = None  # φ itself: [..., n, d] to [..., n, F]
    spectrum: Spectrum | None = None  # or that of its random Fourier features
    scales: tuple[Tensor | float, ...] = ()  # numbers, or tensors with one value per task


def gaussian_draws(width: int, normal: Normal) -> tuple[Tensor, Tensor]:
    """Normal draws and their importance. Those of the tail have a wider normal distribution."""
    stretch = 1 + 1.5 / math.sqrt(max(width, 1))
    draws = normal(BASES, width)
    draws = draws.where(_even_fractions(normal)[:, None] > GAUSSIAN_TAIL, stretch * draws)
    log_ratio = draws.square().sum(1) * (1 - stretch**-2) / 2 - width * math.log(stretch)
    return draws, 1 / (1 - GAUSSIAN_TAIL + GAUSSIAN_TAIL * log_ratio.exp())


def student_draws(nu: float, farthest: float, width: int, normal: Normal) -> tuple[Tensor, Tensor]:
    """Student's t with 2ν degrees of freedom, and its importance: normal draws times eᵗ.

    In the tail, t is spread evenly from 0 to the logarithm of ``farthest``.
    """
    reach = math.log(farthest)
    plain = -0.5 * normal(BASES, round(2 * nu)).square().mean(1).clamp(min=1e-20).log()
    fractions = _even_fractions(normal)
    t = plain.where(fractions > STUDENT_TAIL, fractions * (reach / STUDENT_TAIL))
    density = 2 * nu**nu / math.gamma(nu) * (-nu * (2 * t + (-2 * t).exp())).exp()
    tail_density = ((t >= 0) & (t <= reach)).to(t.dtype) / reach
    importance = density / ((1 - STUDENT_TAIL) * density + STUDENT_TAIL * tail_density)
    return normal(BASES, width) * t.exp()[:, None], importance.nan_to_num(0)


def _even_fractions(normal: Normal) -> Tensor:
    """Fractions spaced evenly from 0 to 1, shuffled so that a product's parts are independent."""
    return (normal(BASES).argsort().to(normal.like.dtype) + 0.5) / BASES
