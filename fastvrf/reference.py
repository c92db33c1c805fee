"""The operators in plain torch: the specification, and the benchmarks' baseline.

Arguments and results are those of the functions of the same names in ``fastvrf``. Nothing is
validated here; ``backend="reference"`` runs these functions behind the usual checks.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastvrf._bases import Bases, GaussianBases, HadamardDraws, products_with
from fastvrf._cholesky import (
    Factorization,
    factorize,
    raise_if_failed,
    real_rows_first,
    without_absent,
)
from fastvrf._torch_compat import surely_none
from fastvrf._zero_weights import InverseChange, fit_change, inverse_change, zero_rows
from fastvrf.covariances.base import CovarianceLike, diagonal
from fastvrf.covariances.hyperparameters import NOISE, hyperparameters, learned_among, with_values

__all__ = [
    "gp_fit",
    "gp_log_marginal",
    "gp_optimize",
    "gp_predict",
    "gram",
    "gram_matmul",
    "krr_path",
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


class KrrPath(NamedTuple):
    """What ``krr_path`` returns."""

    alpha: Tensor
    leave_one_out: Tensor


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
    phases = _products(x, _dense_bases(omega))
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
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
) -> KrrSolution:
    """(gram + ridge I)⁻¹ y, with the log-determinant and each task's report."""
    alpha, logdet, _, info, added = krr_factor(
        gram, y, ridge, mask=mask, sample_weight=sample_weight, jitter=jitter, check=False
    )
    return KrrSolution(alpha, logdet, info, added)


def krr_factor(
    gram: Tensor,
    y: Tensor,
    ridge: Tensor | float,
    *,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
) -> tuple[Tensor, ...]:
    """The results of ``krr_solve_ex``, with the Cholesky factor in third place."""
    alpha, system, _ = _solve(gram, y, ridge, mask, sample_weight, jitter, check)
    tasks = alpha.shape[:-2]
    logdet, info, added = (t.expand(tasks) for t in (system.logdet(), system.info, system.jitter))
    return alpha, logdet, system.factor.expand(*tasks, -1, -1), info, added


def krr_solve(
    gram: Tensor,
    y: Tensor,
    ridge: Tensor | float,
    *,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
) -> Tensor:
    """(gram + ridge I)⁻¹ y."""
    return _solve(gram, y, ridge, mask, sample_weight, jitter, check)[0]


def krr_path(
    gram: Tensor,
    y: Tensor,
    ridges: Tensor | Sequence[float],
    *,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
) -> KrrPath:
    """For A = gram + ridge I at each ridge: α = A⁻¹ y, and yᵢ − αᵢ / (A⁻¹)ᵢᵢ."""
    ridges = ridges if isinstance(ridges, Tensor) else gram.new_tensor(ridges)
    ridges = ridges[(..., *[None] * (max(gram.dim(), y.dim()) - 2))]
    alpha, system, change = _solve(gram, y, ridges, mask, sample_weight, jitter, check)
    inverse = _inverse_diagonal(system.factor, change)
    present, _ = without_absent(mask, sample_weight)
    return KrrPath(alpha, _real_rows(y, present) - _real_rows(alpha, present) / inverse[..., None])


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
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
) -> Tensor:
    """zᵀ (z zᵀ + ridge I)⁻¹ y, which equals (zᵀ z + ridge I)⁻¹ zᵀ y: the smaller is solved."""
    mask, weights = usable_rows(mask, sample_weight, x, y)
    z = rff_features(_real_rows(x, mask), omega, bias, activation=activation, scale=scale)
    if z.shape[-1] < z.shape[-2]:
        return _primal_weights(z, y, ridge, mask, weights, jitter, check)
    z = _real_rows(z, mask)
    return z.mT @ krr_solve(
        z @ z.mT, y, ridge, mask=mask, sample_weight=weights, jitter=jitter, check=check
    )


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
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
) -> Tensor:
    """z(query) z(x)ᵀ (z(x) z(x)ᵀ + ridge I)⁻¹ y."""
    omega, (mask, weights) = _dense_bases(omega), usable_rows(mask, sample_weight, x, y)
    z = rff_features(_real_rows(x, mask), omega, bias, activation=activation, scale=scale)
    queries = rff_features(query, omega, bias, activation=activation, scale=scale)
    if z.shape[-1] < z.shape[-2]:
        return queries @ _primal_weights(z, y, ridge, mask, weights, jitter, check)
    return (queries @ z.mT) @ krr_solve(
        z @ z.mT, y, ridge, mask=mask, sample_weight=weights, jitter=jitter, check=check
    )


def gram(covariance: CovarianceLike, x: Tensor, x2: Tensor | None = None) -> Tensor:
    """k(x, x2)."""
    return covariance(x, x if x2 is None else x2)


def gram_matmul(
    covariance: CovarianceLike, x: Tensor, values: Tensor, x2: Tensor | None = None
) -> Tensor:
    """k(x, x2) values."""
    return gram(covariance, x, x2) @ values


def gp_log_marginal(
    covariance: CovarianceLike,
    x: Tensor,
    y: Tensor,
    noise_variance: Tensor | float,
    *,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
) -> Tensor:
    """The sum over the outputs of log N(y; 0, k(x, x) + noise_variance I)."""
    mask, weights = without_absent(mask, sample_weight)
    prior = gram(covariance, without_padding(x, mask))
    return log_density(
        prior, y, noise_variance, mask=mask, sample_weight=weights, jitter=jitter, check=check
    )


def log_density(
    gram: Tensor,
    y: Tensor,
    ridge: Tensor | float,
    *,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
) -> Tensor:
    """``gp_log_marginal`` on a given gram."""
    mask, weights = without_absent(mask, sample_weight)
    system = _factorize(gram, ridge, mask, weights, jitter, check)
    white = system.whiten(_real_rows(y, mask))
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
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
) -> Posterior:
    """k(query, x) A⁻¹ y and k(query, query) − k(query, x) A⁻¹ k(x, query), for A = K + noise I."""
    mask, weights = usable_rows(mask, sample_weight, x, y)
    x = without_padding(x, mask)
    prior = gram(covariance, x)
    alpha, system, change = _solve(prior, y, noise_variance, mask, weights, jitter, check)
    cross = _real_rows(gram(covariance, x, apart_from(x, query)), mask)
    mean = cross.mT @ alpha
    if variance is None:
        return Posterior(mean, None)
    seen = _real_rows(cross, without_absent(mask, weights)[0])
    white = system.whiten(seen)
    if variance == "full":
        spread = gram(covariance, query) - white.mT @ white
        if change is not None:
            spread = spread - cross.mT @ change.inverse @ cross
        return Posterior(mean, spread.expand(*mean.shape[:-1], -1))
    spread = diagonal(covariance, query) - white.square().sum(-2)
    if change is not None:
        spread = spread - (cross * (change.inverse @ cross)).sum(-2)
    return Posterior(mean, spread.clamp(min=0).expand(mean.shape[:-1]))


class Refitting(NamedTuple):
    """What ``gp_fit`` returns: its arguments, which each method solves for anew."""

    covariance: CovarianceLike
    x: Tensor
    y: Tensor
    noise_variance: Tensor | float
    options: dict[str, Any]

    def predict(self, query: Tensor, variance: str | None = "diagonal") -> Posterior:
        covariance, x, y, noise, options = self
        return gp_predict(covariance, x, y, query, noise, variance=variance, **options)

    def sample(self, query: Tensor, count: int, generator: torch.Generator | None = None) -> Tensor:
        mean, spread = self.predict(query, "full")
        values, vectors = torch.linalg.eigh(spread)
        like: dict[str, Any] = {"dtype": mean.dtype, "device": mean.device}
        normal = torch.randn(count, *mean.shape, generator=generator, **like)
        return mean + vectors @ (values.clamp(min=0).sqrt()[..., None] * normal)

    def leave_one_out(self) -> Posterior:
        """yᵢ − αᵢ / (A⁻¹)ᵢᵢ, and 1 / (A⁻¹)ᵢᵢ less the point's noise."""
        covariance, x, y, noise, options = self
        rows = usable_rows(options["mask"], options["sample_weight"], x, y)
        prior = gram(covariance, without_padding(x, rows[0]))
        alpha, system, change = _solve(prior, y, noise, *rows, options["jitter"], options["check"])
        mask, weights = without_absent(*rows)
        alpha, inverse = _real_rows(alpha, mask), _inverse_diagonal(system.factor, change)
        noises = (noise + system.jitter)[..., None]
        noises = noises if weights is None else noises / weights
        noisy = noises > prior.diagonal(dim1=-2, dim2=-1)  # there the difference would cancel
        gains = system.solve(_real_rows(prior, mask))  # A⁻¹ K
        gains = gains if change is None else gains + change.inverse @ prior
        spread = gains.diagonal(dim1=-2, dim2=-1) / inverse
        spread = spread.where(noisy, 1 / inverse - noises).clamp(min=0)
        spread = _real_rows(spread[..., None], mask)[..., 0]
        mean = _real_rows(y, mask) - alpha / inverse[..., None]
        return Posterior(mean, spread.expand(mean.shape[:-1]))

    def log_marginal(self) -> Tensor:
        return gp_log_marginal(*self[:4], **self.options)

    def update(
        self,
        x: Tensor,
        y: Tensor,
        *,
        mask: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> "Refitting":
        options, ones = dict(self.options), [t.new_ones(t.shape[-2]) for t in (self.x, x)]
        for name, new in {"mask": mask, "sample_weight": sample_weight}.items():
            if options[name] is not None or new is not None:
                parts = zip((options[name], new), ones, strict=True)
                both = joined([one if part is None else part for part, one in parts], -1, 1)
                options[name] = both.bool() if name == "mask" else both
        return self._replace(x=joined([self.x, x], -2), y=joined([self.y, y], -2), options=options)


def gp_fit(
    covariance: CovarianceLike,
    x: Tensor,
    y: Tensor,
    noise_variance: Tensor | float,
    *,
    solver: str = "cholesky",
    tolerance: float = 1e-3,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
    jitter: float = 0.0,
    check: bool = True,
) -> Refitting:
    """A posterior that keeps nothing but the problem: the limit of any solver and tolerance."""
    options = {"mask": mask, "sample_weight": sample_weight, "jitter": jitter, "check": check}
    return Refitting(covariance, x, y, noise_variance, options)


def gp_optimize(
    covariance: CovarianceLike,
    x: Tensor,
    y: Tensor,
    noise_variance: Tensor | float = 0.1,
    *,
    fixed: Collection[str] = (),
    log_prior: Callable[[CovarianceLike, Tensor], Tensor] | None = None,
    mask: Tensor | None = None,
    sample_weight: Tensor | None = None,
) -> Refitting:
    """One L-BFGS on the sum of all tasks, from the given values, with no bounds and no report."""
    rows: dict[str, Any] = {"mask": mask, "sample_weight": sample_weight}
    tasks = gp_log_marginal(covariance, x, y, noise_variance, **rows).shape
    fields = hyperparameters(covariance, torch.as_tensor(noise_variance, dtype=x.dtype).to(x))
    values = {}
    for path, (value, dims, _) in fields.items():
        values[path] = value.detach().expand((*tasks, *value.shape[value.dim() - dims :]))
    signed = {path for path, field in fields.items() if field.unit.signed}
    leaves = {}
    for path in learned_among(fields, fixed):
        start = values[path] if path in signed else values[path].log()
        leaves[path] = start.contiguous().clone().requires_grad_()

    def current() -> tuple[CovarianceLike, Tensor]:
        now = values | {path: t if path in signed else t.exp() for path, t in leaves.items()}
        return with_values(covariance, now), now[NOISE]

    def loss() -> Tensor:
        optimizer.zero_grad()
        kernel, noise = current()
        total = gp_log_marginal(kernel, x, y, noise, **rows).sum()
        total = -total if log_prior is None else -total - log_prior(kernel, noise).sum()
        total.backward(inputs=list(leaves.values()))
        return total

    optimizer = torch.optim.LBFGS(leaves.values(), max_iter=1000, line_search_fn="strong_wolfe")
    optimizer.step(loss)
    leaves = {path: leaf.detach() for path, leaf in leaves.items()}
    kernel, noise = current()
    return gp_fit(kernel, x, y, noise, **rows)


def joined(parts: Sequence[Tensor], axis: int, dims: int = 2) -> Tensor:
    """``torch.cat`` of tensors whose tasks, before their last ``dims`` dimensions, broadcast."""
    tasks = torch.broadcast_shapes(*[part.shape[:-dims] for part in parts])
    return torch.cat([part.expand(*tasks, *part.shape[-dims:]) for part in parts], axis)


def apart_from(x: Tensor, query: Tensor) -> Tensor:
    """Return the queries, as a new view if they are x, so that no gram takes them for x itself."""
    return query.view_as(query) if query is x else query


def without_padding(x: Tensor, mask: Tensor | None) -> Tensor:
    """Masked points moved onto a real one, where a covariance is finite.

    It is the one nearest to their mean: a gram's center follows the padding, if there is much.
    """
    if mask is None:
        return x
    real = _real_rows(x.detach(), mask)
    mean = real.sum(-2, keepdim=True) / mask.sum(-1).clamp(min=1)[..., None, None]
    distances = torch.where(mask, (real - mean).abs().sum(-1).nan_to_num(), torch.inf)
    distances = torch.nn.functional.pad(distances, (0, 1), value=torch.inf)  # x may be empty
    chosen = torch.arange(x.shape[-2], device=x.device) == distances.argmin(-1, keepdim=True)
    return torch.where(mask[..., None], x, _real_rows(real, chosen).sum(-2, keepdim=True))


def usable_rows(
    mask: Tensor | None, sample_weight: Tensor | None, *values: Tensor
) -> tuple[Tensor | None, Tensor | None]:
    """``without_absent``, but the rows of weight 0 stay, with that weight, if it is differentiated.

    Those that hold padding in one of the values, ``[..., n, k]``, are masked all the same.
    """
    present, weights = without_absent(mask, sample_weight)
    zero = zero_rows(mask, sample_weight, *values)
    if zero is None or present is None or weights is None or sample_weight is None:
        return present, weights
    return present | zero, torch.where(zero, sample_weight, weights)


def _solve(
    gram: Tensor,
    y: Tensor,
    ridge: Tensor | float,
    mask: Tensor | None,
    sample_weight: Tensor | None,
    jitter: float,
    check: bool,
) -> tuple[Tensor, Factorization, InverseChange | None]:
    """Return α, the system without the rows of weight 0, and their change, which α includes."""
    present, weights = without_absent(mask, sample_weight)
    system = _factorize(gram, ridge, present, weights, jitter, check)
    alpha = system.solve(_real_rows(y, present))
    zero = zero_rows(mask, sample_weight, y)
    if zero is None or present is None or sample_weight is None:
        return alpha, system, None
    ridge = ridge + system.jitter
    change = inverse_change(gram, y, system.factor, ridge, present, zero, sample_weight)
    return alpha + change.alpha, system, change


def _factorize(
    gram: Tensor,
    ridge: Tensor | float,
    mask: Tensor | None,
    weights: Tensor | None,
    jitter: float,
    check: bool,
) -> Factorization:
    system = factorize(gram, ridge, mask, jitter, weights)
    if check:
        raise_if_failed(system.info)
    return system


def _inverse_diagonal(factor: Tensor, change: InverseChange | None) -> Tensor:
    eye = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
    inverse = torch.linalg.solve_triangular(factor, eye, upper=False).square().sum(-2)
    return inverse if change is None else inverse + change.inverse.diagonal(dim1=-2, dim2=-1)


def _primal_weights(
    z: Tensor,
    y: Tensor,
    ridge: Tensor | float,
    mask: Tensor | None,
    weights: Tensor | None,
    jitter: float,
    check: bool,
) -> Tensor:
    """Solve for the weights in the primal, or in the dual for a task with at most F real rows."""
    z, y = _real_rows(z, mask), _real_rows(y, mask)
    by_dual = None
    if (present := without_absent(mask, weights)[0]) is not None:
        short = present.sum(-1, keepdim=True) <= z.shape[-1]
        if not surely_none(short):  # each route gets the other's tasks as empty ones
            ridge = ridge if isinstance(ridge, Tensor) else z.new_ones(()) * ridge
            by_dual = _short_weights(z, y, ridge, short, present, weights, jitter, check)
            z, ridge = _real_rows(z, ~short), torch.where(short[..., 0], 1, ridge)
    weighted = z.mT if weights is None else z.mT * weights[..., None, :]
    fitted = krr_solve(weighted @ z, weighted @ y, ridge, jitter=jitter, check=check)
    return fitted if by_dual is None else fitted + by_dual


def _short_weights(
    z: Tensor,
    y: Tensor,
    ridge: Tensor,
    short: Tensor,
    present: Tensor,
    weights: Tensor | None,
    jitter: float,
    check: bool,
) -> Tensor:
    """zᵀ α for the tasks with at most F real rows, which ``short`` marks, and 0 for the others."""
    order = real_rows_first(present, z.shape[-1])[..., None]
    real = _gathered(present[..., None], order)[..., 0] & short
    kept = None if weights is None else _gathered(weights[..., None], order)[..., 0]
    mask, kept = without_absent(real, kept)
    few = _real_rows(_gathered(z, order), mask)
    targets = _gathered(y, order)
    alpha, system, _ = _solve(few @ few.mT, targets, ridge, mask, kept, jitter, check)
    fitted = few.mT @ alpha
    if weights is None or (zero := zero_rows(None, weights)) is None:
        return fitted
    ridge = (ridge + system.jitter)[..., None]
    white = system.whiten(few)
    identity = torch.eye(z.shape[-1], dtype=z.dtype, device=z.device)
    inverse = (identity - white.mT @ white) / torch.where(ridge > 0, ridge, 1)[..., None]
    zeros = torch.where(zero & short & (ridge > 0), weights, 0)
    return fitted + fit_change(z, y - z @ fitted, inverse, zeros)


def _gathered(rows: Tensor, order: Tensor) -> Tensor:
    """The rows that ``order``, ``[..., k, 1]``, names. The tasks of both broadcast."""
    tasks = torch.broadcast_shapes(rows.shape[:-2], order.shape[:-2])
    return rows.expand(*tasks, -1, -1).gather(-2, order.expand(*tasks, -1, rows.shape[-1]))


def _dense_bases(omega: Bases) -> Bases:
    """Compute mean + std · draws for ``GaussianBases`` with dense draws. Other bases pass."""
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
