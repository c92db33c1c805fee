"""Draws of a Gaussian process's prior, by random features, in time linear in the points."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastvrf.covariances import RBF, Cosine, GaussianSpectrum, Linear, Matern, SpectralMixture
from fastvrf.covariances.base import Constant, Product, Scaled, Sum
from fastvrf.covariances.cosine import unit_rows
from fastvrf.covariances.geometry import inverse
from fastvrf.covariances.parameters import per_dimension, per_task
from fastvrf.ops.factor import Solving, inner
from fastvrf.ops.rff.predict import rff_predict

BASES = 1024  # each gives a cosine and a sine


class Normal(NamedTuple):
    """Standard normal numbers, with the dtype and device of a tensor."""

    generator: torch.Generator | None
    like: Tensor

    def __call__(self, *shape: int) -> Tensor:
        generator, like = self
        device = like.device if generator is None else generator.device
        return torch.randn(shape, generator=generator, dtype=like.dtype, device=device).to(like)


def has_paths(covariance: Any) -> bool:
    """By the exact types: a subclass may have another formula."""
    kind = type(covariance)
    if kind is Sum:
        return has_paths(covariance.left) and has_paths(covariance.right)
    if kind is Scaled:
        return has_paths(covariance.covariance)
    return kind in (Constant, Linear, Cosine) or _has_spectrum(covariance)


def origin_of(support: Tensor) -> Tensor:
    """``[..., 1, d]``: the first points' median, or 0. Distance from it costs the paths digits."""
    first = support[..., :15, :].sort(-2).values
    middle = first.shape[-2] // 2
    return first[..., middle : middle + 1, :].sum(-2, keepdim=True)


def prior_paths(
    covariance: Any,
    points: Tensor,
    origin: Tensor,
    shape: tuple[int, ...],
    normal: Normal,
    solving: Solving,
) -> Tensor:
    """``[*tasks, m, count]`` for a ``shape`` of ``(*tasks, count)``. All columns share bases."""
    if not has_paths(covariance):
        raise ValueError(
            "exact is False, but this covariance has no random features: only the built-in ones "
            "other than Polynomial have, with their sums and the products of stationary ones"
        )
    kind, (*tasks, count) = type(covariance), shape
    if kind is Sum:
        left = prior_paths(covariance.left, points, origin, shape, normal, solving)
        return left + prior_paths(covariance.right, points, origin, shape, normal, solving)
    if kind is Scaled:
        paths = prior_paths(covariance.covariance, points, origin, shape, normal, solving)
        return paths * per_task(covariance.scale, 2) ** 0.5
    if kind is Constant:
        level = normal(*tasks, 1, count) * per_task(covariance.constant, 2) ** 0.5
        return level.expand(*tasks, points.shape[-2], count)
    if kind is Linear or kind is Cosine:
        points = points if kind is Linear else unit_rows(points)
        return inner(points, normal(*tasks, count, points.shape[-1]), solving)
    omega, power = _spectrum(covariance, points.shape[-1], normal)
    weights = normal(*tasks, 2 * BASES, count) * power.sqrt().tile(2)[..., None]
    options: dict[str, Any] = {"backend": solving.backend, "precision": solving.precision}
    return rff_predict(points - origin, weights, omega, activation="sincos", **options)


def _has_spectrum(covariance: Any) -> bool:
    kind = type(covariance)
    if kind is Product:
        return _has_spectrum(covariance.left) and _has_spectrum(covariance.right)
    if kind is Scaled:
        return _has_spectrum(covariance.covariance)
    return kind in (RBF, Matern, GaussianSpectrum, SpectralMixture)


def _spectrum(covariance: Any, width: int, normal: Normal) -> tuple[Tensor, Tensor]:
    """Bases ω ``[..., BASES, d]`` and powers p ``[..., BASES]``, with E[p cos(ω · τ)] = k(τ)."""
    kind = type(covariance)
    if kind is Product:
        left, right = (_spectrum(k, width, normal) for k in (covariance.left, covariance.right))
        return left[0] + right[0], left[1] * right[1]
    if kind is Scaled:
        omega, power = _spectrum(covariance.covariance, width, normal)
        return omega, power * per_task(covariance.scale, 1)
    draws, power = normal(BASES, width), normal.like.new_ones(BASES)
    if kind is SpectralMixture:
        return _mixture_spectrum(covariance, draws, normal)
    if kind is GaussianSpectrum:
        return per_dimension(covariance.mean) + per_dimension(covariance.std) * draws, power
    if kind is Matern:  # Student's t, with 2ν degrees of freedom
        spread = normal(BASES, round(2 * covariance.nu)).square().mean(1, keepdim=True)
        draws = draws * spread.clamp(min=1e-20).rsqrt()
    return draws * per_dimension(inverse(covariance.lengthscale, draws)), power


def _mixture_spectrum(
    mixture: SpectralMixture, draws: Tensor, normal: Normal
) -> tuple[Tensor, Tensor]:
    """Each component has an equal share of the bases, and each dimension a sign of its own."""
    components = mixture.weights.shape[-1]
    chosen = normal(BASES).argsort() % components
    means, variances = mixture.means[..., chosen, :], mixture.variances[..., chosen, :]
    omega = math.tau * (normal(*draws.shape).sign() * means + variances.sqrt() * draws)
    shares = (chosen[:, None] == chosen).sum(1) / BASES
    return omega, mixture.weights[..., chosen] / shares
