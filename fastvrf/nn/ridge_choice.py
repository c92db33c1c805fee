"""Chooses a ridge from a stream's sums alone, by generalized cross-validation."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf.engine import arguments
from fastvrf.engine.options import Options
from fastvrf.nn.ridge_sums import RidgeSums
from fastvrf.ops.band import PathTotals, band_totals
from fastvrf.ops.path import solve_path
from fastvrf.ops.products import inner
from fastvrf.ops.row_space import equivalent_rows

RESIDUAL_ROUNDING = 1e-12  # of a squared error that is a difference of sums, relative to Σ ‖y‖²

LARGE_SYSTEM = 1024  # from here on, one reduction to a band costs less than solving for each ridge

FEW_ROWS = 2 / 3  # of the features; up to this, a system of the rows' size is the faster

# At ridges of these shares of ZᵀZ's trace, the degrees of freedom are the rank if it is sharp.
RANK_PROBES = (1e-13, 1e-10)
RANK_BLUR = 0.01  # of a sharp rank, how much the two may differ

# The most copies of the average row. A rank further below n is taken to be the features' own.
SHARP_COPIES = 1 / 4  # times the rank
BLURRED_COPIES = 3

# Without a sharp rank, a choice stands if it leaves this much of the rank unfitted, as noise.
LEAST_NOISE_ROWS = 30
LEAST_NOISE_SHARE = 0.4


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
    Copies of a row are left out of n where the sums show them.
    """
    probes = sums.moments.trace() * ridges.new_tensor(RANK_PROBES)
    all_fits = _fits(sums, torch.cat([ridges, probes]), solving)
    fits = _Fits(*(part[: len(ridges)] for part in all_fits))
    probed = _Fits(*(part[len(ridges) :] for part in all_fits))
    scores = _scores(sums, ridges, fits, sums.count)
    without_copies = _scores_without_copies(sums, ridges, fits, probed, scores.argmin())
    return scores if without_copies is None else without_copies


def _scores_without_copies(
    sums: RidgeSums, ridges: Tensor, fits: _Fits, probed: _Fits, best_with_copies: Tensor
) -> Tensor | None:
    """Score as if there were only as many rows as the rank, or return None if no copies show.

    A copy would pass for a held-out row that an interpolating fit predicts perfectly. Copies show
    as targets that have much less noise beyond the rank than within it.
    """
    rank, coarse_rank = probed.degrees_of_freedom
    is_sharp = (rank - coarse_rank).abs() < RANK_BLUR * rank
    if is_sharp:
        rank = rank.round()
    most_copies = SHARP_COPIES * rank if is_sharp else BLURRED_COPIES
    live_features = sums.moments.diagonal().count_nonzero()
    if not (rank.round() < live_features and 1 < sums.count / rank.round() <= most_copies):
        return None

    least_error = probed.squared_errors[0]
    distinct = fits._replace(squared_errors=(fits.squared_errors - least_error).clamp(min=0))
    scores = _scores(sums, ridges, distinct, rank)
    # Near the first probe, subtracting its error would leave none.
    scores = scores.where(ridges > 10 * RANK_PROBES[0] * sums.moments.trace(), torch.inf)

    best = scores.argmin()
    spare_rows = (rank - fits.degrees_of_freedom).abs()
    leaves_noise = spare_rows > (LEAST_NOISE_SHARE * rank).clamp(min=LEAST_NOISE_ROWS)
    if not is_sharp and (leaves_noise[best_with_copies] or not leaves_noise[best]):
        return None
    noise_within = scores[best] * spare_rows[best]
    noise_beyond = least_error / (sums.count - rank)
    return scores if noise_beyond <= noise_within / 2 else None


def _scores(sums: RidgeSums, ridges: Tensor, fits: _Fits, count: Tensor) -> Tensor:
    """Score these fits as those of ``count`` rows."""
    features = len(sums.moments)
    squared_errors = fits.squared_errors + RESIDUAL_ROUNDING * sums.squares
    spare_rows = count - fits.degrees_of_freedom
    inverse_trace = (features - fits.degrees_of_freedom) / ridges  # of ZᵀZ + ridge I
    is_resolved = spare_rows > (_eigenvalue_rounding(sums) * inverse_trace).clamp(min=0)
    scores = (squared_errors / spare_rows.square()).nan_to_num(torch.inf, torch.inf)
    return scores.where(is_resolved, torch.inf)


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
