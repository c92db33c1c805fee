"""The operators in plain torch: the specification, and the benchmarks' baseline.

Arguments and results are those of the functions of the same names in ``fastvrf``. Nothing is
validated here; ``backend="reference"`` runs these functions behind the usual checks.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf._bases import Bases, GaussianBases, HadamardDraws, products_with
from fastvrf._cholesky import factorise, raise_if_failed
from fastvrf.covariances.base import CovarianceLike, diagonal

__all__ = [
    "gp_log_marginal",
    "gp_predict",
    "gram",
    "krr_solve",
    "krr_solve_ex",
    "rff_features",
    "rff_fit",
    "rff_gram",
    "rff_krr",
    "rff_predict",
]


class KrrSolution(NamedTuple):
    """What ``krr_solve_ex`` returns."""

    alpha: Tensor
    logdet: Tensor
    info: Tensor
    jitter: Tensor


class Posterior(NamedTuple):
    """What ``gp_predict`` returns."""

    mean: Tensor
    variance: Tensor | None


def rff_features(
    x: Tensor,
    omega: Bases,
    bias: Tensor | None = None,
    *,
    activation: str = "cos",
    scale: float | None = None,
) -> Tensor:
    """z(x) = scale · activation(x ωᵀ + bias)."""
    phases = _products(x, _built(omega))
    if bias is not None:
        phases = phases + bias[..., None, :]
    if activation == "sincos":
        z = torch.cat([phases.cos(), phases.sin()], -1)
    else:
        z = {"cos": torch.cos, "relu": torch.relu}[activation](phases)
    return (math.sqrt(2 / z.shape[-1]) if scale is None else scale) * z


def rff_gram(
    x: Tensor,
    omega: Bases,
    bias: Tensor | None = None,
    x2: Tensor | None = None,
    *,
    activation: str = "cos",
    scale: float | None = None,
) -> Tensor:
    """z(x) z(x2)ᵀ."""
    z = rff_features(x, omega, bias, activation=activation, scale=scale)
    other = z if x2 is None else rff_features(x2, omega, bias, activation=activation, scale=scale)
    return z @ other.mT


def krr_solve_ex(
    gram: Tensor,
    y: Tensor,
    ridge: Tensor | float,
    *,
    mask: Tensor | None = None,
    jitter: float = 0.0,
) -> KrrSolution:
    """(gram + ridge I)⁻¹ y, with the log-determinant and each task's report."""
    system = factorise(gram, ridge, mask, jitter)
    alpha = torch.cholesky_solve(_real_rows(y, mask), system.factor)
    reports = (system.logdet(), system.info, system.jitter)
    return KrrSolution(alpha, *(report.expand(alpha.shape[:-2]) for report in reports))


def krr_solve(
    gram: Tensor,
    y: Tensor,
    ridge: Tensor | float,
    *,
    mask: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
) -> Tensor:
    """(gram + ridge I)⁻¹ y."""
    system = factorise(gram, ridge, mask, jitter)
    if check:
        raise_if_failed(system.info)
    return torch.cholesky_solve(_real_rows(y, mask), system.factor)


def rff_fit(
    x: Tensor,
    y: Tensor,
    omega: Bases,
    bias: Tensor | None,
    ridge: Tensor | float,
    *,
    activation: str = "cos",
    scale: float | None = None,
    mask: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
) -> Tensor:
    """zᵀ (z zᵀ + ridge I)⁻¹ y, which equals (zᵀ z + ridge I)⁻¹ zᵀ y: the smaller is solved."""
    z = rff_features(_real_rows(x, mask), omega, bias, activation=activation, scale=scale)
    if z.shape[-1] < z.shape[-2]:
        return _primal_weights(z, y, ridge, mask, jitter, check)
    z = _real_rows(z, mask)
    return z.mT @ krr_solve(z @ z.mT, y, ridge, mask=mask, jitter=jitter, check=check)


def rff_predict(
    query: Tensor,
    weights: Tensor,
    omega: Bases,
    bias: Tensor | None = None,
    *,
    activation: str = "cos",
    scale: float | None = None,
) -> Tensor:
    """z(query) weights."""
    return rff_features(query, omega, bias, activation=activation, scale=scale) @ weights


def rff_krr(
    x: Tensor,
    y: Tensor,
    query: Tensor,
    omega: Bases,
    bias: Tensor | None,
    ridge: Tensor | float,
    *,
    activation: str = "cos",
    scale: float | None = None,
    mask: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
) -> Tensor:
    """z(query) z(x)ᵀ (z(x) z(x)ᵀ + ridge I)⁻¹ y."""
    omega = _built(omega)
    z = rff_features(_real_rows(x, mask), omega, bias, activation=activation, scale=scale)
    queries = rff_features(query, omega, bias, activation=activation, scale=scale)
    if z.shape[-1] < z.shape[-2]:
        return queries @ _primal_weights(z, y, ridge, mask, jitter, check)
    return (queries @ z.mT) @ krr_solve(z @ z.mT, y, ridge, mask=mask, jitter=jitter, check=check)


def gram(covariance: CovarianceLike, x: Tensor, x2: Tensor | None = None) -> Tensor:
    """k(x, x2)."""
    return covariance(x, x if x2 is None else x2)


def gp_log_marginal(
    covariance: CovarianceLike,
    x: Tensor,
    y: Tensor,
    noise_variance: Tensor | float,
    *,
    mask: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
) -> Tensor:
    """The sum over the outputs of log N(y; 0, k(x, x) + noise_variance I)."""
    prior = gram(covariance, without_padding(x, mask))
    return log_density(prior, y, noise_variance, mask=mask, jitter=jitter, check=check)


def log_density(
    gram: Tensor,
    y: Tensor,
    ridge: Tensor | float,
    *,
    mask: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
) -> Tensor:
    """``gp_log_marginal`` on a given gram."""
    system = factorise(gram, ridge, mask, jitter)
    if check:
        raise_if_failed(system.info)
    white = torch.linalg.solve_triangular(system.factor, _real_rows(y, mask), upper=False)
    points = y.shape[-2] if mask is None else mask.sum(-1, dtype=y.dtype)
    constant = system.logdet() + points * math.log(2 * math.pi)
    return -0.5 * (white.square().sum((-2, -1)) + y.shape[-1] * constant)


def gp_predict(
    covariance: CovarianceLike,
    x: Tensor,
    y: Tensor,
    query: Tensor,
    noise_variance: Tensor | float,
    *,
    variance: str | None = "diagonal",
    mask: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
) -> Posterior:
    """k(query, x) A⁻¹ y and k(query, query) − k(query, x) A⁻¹ k(x, query), for A = K + noise I."""
    x = without_padding(x, mask)
    system = factorise(gram(covariance, x), noise_variance, mask, jitter)
    if check:
        raise_if_failed(system.info)
    cross = _real_rows(gram(covariance, x, apart_from(x, query)), mask)
    mean = cross.mT @ torch.cholesky_solve(_real_rows(y, mask), system.factor)
    if variance is None:
        return Posterior(mean, None)
    white = torch.linalg.solve_triangular(system.factor, cross, upper=False)
    if variance == "full":
        spread = gram(covariance, query) - white.mT @ white
        return Posterior(mean, spread.expand(*mean.shape[:-1], -1))
    spread = (diagonal(covariance, query) - white.square().sum(-2)).clamp(min=0)
    return Posterior(mean, spread.expand(mean.shape[:-1]))


def apart_from(x: Tensor, query: Tensor) -> Tensor:
    """Queries that are the support itself must not look like a self-gram's ``x2 is x``."""
    return query.view_as(query) if query is x else query


def without_padding(x: Tensor, mask: Tensor | None) -> Tensor:
    """Masked points moved onto a real one, where a covariance is finite.

    It is the one nearest to their mean: a gram's centre follows the padding, if there is much.
    """
    if mask is None:
        return x
    real = _real_rows(x.detach(), mask)
    mean = real.sum(-2, keepdim=True) / mask.sum(-1).clamp(min=1)[..., None, None]
    distances = torch.where(mask, (real - mean).abs().sum(-1).nan_to_num(), torch.inf)
    distances = torch.nn.functional.pad(distances, (0, 1), value=torch.inf)  # x may be empty
    chosen = torch.arange(x.shape[-2], device=x.device) == distances.argmin(-1, keepdim=True)
    return torch.where(mask[..., None], x, _real_rows(real, chosen).sum(-2, keepdim=True))


def _primal_weights(
    z: Tensor, y: Tensor, ridge: Tensor | float, mask: Tensor | None, jitter: float, check: bool
) -> Tensor:
    z = _real_rows(z, mask)
    return krr_solve(z.mT @ z, z.mT @ _real_rows(y, mask), ridge, jitter=jitter, check=check)


def _built(omega: Bases) -> Bases:
    if isinstance(omega, GaussianBases) and isinstance(omega.draws, Tensor):
        return omega.mean[..., None, :] + omega.std[..., None, :] * omega.draws
    return omega


def _products(x: Tensor, omega: Bases) -> Tensor:
    """x ωᵀ."""
    if isinstance(omega, GaussianBases):
        return x @ omega.mean[..., None] + _products(x * omega.std[..., None, :], omega.draws)
    return products_with(omega, x) if isinstance(omega, HadamardDraws) else x @ omega.mT


def _real_rows(rows: Tensor, mask: Tensor | None) -> Tensor:
    return rows if mask is None else torch.where(mask[..., None], rows, 0)
