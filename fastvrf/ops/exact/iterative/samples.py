"""Draws of the latent function less its posterior mean, in float64: ``[..., m, columns]``."""

import math

import torch
from torch import Tensor

from fastvrf.covariances.built_in import terms_of
from fastvrf.covariances.spectra import Normal
from fastvrf.ops.cholesky import factored
from fastvrf.ops.exact.iterative.derivatives import with_gradients
from fastvrf.ops.exact.iterative.support import COLUMNS, Support
from fastvrf.ops.exact.iterative.team import Team
from fastvrf.ops.exact.iterative.variances import variances
from fastvrf.ops.exact.paths import draw_features
from fastvrf.ops.exact.samples import JITTER, takes_exact_route

FEATURE_SETS = 16  # that a prior draw is the sum of; beside a solve they cost little
RELATIVE_ERROR = 0.02  # of a solve, and so about that share of a draw's standard deviation


def deviations(
    support: Support, query: Tensor, shape: tuple[int, ...], normal: Normal, exact: bool | None
) -> Tensor:
    """Draws of this shape, by the route that ``exact`` asks for or allows."""
    if takes_exact_route(support.kernel.covariance, query, exact, COLUMNS):
        return _joint_root(support, query) @ normal(*shape)
    return _pathwise(support, query, shape, normal)


def _joint_root(support: Support, query: Tensor) -> Tensor:
    """A factor of the queries' joint variance."""
    kernel = support.precise
    spread = variances(support, query, joint=True)
    levels = kernel.variances(query, spread.dim() - 2).detach().nan_to_num().clamp(min=1e-30)
    jitter = JITTER[kernel.dtype]
    spread = spread + torch.diag_embed(jitter * levels)
    zeros = spread.new_zeros(query.shape[-2], 1)
    options = kernel.options._replace(jitter=1e-6)
    return factored(spread, zeros, {"ridge": spread.new_zeros(())}, options).factor


def _pathwise(support: Support, query: Tensor, shape: tuple[int, ...], normal: Normal) -> Tensor:
    """Draw f from the prior, and subtract the posterior mean of f(x) + noise (Matheron's rule)."""
    *tasks, _, columns = shape
    kernel = support.precise
    x = support.x.double()
    terms = terms_of(kernel.covariance)
    assert terms is not None
    seen = support.noise.sqrt()[..., None] * normal(*tasks, x.shape[-2], columns)
    prior = x.new_zeros(shape)
    for term in terms * FEATURE_SETS:
        features = draw_features(term, x, normal, kernel.options)
        weights = normal(*tasks, features.amplitudes.shape[-1], columns) / math.sqrt(FEATURE_SETS)
        seen = seen + features.times(x, weights)
        prior = prior + features.times(query.double(), weights)
    solution = support.solve(seen, Team(), error=RELATIVE_ERROR)
    alpha = support.accepted(solution, ~(solution.residual <= support.tolerance))
    return prior - kernel.times(query, with_gradients(alpha, support, seen, Team), x)
