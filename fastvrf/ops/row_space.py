"""A few rows that stand for those behind ZᵀZ and ZᵀY, by a Cholesky factor with block pivots."""

import torch
from torch import Tensor

from fastvrf.engine.options import Options
from fastvrf.ops.products import inner
from fastvrf.ops.reflections import PANEL_WIDTH

LEAST_PIVOT = 0.01  # of the largest diagonal entry left; a smaller one would magnify rounding
ROUNDING = 1e-13  # of the largest diagonal entry at the start; what is left below it is noise


def equivalent_rows(
    moments: Tensor, targets: Tensor, most: int, options: Options
) -> tuple[Tensor, Tensor]:
    """Return independent rows z ``[r, D]`` and y ``[r, C]`` that have these sums, in time r² D.

    It reads the pivots' sizes, and so would wait for a GPU.

    Args:
        moments: zᵀ z, ``[D, D]``. Only its lower triangle is read.
        targets: zᵀ y, ``[D, C]``.
        most: a bound on the rank r.
        options: of the products.
    """
    features = len(moments)
    rows = moments.new_empty(most, features + targets.shape[1])
    diagonal_left = moments.diagonal().clone()
    noise = ROUNDING * diagonal_left.max()
    rank = 0
    while rank < most and diagonal_left.max() > noise:
        largest, pivots = diagonal_left.topk(min(PANEL_WIDTH, features))
        sums_left = torch.cat([_whole_rows(moments, pivots), targets[pivots]], 1)
        sums_left -= inner(rows[:rank, pivots].T, rows[:rank].T, options)
        corner = sums_left[:, pivots]
        diagonal_left[pivots] = corner.diagonal()  # or rounding could choose them forever

        values, vectors = torch.linalg.eigh(corner)
        kept = (values > LEAST_PIVOT * largest[0]).nonzero()[rank - most :, 0]
        new_rows = inner((vectors[:, kept] * values[kept].rsqrt()).T, sums_left.T, options)
        diagonal_left -= new_rows[:, :features].square().sum(0)
        rows[rank : rank + len(kept)] = new_rows
        rank += len(kept)
    return rows[:rank, :features], rows[:rank, features:]


def _whole_rows(lower: Tensor, indices: Tensor) -> Tensor:
    """Return these rows of the symmetric matrix that has this lower triangle."""
    return torch.stack([torch.cat([lower[i, :i], lower[i:, i]]) for i in indices.tolist()])
