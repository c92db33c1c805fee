"""Find the tasks with pairs that lie close together far from the middle.

The product form of a radial gram's gradients cancels for those, as that of its distances does.
"""

import triton
import triton.language as tl
from torch import Tensor

from fastvrf._triton.distances import MOST_CANCELLATION, VANISHING_SQUARE, Points
from fastvrf._triton.launch import launch
from fastvrf._triton.matrix import (
    Matrix,
    aligned,
    contiguous,
    coordinates,
    load,
    load_row,
    matrix,
    optional,
    store,
    strided,
)
from fastvrf._triton.plan import ceil_div
from fastvrf._triton.radial import profile

ROWS, COLUMNS = 16, 128


@triton.jit(do_not_specialize=["row_tiles"])
def near_pairs_kernel(
    points: Points,
    slopes: Matrix,  # [T, n, m]
    turns: Matrix,  # the same, or left out
    found: Matrix,  # [T, 1, row_tiles]
    row_tiles: tl.int32,
    FORMULA: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The distances were not kept, but a slope shows them: the nearer the pair, the steeper."""
    task, _, row_tile = coordinates(1, row_tiles)
    x, row = aligned(points.x, task), row_tile * ROWS
    squares = tl.zeros((ROWS, COLUMNS), x.start.dtype.element_ty)
    steepest = squares
    for p in range(0, x.columns, COLUMNS):
        middle = load_row(contiguous(points.center, task), p, COLUMNS)[None, :]
        scales = load_row(contiguous(points.scales, task), p, COLUMNS)[None, :]
        scaled = (load(x, row, p, ROWS, COLUMNS) - middle) * scales
        squares += scaled * scaled
    near_square = 2.0 * tl.sum(squares, 1) / MOST_CANCELLATION  # near points have like norms
    remote = (near_square > 1.0) & (row + tl.arange(0, ROWS) < x.rows)
    if tl.max(remote.to(tl.int32)) > 0:
        for j in range(0, slopes.columns >> 4, COLUMNS):
            slope = tl.abs(load(strided(slopes, task), row, j, ROWS, COLUMNS))
            turn = tl.abs(load(strided(turns, task), row, j, ROWS, COLUMNS))
            steepest = tl.maximum(steepest, slope + 0.5 * turn)  # a wave's zero hides no pair
    _, limit = profile(tl.minimum(near_square, VANISHING_SQUARE), FORMULA)
    near = remote & (tl.max(steepest, 1) > tl.abs(limit))
    store(contiguous(found, task), 0, row_tile, tl.max(near.to(squares.dtype)[None, None, :], 2))


def near_pairs(points: Points, formula: str, slopes: Tensor, turns: Tensor | None) -> Tensor:
    """``[T, 1, tiles]``: 1 for each tile of x that has such a pair, else 0."""
    tasks, n, _ = slopes.shape
    tiles = ceil_div(n, ROWS)
    found = slopes.new_empty(tasks, 1, tiles)
    matrices = matrix(slopes), optional(turns, slopes), matrix(found)
    launch(
        near_pairs_kernel, tasks * tiles, found, points, *matrices, tiles, formula, ROWS, COLUMNS
    )
    return found


@triton.jit
def has_near_pairs(found: Matrix, task: tl.tensor) -> tl.tensor:
    tiles = contiguous(found, task)
    flags = tl.zeros((128,), found.start.dtype.element_ty)
    for first in range(0, tiles.columns, 128):
        flags += load_row(tiles, first, 128)
    return tl.max(flags) > 0
