"""The solver on ``torch.linalg``: for any device, and for a few huge systems on a GPU."""

from collections.abc import Callable

import torch
from torch import Tensor

from fastvrf._cholesky import factorize
from fastvrf.engine.interface import Solution


def substitute(factor: Tensor, y: Tensor) -> Tensor:
    """(factor factorᵀ)⁻¹ y."""
    # Not cholesky_solve, which reads a status from a GPU and so cannot be captured in a graph.
    half = torch.linalg.solve_triangular(factor, y, upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)


def solve(
    gram: Tensor,
    y: Tensor,
    ridge: Tensor,
    mask: Tensor | None,
    jitter: float,
    substitute: Callable[[Tensor, Tensor], Tensor] = substitute,
) -> Solution:
    """``Backend.solve``, which always keeps the factor."""
    system = factorize(gram, ridge, mask, 0.0 if gram.is_cpu else jitter)
    if gram.is_cpu and jitter and system.info.any():  # which on a GPU would be a wait
        system = factorize(gram, ridge, mask, jitter)
    if mask is not None:
        y = torch.where(mask[..., None], y, 0)
    alpha = substitute(system.factor, y)
    return Solution(alpha, system.logdet(), system.info, system.jitter, system.factor)
