"""Draws from a posterior. They are columns here: ``[..., m, count · C]``."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from fastvrf._torch_compat import is_traced
from fastvrf.covariances.base import CovarianceLike
from fastvrf.covariances.built_in import terms_of
from fastvrf.covariances.spectra import BASES, Normal
from fastvrf.ops.exact.blocks import by_queries, by_tasks, least_block, tasks_of
from fastvrf.ops.exact.conditioned import Conditioned
from fastvrf.ops.exact.paths import TermFeatures, draw_features
from fastvrf.ops.exact.widening import widened

EXACT_SAMPLES = 1024  # the most queries that are sampled exactly unless that is asked for
JITTER = {torch.float32: 1e-7, torch.float64: 1e-12}  # of the prior variance
HELD = 8  # float64 matrices of one size that exist at once


def sample(
    posterior: Conditioned, query: Tensor, count: int, normal: Normal, exact: bool | None
) -> Tensor:
    """Draws at checked queries, by the route that ``exact`` asks for or allows."""
    if takes_exact_route(posterior._covariance, query, exact, EXACT_SAMPLES):
        return _exact(posterior, query, count, normal)
    return _pathwise(posterior, query, count, normal, matched=exact is None)


def takes_exact_route(
    covariance: CovarianceLike, query: Tensor, exact: bool | None, most: int
) -> bool:
    """Whether draws factor the queries' covariance, as up to ``most`` queries do by default."""
    has_features = terms_of(covariance) is not None
    if exact is None:
        return not has_features or query.shape[-2] <= most
    if not exact and not has_features:
        raise ValueError(
            "exact is False, but this covariance has no random features: only the built-in ones "
            "other than Polynomial have, with their sums and the products of stationary ones"
        )
    return exact


def _exact(posterior: Conditioned, query: Tensor, count: int, normal: Normal) -> Tensor:
    """Draw as the mean plus a factor of the queries' covariance times normal numbers."""
    n, outputs = posterior._alpha.shape[-2:]
    m = query.shape[-2]
    tasks = torch.broadcast_shapes(posterior._alpha.shape[:-2], query.shape[:-2])

    def draw(posterior: Conditioned, query: Tensor, normals: Tensor) -> list[Tensor]:
        query = query.to(posterior._x.dtype)
        cross = posterior._cross(query)
        root = _joint_root(posterior, query, posterior._solve(cross))
        deviations = posterior._inner(root.to(normals.dtype), normals.mT)
        return [posterior._mean(cross).to(normals.dtype).tile(count) + deviations]

    def widen_and_draw(posterior: Conditioned, query: Tensor, normals: Tensor) -> list[Tensor]:
        wide = widened(posterior, m)
        each = HELD * 8 * m * (m + n)
        return by_tasks(draw, wide, [query, normals], tasks_of(wide, query), each)

    matrices = [query, normal(*tasks, m, count * outputs)]
    systems = posterior._factor.shape[:-2]  # each is widened once, whatever its queries
    return by_tasks(widen_and_draw, posterior, matrices, systems, HELD * 4 * n * n)[0]


def _joint_root(posterior: Conditioned, query: Tensor, white: Tensor) -> Tensor:
    """A factor of the queries' covariance. Its rows are scaled so that jitter adds no variance."""
    jitter = JITTER[query.dtype]
    rounding = torch.finfo(query.dtype).eps
    wide = query.dtype if query.is_mps else torch.float64  # less rounding needs less jitter
    prior = posterior._gram(query).to(wide)
    white = white.to(wide)
    variances = prior.diagonal(dim1=-2, dim2=-1)
    levels = variances.detach().nan_to_num().clamp(min=1e-30)
    system = {"ridge": prior.new_full((), jitter), "sample_weight": 1 / levels}
    zeros = prior.new_zeros(query.shape[-2], 1)
    options = posterior._options._replace(jitter=jitter)
    root = posterior._remainder(prior, white, zeros, system, options).factor
    wanted = (variances - white.square().sum(-2)).maximum(rounding * levels)
    return root * (wanted.sqrt() / torch.linalg.vector_norm(root, dim=-1))[..., None]


def _pathwise(
    posterior: Conditioned, query: Tensor, count: int, normal: Normal, matched: bool
) -> Tensor:
    """Draw f from the prior, and add the posterior mean of y − f(x) − noise (Matheron's rule).

    With ``matched``, the draws are scaled to have each query's exact variance.
    """
    n, outputs = posterior._alpha.shape[-2:]
    m = query.shape[-2]

    def draw(posterior: Conditioned, query: Tensor) -> list[Tensor]:
        dtype = query.dtype
        if matched:
            posterior = widened(posterior, m)
        query = query.to(posterior._x.dtype)
        paths = _Paths(posterior, query, count, normal._replace(like=query))
        draws_at: Callable[[Tensor], Tensor] = paths.plain
        if matched:
            draws_at = partial(paths.matched, _PathVariance(posterior, paths.terms))
        return by_queries(lambda block: [draws_at(block).to(dtype)], posterior, query)

    if is_traced():
        return draw(posterior, query)[0]
    numbers = least_block(posterior, query) + BASES * count * outputs
    if matched:
        numbers += n * (n + BASES)
    tasks = torch.broadcast_shapes(posterior._alpha.shape[:-2], query.shape[:-2])
    return by_tasks(draw, posterior, [query], tasks, HELD * 8 * numbers)[0]


class _PathVariance:
    """The variance that pathwise draws have, given their random features."""

    def __init__(self, posterior: Conditioned, terms: list[TermFeatures]) -> None:
        self.posterior = posterior
        self.terms = terms
        self.features = [posterior._real_rows(term.at(posterior._x)) for term in terms]
        self.system = sum(map(posterior._inner, self.features), torch.diag_embed(posterior._noise))

    def variances(self, query: Tensor, gains: Tensor) -> Tensor:
        """The variance of f(query) − gains (f(x) + noise), for gains ``[..., m, n]``."""
        pairs = zip(self.terms, self.features, strict=True)
        cross = sum(term.times(query, features.mT) for term, features in pairs)
        prior = sum(term.variances(query) for term in self.terms)
        return prior + (gains * (self.posterior._inner(gains, self.system) - 2 * cross)).sum(-1)


class _Paths:
    """Draws of the prior, and what they and the noise would have shown at the support."""

    def __init__(self, posterior: Conditioned, query: Tensor, count: int, normal: Normal) -> None:
        x, alpha = posterior._x, posterior._alpha
        tasks = torch.broadcast_shapes(alpha.shape[:-2], query.shape[:-2])
        columns = count * alpha.shape[-1]
        terms = terms_of(posterior._covariance)
        assert terms is not None
        self.terms = [draw_features(term, x, normal, posterior._options) for term in terms]
        self.weights = [normal(*tasks, term.amplitudes.shape[-1], columns) for term in self.terms]
        noise = posterior._noise.sqrt()[..., None] * normal(*tasks, x.shape[-2], columns)
        seen = posterior._solve(posterior._real_rows(self._prior(x) + noise))
        self.posterior = posterior
        self.count = count
        correction = posterior._solve(seen, transposed=True)
        self.corrected = replace(posterior, _alpha=alpha.tile(count) - correction)

    def plain(self, query: Tensor) -> Tensor:
        """The posterior's draws at the queries."""
        return self._prior(query) + self.corrected._mean_at(query)

    def matched(self, estimate: _PathVariance, query: Tensor) -> Tensor:
        """``plain``, with its deviations from the mean scaled to the posterior's own variance."""
        posterior = self.posterior
        cross = posterior._cross(query)
        prior = posterior._prior_variances(query)
        white = posterior._solve(cross)
        wanted = prior - white.square().sum(-2)
        found = estimate.variances(query, posterior._solve(white, transposed=True).mT)
        rounding = 16 * torch.finfo(query.dtype).eps * prior.detach().clamp(min=1e-30)
        scales = (wanted.maximum(rounding) / found.maximum(rounding)).sqrt()
        mean = posterior._mean(cross).tile(self.count)
        return mean + scales[..., None] * (self._prior(query) + self.corrected._mean(cross) - mean)

    def _prior(self, points: Tensor) -> Tensor:
        """The prior's draws at these points."""
        pairs = zip(self.terms, self.weights, strict=True)
        first, *others = (term.times(points, weights) for term, weights in pairs)
        return sum(others, first)
