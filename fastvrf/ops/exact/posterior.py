"""A Gaussian process that has been conditioned on its support, and keeps the factor."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral

import torch
from torch import Tensor

from fastvrf._torch_compat import is_traced
from fastvrf.backends import BACKENDS
from fastvrf.covariances.base import CovarianceLike
from fastvrf.covariances.geometry import is_narrow
from fastvrf.ops.engine import arguments
from fastvrf.ops.engine.autograd import layout_of
from fastvrf.ops.exact import gram
from fastvrf.ops.exact.density import density
from fastvrf.ops.exact.paths import Normal, has_paths, origin_of, prior_paths
from fastvrf.ops.factor import (
    Factored,
    Solving,
    factored,
    inner,
    inverse_diagonal,
    solve_triangular,
    substitute,
)
from fastvrf.reference import Posterior, apart_from, joined, without_padding

CROSS_GRAMS = 16  # matrices of a block's size that share the workspace
FEWEST_QUERIES = 512  # in a block, on a support of as many: each block reads the whole factor
SHORT_ROW = 64  # of a gram
EXACT_SAMPLES = 1024  # the most queries that are sampled exactly unless that is asked for
SAMPLE_JITTER = {torch.float32: 1e-7, torch.float64: 1e-12}  # of the prior variance


@dataclass(frozen=True, eq=False, repr=False)
class GaussianProcess:
    """The posterior that ``gp_fit`` returns. It never changes: ``update`` gives a new one."""

    # With A = k(x, x) + diag(noise) = L Lᵀ. Pickled estimators hold these names.
    _covariance: CovarianceLike
    _x: Tensor  # [..., n, d], with the masked points on a real one
    _y: Tensor  # [..., n, C]
    _mask: Tensor | None
    _ridge: Tensor  # [...], the noise variance at weight 1, with any jitter
    _noise: Tensor  # [..., n]
    _alpha: Tensor  # A⁻¹ y
    _logdet: Tensor
    _factor: Tensor  # L
    _solving: Solving

    def __repr__(self) -> str:
        *tasks, n, outputs = self._alpha.shape
        return f"GaussianProcess({tasks=}, {n=}, width={self._x.shape[-1]}, {outputs=})"

    def predict(self, query: Tensor, variance: str | None = "diagonal") -> Posterior:
        """The latent function's mean ``[..., m, C]`` and variance. New targets add the noise to it.

        Args:
            query: the points to predict at, ``[..., m, d]``.
            variance: ``"diagonal"`` for each query's own, ``[..., m]``; ``"full"`` for the
                covariance between queries, ``[..., m, m]``; or None, which is cheapest.
        """
        require_variance(variance)
        return self._predict(self._checked(query), variance)

    def sample(
        self,
        query: Tensor,
        count: int,
        generator: torch.Generator | None = None,
        *,
        exact: bool | None = None,
    ) -> Tensor:
        """Draws of the latent function, each joint over the queries: ``[count, ..., m, C]``.

        Args:
            query: the points to evaluate them at, ``[..., m, d]``.
            count: the number of draws.
            generator: the source of randomness; by default torch's own.
            exact: True factors the queries' covariance, in time m³. False takes the prior from
                random features, in time m. By default it is False above 1,024 queries, unless the
                covariance has no such features.
        """
        if not isinstance(count, Integral) or isinstance(count, bool) or count < 1:
            raise ValueError(f"count is {count!r}; it must be a whole number ≥ 1")
        query, outputs = self._checked(query), self._alpha.shape[-1]
        if exact is None:
            exact = query.shape[-2] <= EXACT_SAMPLES or not has_paths(self._covariance)
        draw = self._exact_samples if exact else self._pathwise_samples
        columns = draw(query, int(count), Normal(generator, query))
        return columns.unflatten(-1, (count, outputs)).movedim(-2, 0).contiguous()

    def leave_one_out(self) -> Posterior:
        """At each support point, the latent mean ``[..., n, C]`` and variance that the others give.

        A point is left out whole, whatever its weight. Both are 0 at the masked points.
        """
        inverse = inverse_diagonal(self._factor, self._solving)
        mean = self._real_rows(self._y) - self._alpha / inverse[..., None]
        spread = self._real_rows((1 / inverse - self._noise)[..., None])[..., 0]
        return Posterior(mean.contiguous(), spread.expand(mean.shape[:-1]).clamp(min=0))

    def log_marginal(self) -> Tensor:
        """The log marginal likelihood of the support's targets, summed over outputs: ``[...]``."""
        return density(self._y, self._mask, self._alpha, self._logdet)

    def update(
        self,
        x: Tensor,
        y: Tensor,
        *,
        mask: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> "GaussianProcess":
        """The posterior with k more support points, in time n² k: the old are not factored again.

        Args:
            x: the new points, ``[..., k, d]``.
            y: their targets, ``[..., k, C]``.
            mask: ``[..., k]``, true for real points. Padding may hold anything.
            sample_weight: ``[..., k]``, ≥ 0. It divides a point's noise; 0 masks the point.
        """
        x, y, rows = self._checked_support(x, y, arguments.rows(x, mask, sample_weight))
        mask, cross = rows.get("mask"), self._cross(x)
        cross = cross if mask is None else cross.where(mask[..., None, :], 0)
        white = solve_triangular(self._factor, cross, self._solving)  # [..., n, k]
        residuals, system = y - self._inner(cross.mT, self._alpha.mT), {"ridge": self._ridge} | rows
        new = self._remainder(self._gram(x), white, residuals, system, self._solving)
        pull = self._inner(white, new.alpha.mT)
        alpha = self._alpha - solve_triangular(self._factor, pull, self._solving, transposed=True)
        above = torch.nn.functional.pad(self._factor, (0, x.shape[-2]))
        if mask is not None or self._mask is not None:
            mask = joined([_every(self._mask, self._x), _every(mask, x)], -1, 1)
        return replace(
            self,
            _x=joined([self._x, x], -2),
            _y=joined([self._y, y], -2),
            _mask=mask,
            _noise=joined([self._noise, _noise(self._ridge + new.jitter, rows, x)], -1, 1),
            _alpha=joined([alpha, new.alpha], -2),
            _logdet=self._logdet + new.logdet,
            _factor=joined([above, joined([white.mT, new.factor], -1)], -2),
        )

    def _for_means(self) -> "GaussianProcess":
        """Without the factor's memory. Only ``predict(query, None)`` means anything then."""
        return replace(self, _factor=self._factor[..., :0, :0].clone())

    def _with_weights(self, weights: Tensor) -> "GaussianProcess":
        """One whose mean is ``_whitened(query)``ᵀ weights."""
        alpha = solve_triangular(self._factor, weights, self._solving, transposed=True)
        return replace(self, _alpha=alpha)

    def _whitened(self, query: Tensor) -> Tensor:
        """L⁻¹ k(x, query), ``[..., n, m]``: the queries' features in the span of the support."""
        return solve_triangular(self._factor, self._cross(query), self._solving)

    def _predict(self, query: Tensor, variance: str | None) -> Posterior:
        def moments(query: Tensor) -> list[Tensor]:
            cross = self._cross(query)
            mean = self._inner(cross.mT, self._alpha.mT)
            if variance is None:
                return [mean]
            white = solve_triangular(self._factor, cross, self._solving)
            if variance == "full":
                spread = self._gram(query) - self._inner(white.mT)
                return [mean, ((spread + spread.mT).expand(*mean.shape[:-1], -1) / 2).contiguous()]
            spread = gram.evaluate_diagonal(self._covariance, query, cross.dim() - 2)
            return [mean, (spread - white.square().sum(-2)).expand(mean.shape[:-1]).clamp(min=0)]

        parts = moments(query) if variance == "full" else _by_blocks(moments, query, self._alpha)
        return Posterior(parts[0], parts[1] if variance else None)

    def _exact_samples(self, query: Tensor, count: int, normal: Normal) -> Tensor:
        """``[..., m, count · C]``, like the next."""
        cross, jitter = self._cross(query), SAMPLE_JITTER[query.dtype]
        mean = self._inner(cross.mT, self._alpha.mT).tile(count)
        wide = query.dtype if query.is_mps else torch.float64  # less rounding needs less jitter
        prior, white = self._gram(query), solve_triangular(self._factor, cross, self._solving)
        prior, white, solving = (
            prior.to(wide),
            white.to(wide),
            self._solving._replace(jitter=jitter),
        )
        variances = prior.detach().diagonal(dim1=-2, dim2=-1).nan_to_num().clamp(min=1e-30)
        system = {"ridge": prior.new_tensor(jitter), "sample_weight": 1 / variances}
        root = self._remainder(prior, white, prior.new_zeros(query.shape[-2], 1), system, solving)
        return mean + self._inner(root.factor.to(mean.dtype), normal(*mean.shape).mT)

    def _pathwise_samples(self, query: Tensor, count: int, normal: Normal) -> Tensor:
        """Draws f of the prior, each plus the posterior mean of y − f(x) − noise (Matheron)."""
        alpha = self._alpha.tile(count)
        tasks = torch.broadcast_shapes(alpha.shape[:-2], query.shape[:-2])
        points, shape = joined([self._x, query], -2), (*tasks, alpha.shape[-1])
        paths = prior_paths(
            self._covariance, points, origin_of(self._x), shape, normal, self._solving
        )
        seen, prior = paths.split([alpha.shape[-2], query.shape[-2]], -2)
        seen = seen + self._noise.sqrt()[..., None] * normal(*seen.shape)
        alpha = alpha - substitute(self._factor, seen, self._mask, self._solving)
        return prior + replace(self, _alpha=alpha)._predict(query, None).mean

    def _remainder(
        self, prior: Tensor, white: Tensor, y: Tensor, system: dict[str, Tensor], solving: Solving
    ) -> Factored:
        """Factor what the support leaves of the prior gram of other points."""
        left = prior - self._inner(white.mT)
        if solving.jitter:  # it follows the diagonal, which must show the prior's size of rounding
            level = _level(prior, system)
            left = left + torch.diag_embed(_noise(level, system, prior))
            system = system | {"ridge": system["ridge"] - level}
        return factored(left, y, system, solving)

    def _cross(self, query: Tensor) -> Tensor:
        """k(x, query), ``[..., n, m]``."""
        if self._factor.dim() == 2 and query.dim() > 2:  # one support for all tasks
            cross = self._cross(query.flatten(0, -2))
            return cross.reshape(cross.shape[0], *query.shape[:-1]).movedim(0, -2)
        x, query = self._x, apart_from(self._x, query)
        # Long rows are faster. But wide points are centered on the first set, which must be x.
        turned = not is_traced() and is_narrow(x) and query.shape[-2] < min(SHORT_ROW, x.shape[-2])
        points = {"x": query, "x2": x} if turned else {"x": x, "x2": query}
        cross = gram.evaluate(self._covariance, points, *self._solving[:2])
        return self._real_rows(cross.mT if turned else cross)

    def _gram(self, points: Tensor) -> Tensor:
        return gram.evaluate(self._covariance, {"x": points}, *self._solving[:2])

    def _inner(self, a: Tensor, b: Tensor | None = None) -> Tensor:
        return inner(a, b, self._solving)

    def _real_rows(self, rows: Tensor) -> Tensor:
        return rows if self._mask is None else rows.where(self._mask[..., None], 0)

    def _checked(self, query: Tensor) -> Tensor:
        layout = layout_of({"x": self._x, "query": query}, tuple(self._alpha.shape[:-2]))
        return query.float() if layout.half else query

    def _checked_support(
        self, x: Tensor, y: Tensor, rows: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        rows = {"x": x, "y": y} | rows
        layout = layout_of(rows, tuple(self._alpha.shape[:-2]))
        for name, old in (("x", self._x), ("y", self._y)):
            new = rows[name]
            if (new.shape[-1], layout.dtype, new.device) != (old.shape[-1], old.dtype, old.device):
                raise ValueError(
                    f"{name} is {new.dtype} {list(new.shape)} on {new.device}; to join the support "
                    f"it must be {old.dtype} [..., k, {old.shape[-1]}] on {old.device}"
                )
        rows = {name: t if name == "mask" else t.to(layout.dtype) for name, t in rows.items()}
        rows = arguments.absent_rows_masked(rows, self._solving.check)
        return without_padding(rows.pop("x"), rows.get("mask")), rows.pop("y"), rows


def condition(
    covariance: CovarianceLike, x: Tensor, y: Tensor, system: dict[str, Tensor], solving: Solving
) -> GaussianProcess:
    """From checked tensors. ``system`` holds the noise as ``ridge``, and any mask and weights."""
    prior = gram.evaluate(covariance, {"x": x}, *solving[:2])
    alpha, logdet, factor, _, jitter = factored(prior, y, system, solving)
    ridge = system["ridge"] + jitter
    noise, mask = _noise(ridge, system, x), system.get("mask")
    return GaussianProcess(covariance, x, y, mask, ridge, noise, alpha, logdet, factor, solving)


def require_variance(variance: object) -> None:
    if not (variance is None or (isinstance(variance, str) and variance in ("diagonal", "full"))):
        raise ValueError(f"variance is {variance!r}; it must be 'diagonal', 'full' or None")


def _noise(ridge: Tensor, rows: dict[str, Tensor], points: Tensor) -> Tensor:
    """Each point's, ``[..., n]``."""
    if "sample_weight" in rows:
        return ridge[..., None] / rows["sample_weight"]
    return ridge[..., None].expand(*ridge.shape, points.shape[-2])


def _level(prior: Tensor, rows: dict[str, Tensor]) -> Tensor:
    """The mean of the weighted variances, ``[...]``; never 0."""
    variances = prior.diagonal(dim1=-2, dim2=-1) * rows.get("sample_weight", 1)
    return variances.detach().mean(-1).nan_to_num().clamp(min=1e-30)


def _every(mask: Tensor | None, points: Tensor) -> Tensor:
    return points.new_ones(points.shape[-2], dtype=torch.bool) if mask is None else mask


def _by_blocks(
    work: Callable[[Tensor], list[Tensor]], query: Tensor, alpha: Tensor
) -> list[Tensor]:
    """The means ``[..., m, C]`` and any variances ``[..., m]``, a block of queries at a time."""
    n, m = alpha.shape[-2], query.shape[-2]
    if is_traced() or m <= min(n, FEWEST_QUERIES):
        return work(query)
    tasks = math.prod(torch.broadcast_shapes(alpha.shape[:-2], query.shape[:-2]))
    budget = BACKENDS["cpu" if query.is_cpu else "cuda"].workspace // CROSS_GRAMS
    fitting = budget // max(1, tasks * (n + query.shape[-1]) * query.itemsize)
    size = max(min(n, FEWEST_QUERIES), fitting, 1)
    if m <= size:
        return work(query)
    results: list[Tensor] = []
    for start in range(0, m, size):
        parts = work(query[..., start : start + size, :])
        for index, (part, axis) in enumerate(zip(parts, (-2, -1), strict=False)):
            if not start:  # one result: small ones among freed grams would keep those in use
                results.append(part.new_empty(*part.shape[:axis], m, *part.shape[axis:][1:]))
            results[index].narrow(axis, start, part.shape[axis]).copy_(part)
    return results
