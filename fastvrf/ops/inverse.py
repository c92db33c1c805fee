"""The diagonal of a system's inverse, from its Cholesky factor L, for leave-one-out results."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fastvrf._torch_compat import is_traced
from fastvrf.engine.autograd import is_plain_eager
from fastvrf.engine.chunking import chunks
from fastvrf.engine.options import Options
from fastvrf.ops.triangular import solve_triangular

PANELS = 8  # of the columns of a factor's inverse
NARROWEST = 256  # columns in a panel
BLOCK = 512  # rows and columns of a factor that make a product at full speed


def inverse_diagonal(factor: Tensor, options: Options) -> Tensor:
    """The diagonal of (L Lᵀ)⁻¹: the squared lengths of L⁻¹'s columns."""
    return _measure_inverse_columns(lambda panel: panel.square().sum(-2), factor, options)


def inverse_excess(factor: Tensor, options: Options) -> Tensor:
    """Lᵢᵢ² ((L Lᵀ)⁻¹)ᵢᵢ − 1, with all its digits however small it is."""

    def excess(panel: Tensor) -> Tensor:
        first = panel.diagonal(dim1=-2, dim2=-1)[..., None, :]
        if not is_plain_eager([panel]):
            return (panel.tril(-1) / first).square().sum(-2)
        panel.mul_(first.reciprocal()).diagonal(dim1=-2, dim2=-1).zero_()
        return panel.square_().sum(-2)

    return _measure_inverse_columns(excess, factor, options)


def earlier_squares(factor: Tensor) -> Tensor:
    """The squared length of each row of L before its diagonal, a few rows at a time."""
    n = factor.shape[-1]
    if is_traced() or n <= BLOCK:
        return factor.tril(-1).square().sum(-1)
    squares = []
    for rows in chunks(n, room=BLOCK, even=False):
        band = factor[..., rows, : rows.stop].tril(rows.start - 1)
        squares.append(band.square().sum(-1))
    return torch.cat(squares, -1)


def _measure_inverse_columns(
    measure: Callable[[Tensor], Tensor], factor: Tensor, options: Options
) -> Tensor:
    """A number for each column of L⁻¹, which ``measure`` gives for a panel of them at a time.

    A panel begins at the diagonal. Skipping the zeros above it saves two thirds.
    """

    def by_solve(tail: Tensor, count: int) -> Tensor:
        units = torch.eye(tail.shape[-1], count, dtype=tail.dtype, device=tail.device)
        return solve_triangular(tail, units, options)

    n = factor.shape[-1]
    if is_traced() or n <= NARROWEST:
        return measure(by_solve(factor, n))
    in_place = is_plain_eager([factor]) and factor.dim() == 2 and factor.dtype == torch.float64
    width = BLOCK if in_place else max(NARROWEST, math.ceil(n / PANELS))
    first_columns = _first_columns_of_inverse if in_place else by_solve
    numbers = []
    for columns in chunks(n, room=width, even=False):
        tail = factor[..., columns.start :, columns.start :]
        numbers.append(measure(first_columns(tail, columns.stop - columns.start)))
    return torch.cat(numbers, -1)


def _first_columns_of_inverse(tail: Tensor, count: int) -> Tensor:
    """Substitute in place, a block of rows at a time: ``solve_triangular`` would copy the tail."""
    panel = torch.eye(len(tail), count, dtype=tail.dtype, device=tail.device)
    for rows in chunks(len(tail), room=BLOCK, even=False):
        panel[rows] = torch.linalg.solve_triangular(tail[rows, rows], panel[rows], upper=False)
        panel[rows.stop :].addmm_(tail[rows.stop :, rows], panel[rows], alpha=-1)
    return panel
