"""Many ridges on one large symmetric matrix, by reducing it once to a band.

Orthogonal reflections make A block tridiagonal in 4 D³/3 operations, as an eigendecomposition
begins, but all in matrix products. A ridge then costs time D b², for blocks of b rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from fastvrf._cholesky import mirrored
from fastvrf.engine.options import Options
from fastvrf.ops.products import inner
from fastvrf.ops.reflections import PANEL_WIDTH, Reflection, reflection_of

RIDGES_AT_ONCE = 32  # each takes memory for a few blocks


class PathTotals(NamedTuple):
    """Sums over the solution w = (A + ridge I)⁻¹ y of each ridge, ``[R]``; NaN if it has none."""

    alignment: Tensor  # Σ y w
    squares: Tensor  # Σ w²
    trace: Tensor  # of (A + ridge I)⁻¹


class _Block(NamedTuple):
    """A run of b rows of the band Qᵀ A Q, and of Qᵀ y."""

    diagonal: Tensor  # [b, b]
    below: Tensor  # the block under that, [next b, b]
    y: Tensor  # [b, C]


def band_totals(lower: Tensor, y: Tensor, ridges: Tensor, options: Options) -> PathTotals:
    """Return the totals of each ridge, for the symmetric matrix that has this lower triangle."""
    blocks = list(_reduced(lower, y, options))
    parts = [_eliminated(blocks, some, options) for some in ridges.split(RIDGES_AT_ONCE)]
    return PathTotals(*map(torch.cat, zip(*parts, strict=True)))


def _reduced(lower: Tensor, y: Tensor, options: Options) -> Iterator[_Block]:
    """Yield the band's blocks. What is left of A is held as panels, each from its diagonal down."""
    panels = [_panel(lower, start) for start in range(0, len(lower), PANEL_WIDTH)]
    y = y.clone()
    while len(panels) > 1:
        diagonal, below = panels.pop(0).tensor_split([PANEL_WIDTH])
        reflection = reflection_of(below, options)
        yield _Block(diagonal.clone(), reflection.triangle, y[:PANEL_WIDTH])
        _reflect_both_sides(panels, reflection, options)
        y = y[PANEL_WIDTH:]
        along = inner(y.T, reflection.vectors.T, options)
        y -= inner(reflection.vectors, inner(along, reflection.mixing.T, options), options)
    yield _Block(panels[0], panels[0][:0], y)


def _panel(lower: Tensor, start: int) -> Tensor:
    """Copy a run of columns from the diagonal down, with their whole square at the top."""
    panel = lower[start:, start : start + PANEL_WIDTH].clone(memory_format=torch.contiguous_format)
    panel[:PANEL_WIDTH] = mirrored(panel[None, :PANEL_WIDTH])[0]
    return panel


def _reflect_both_sides(panels: list[Tensor], reflection: Reflection, options: Options) -> None:
    """Replace A by Qᵀ A Q = A − V Uᵀ − U Vᵀ, where U = A V T − V Tᵀ Vᵀ A V T / 2."""
    vectors = reflection.vectors
    mixed = inner(vectors, reflection.mixing.T, options)
    partners = _product(panels, mixed, options)
    partners -= inner(vectors, inner(partners.T, mixed.T, options) / 2, options)
    left = torch.cat([vectors, partners], 1)
    right = torch.cat([partners, vectors], 1)
    for panel in panels:
        rows = slice(-len(panel), None)
        panel -= inner(left[rows], right[rows][:PANEL_WIDTH], options)


def _product(panels: list[Tensor], columns: Tensor, options: Options) -> Tensor:
    """Return A times these columns. Each panel serves both triangles."""
    product = torch.zeros_like(columns)
    for panel in panels:
        rows = slice(-len(panel), None)
        own, later = columns[rows].tensor_split([PANEL_WIDTH])
        product[rows] += inner(panel, own.T, options)
        product[rows][:PANEL_WIDTH] += inner(panel[PANEL_WIDTH:].T, later.T, options)
    return product


def _eliminated(blocks: list[_Block], ridges: Tensor, options: Options) -> PathTotals:
    """Factor the band at each ridge, a block at a time, and keep only the totals.

    Σ w² and the trace are the slopes, in the ridge, of −Σ y w and of the log-determinant. So the
    slopes of each pivot block and of its targets are carried along, and no pass need go back.
    """
    alignment, squares, trace = ridges.new_zeros(3, len(ridges))
    pivot_change = slope_change = y_change = y_slope = ridges.new_zeros(())
    for block in blocks:
        identity = torch.eye(len(block.y), dtype=ridges.dtype, device=ridges.device)
        pivot = block.diagonal + ridges[:, None, None] * identity - pivot_change
        factor, info = torch.linalg.cholesky_ex(pivot)
        factor = factor.where(info[:, None, None] == 0, torch.nan)

        # From here on all is whitened by the pivot's factor.
        whiten = torch.linalg.solve_triangular
        inverse = whiten(factor, identity, upper=False)
        below = whiten(factor, block.below.T, upper=False).mT
        y = whiten(factor, block.y - y_change, upper=False)
        slope = inner(inner(inverse, identity + slope_change, options), inverse, options)
        y_slope = inner(inverse, y_slope.expand_as(y).mT, options)
        pull = inner(slope, y.mT, options) - y_slope

        alignment += y.square().sum((1, 2))
        squares += (y * (pull - y_slope)).sum((1, 2))
        trace += slope.diagonal(0, 1, 2).sum(1)

        pivot_change = inner(below, None, options)
        slope_change = inner(inner(below, slope, options), below, options)
        y_change = inner(below, y.mT, options)
        y_slope = inner(below, pull.mT, options)
    return PathTotals(alignment, squares, trace)
