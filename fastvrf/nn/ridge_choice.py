"""Chooses a ridge from a stream's sums alone, by generalized cross-validation."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastvrf.engine import arguments
from fastvrf.engine.options import Options
from fastvrf.nn.ridge_sums import RidgeSums
from fastvrf.ops.path import solve_path

RESIDUAL_ROUNDING = 1e-12  # of a squared error that is a difference of sums, relative to Σ ‖y‖²


def best_ridge(sums: RidgeSums, ridges: Tensor | Sequence[float], solving: Options) -> float:
    """Return the candidate with the least generalized cross-validation error on these sums."""
    ridges = arguments.ridges(sums.moments, ridges).detach().to(sums.moments)
    if not ((ridges > 0) & ridges.isfinite()).all():
        raise ValueError(f"ridges is {ridges.tolist()}; each must be finite and above 0")
    solving = solving._replace(check=False)
    weights, inverse_diagonal = solve_path(sums.moments, sums.targets, ridges, {}, solving)
    explained = (weights * (sums.targets + ridges[:, None, None] * weights)).sum((1, 2))
    rounding = RESIDUAL_ROUNDING * sums.squares
    squared_errors = (sums.squares - explained).clamp(min=0) + rounding
    degrees_of_freedom = (1 - ridges[:, None] * inverse_diagonal).sum(1)
    spare_rows = (sums.count - degrees_of_freedom).clamp(min=0)
    scores = (squared_errors / spare_rows.square()).nan_to_num(torch.inf, torch.inf)
    if scores.isinf().all():
        raise ValueError(f"ridges is {ridges.tolist()}; all are too small for these rows")
    return float(ridges[scores.argmin()])
