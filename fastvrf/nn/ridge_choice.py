"""Chooses a ridge from a stream's sums alone, by generalized cross-validation."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf.engine import arguments
from fastvrf.engine.options import Options
from fastvrf.nn.ridge_sums import RidgeSums
from fastvrf.nn.row_sketches import independent_rows
from fastvrf.ops.band import PathTotals, band_totals
from fastvrf.ops.path import solve_path
from fastvrf.ops.products import inner
from fastvrf.ops.row_space import equivalent_rows

RESIDUAL_ROUNDING = 1e-12  # of a squared error that is a difference of sums, relative to Σ ‖y‖²

LARGE_SYSTEM = 1024  # from here on, one reduction to a band costs less than solving for each ridge

FEW_ROWS = 2 / 3  # of the features; up to this, a system of the rows' size is the faster

# Fewer rows than these, however often they came, must not decide the score by their own errors.
LEAST_HEAVY_ROWS = 10
BISECTIONS = 30
MAX_LOG_LEVERAGE = 60.0


class _Fits(NamedTuple):
    """How well each ridge fits the rows seen, ``[R]``."""

    squared_errors: Tensor
    degrees_of_freedom: Tensor


def best_ridge(sums: RidgeSums, ridges: Tensor | Sequence[float], solving: Options) -> float:
    """Return the candidate with the least generalized cross-validation error on these sums."""
    ridges = arguments.ridges(sums.moments, ridges).detach().to(sums.moments)
    if not ((ridges > 0) & ridges.isfinite()).all():
        raise ValueError(f"ridges is {ridges.tolist()}; each must be finite and above 0")
    scores = cross_validation_scores(sums, ridges, solving._replace(check=False))
    if scores.isfinite().any():
        return float(ridges[scores.argmin()])
    if ridges.max() > _eigenvalue_rounding(sums):  # all of them interpolate, so take the safest
        return float(ridges.max())
    raise ValueError(f"ridges is {ridges.tolist()}; all are too small for these rows")


def cross_validation_scores(sums: RidgeSums, ridges: Tensor, solving: Options) -> Tensor:
    """Return each ridge's squared error over (n − degrees of freedom)².

    It is ∞ if the ridge has no fit, or if the divisor may be nothing but the rounding of ZᵀZ.
    Copies of a row are left out of n: each would pass for a held-out row that is well predicted.
    """
    rows = independent_rows(sums.sketches, float(sums.count))
    fits = _fits(sums, ridges, solving)
    spare_rows = rows.number - fits.degrees_of_freedom
    divisors = spare_rows.square() * _unevenness(rows.repeats, spare_rows / rows.number)
    scores = (fits.squared_errors + RESIDUAL_ROUNDING * sums.squares) / divisors
    inverse_trace = (len(sums.moments) - fits.degrees_of_freedom) / ridges  # of ZᵀZ + ridge I
    is_resolved = spare_rows > (_eigenvalue_rounding(sums) * inverse_trace).clamp(min=0)
    return scores.nan_to_num(torch.inf, torch.inf).where(is_resolved, torch.inf)


def _unevenness(repeats: Tensor, spare_shares: Tensor) -> Tensor:
    """Return mean(c u²) / (mean(c) mean(u)²) for each ridge, which is 1 if all c are equal.

    A row that came c times keeps u = 1 / (1 + c τ) of its held-out error, where τ is such that
    mean(u) is the ridge's share of spare rows.
    """
    cap = repeats.topk(min(LEAST_HEAVY_ROWS, len(repeats))).values[-1]
    counts, frequencies = repeats.clamp(max=cap).unique(return_counts=True)
    if len(counts) == 1:
        return torch.ones_like(spare_shares)
    shares = frequencies.double() / len(repeats)
    log_leverage = torch.zeros_like(spare_shares)  # log τ
    for halvings in range(1, BISECTIONS + 1):
        kept = 1 / (1 + counts * log_leverage.exp()[:, None])
        log_leverage += (kept @ shares - spare_shares).sign() * MAX_LOG_LEVERAGE / 2**halvings
    return (counts * kept.square()) @ shares / (counts @ shares * (kept @ shares).square())


def _eigenvalue_rounding(sums: RidgeSums) -> Tensor:
    """Return how far rounding may have moved an eigenvalue of ZᵀZ."""
    return torch.finfo(sums.moments.dtype).eps * sums.moments.trace()


def _fits(sums: RidgeSums, ridges: Tensor, solving: Options) -> _Fits:
    """Fit at each ridge, by the faster of the two systems."""
    features = len(sums.moments)
    if sums.moments.is_cpu and features >= LARGE_SYSTEM and sums.count <= FEW_ROWS * features:
        return _fits_by_rows(sums, ridges, solving)
    return _fits_by_features(sums, ridges, solving)


def _fits_by_features(sums: RidgeSums, ridges: Tensor, solving: Options) -> _Fits:
    """Fit by the D × D system (ZᵀZ + ridge I) W = ZᵀY."""
    totals = _totals(sums.moments, sums.targets, ridges, solving)
    explained = totals.alignment + ridges * totals.squares
    squared_errors = (sums.squares - explained).clamp(min=0)
    return _Fits(squared_errors, len(sums.moments) - ridges * totals.trace)


def _fits_by_rows(sums: RidgeSums, ridges: Tensor, solving: Options) -> _Fits:
    """Fit by (z zᵀ + ridge I) α = y, for rows that have the same sums. Their errors are ridge α."""
    count = int(sums.count)
    z, y = equivalent_rows(sums.moments, sums.targets, count, solving)
    totals = _totals(inner(z, None, solving), y, ridges, solving)
    squared_errors = ridges.square() * totals.squares
    if len(z) < count:  # the rows depend on each other, so no ridge fits all of their targets
        squared_errors += (sums.squares - y.square().sum()).clamp(min=0)
    return _Fits(squared_errors, len(z) - ridges * totals.trace)


def _totals(lower: Tensor, y: Tensor, ridges: Tensor, solving: Options) -> PathTotals:
    """Solve the system that has this lower triangle at each ridge, and return the totals."""
    if len(lower) >= LARGE_SYSTEM:
        return band_totals(lower, y, ridges, solving)
    solved, inverse_diagonal = solve_path(lower, y, ridges, {}, solving)
    alignment = (solved * y).sum((1, 2))
    return PathTotals(alignment, solved.square().sum((1, 2)), inverse_diagonal.sum(1))
