"""Estimates the error of a stream's weights from its sums, in time D² for any number of outputs."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from fastvrf.nn.ridge_sums import RidgeSums
from fastvrf.ops.panel_factor import Panels, solve_vector

BAND_ROWS = 32  # few enough that a band's second product finds it in the cache


def relative_error(
    weights: Tensor, factor: Panels, ridge: float, parts: Sequence[RidgeSums]
) -> float:
    """Return the relative size of the step that would refine one mixture of the outputs.

    Args:
        weights: an approximate solution W of (ZᵀZ + ridge I) W = ZᵀY, ``[D, C]``.
        factor: an approximate Cholesky factor of that system.
        ridge: the system's.
        parts: sums that add up to ZᵀZ and ZᵀY.
    """
    shares = _shares(weights)
    mixed = weights.mv(shares)
    residual = -ridge * mixed
    for sums in parts:
        if len(sums.moments):
            residual += sums.targets.mv(shares[: sums.targets.shape[1]])
            residual -= _symmetric_product(sums.moments, mixed)
    step = solve_vector(factor, residual)
    return float(step.norm() / mixed.norm().clamp(min=torch.finfo(mixed.dtype).tiny))


def _shares(weights: Tensor) -> Tensor:
    """Return seeded shares, ``[C]``, by which each output counts about alike at any scale."""
    generator = random.Random(0)  # torch's would be refused under vmap
    norms = weights.square().sum(0).sqrt()
    draws = [generator.choice((-1, 1)) * generator.uniform(1, 2) for _ in range(len(norms))]
    return weights.new_tensor(draws) / norms.where(norms > 0, 1)


def _symmetric_product(lower: Tensor, vector: Tensor) -> Tensor:
    """Multiply a vector by the symmetric matrix that has this lower triangle."""
    product = torch.zeros_like(vector)
    for start in range(0, len(lower), BAND_ROWS):
        rows = slice(start, start + BAND_ROWS)
        band = lower[rows, :start]
        corner = lower[rows, rows]
        product[rows] += band.mv(vector[:start])
        product[rows] += (corner.tril() + corner.tril(-1).T).mv(vector[rows])
        product[:start] += band.T.mv(vector[rows])
    return product
