"""A posterior's means and variances: at queries, and at each support point from the others."""

from functools import partial

from torch import Tensor

from fastvrf import _torch_compat as compat
from fastvrf.covariances.copies import custom_parts
from fastvrf.engine.selection import REFERENCE
from fastvrf.ops.exact.blocks import by_queries, by_tasks, least_block, outside_vmap, tasks_of
from fastvrf.ops.exact.conditioned import Conditioned
from fastvrf.ops.inverse import earlier_squares, inverse_excess
from fastvrf.reference import Posterior

HELD = 4  # matrices of a cross gram's or a joint variance's size that exist at once


def predict(posterior: Conditioned, query: Tensor, variance: str | None) -> Posterior:
    """The mean and the variance at checked queries."""
    parts = outside_vmap(partial(_moments_by_tasks, variance), posterior, query)
    return Posterior(parts[0], parts[1] if variance else None)


def _moments_by_tasks(variance: str | None, posterior: Conditioned, query: Tensor) -> list[Tensor]:
    """``_moments``, of as many tasks at a time as fit the workspace."""
    if compat.is_traced() or not (tasks := tasks_of(posterior, query)):
        return _moments(variance, posterior, query)
    n, m = posterior._alpha.shape[-2], query.shape[-2]
    numbers = m * (n + m) if variance == "full" else least_block(posterior, query)
    each = HELD * numbers * query.itemsize
    return by_tasks(partial(_moments, variance), posterior, [query], tasks, each)


def _moments(variance: str | None, posterior: Conditioned, query: Tensor) -> list[Tensor]:
    """The mean, and the variance if one is asked for, of tasks that fit the workspace."""
    if variance is None and not _means_need_cross_grams(posterior):
        return [posterior._mean_at(query)]

    def moments(query: Tensor) -> list[Tensor]:
        cross = posterior._cross(query)
        mean = posterior._mean(cross).contiguous()
        if variance is None:
            return [mean]
        white = posterior._solve(cross)
        if variance == "full":
            spread = posterior._gram(query) - posterior._inner(white.mT)
            return [mean, ((spread + spread.mT).expand(*mean.shape[:-1], -1) / 2).contiguous()]
        spread = posterior._prior_variances(query) - white.square().sum(-2)
        return [mean, spread.expand(mean.shape[:-1]).clamp(min=0).contiguous()]

    return moments(query) if variance == "full" else by_queries(moments, posterior, query)


def _means_need_cross_grams(posterior: Conditioned) -> bool:
    """Whether even a mean alone must come from blocks of ``_cross``, and not from ``_mean_at``."""
    # A user's function may center on its first set, and may not be finite at a masked point.
    if custom_parts(posterior._covariance):
        return True
    # In plain torch, a product would hold its whole gram.
    if posterior._options.backend == REFERENCE or compat.in_forward_mode():
        return True
    return compat.transforms_are_active() and not compat.only_vmap_is_active()


def leave_one_out(posterior: Conditioned) -> Posterior:
    """The mean yᵢ − αᵢ / (A⁻¹)ᵢᵢ, and the variance 1 / (A⁻¹)ᵢᵢ less the point's noise.

    That difference cancels where the noise exceeds the prior variance, as under a tiny weight.
    There the variance is the prior's, less what the earlier points and the later ones explain.
    """
    factor = posterior._factor
    noise = posterior._noise
    excess = inverse_excess(factor, posterior._options)
    total = factor.diagonal(dim1=-2, dim2=-1).square() / (1 + excess)  # 1 / (A⁻¹)ᵢᵢ
    spread = total - noise
    prior = posterior._prior_variances(posterior._x)
    noisy = noise > prior
    if not compat.surely_none(noisy):
        spread = (prior - earlier_squares(factor) - total * excess).where(noisy, spread)
    mean = posterior._real_rows(posterior._y) - posterior._alpha * total[..., None]
    spread = posterior._real_rows(spread[..., None])[..., 0]
    return Posterior(mean.contiguous(), spread.expand(mean.shape[:-1]).clamp(min=0))
