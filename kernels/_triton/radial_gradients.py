"""The gradients of a radial gram, from the derivatives that its forward pass kept."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from fastvrf._triton.arithmetic import dot
from fastvrf._triton.distances import Points
from fastvrf._triton.launch import launch
from fastvrf._triton.matrix import (
    Matrix,
    View,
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
from fastvrf._triton.near_pairs import has_near_pairs
from fastvrf._triton.plan import Plan, ceil_div
from fastvrf._triton.radial import PLAIN_TILE
from fastvrf._triton.sums import sum_parts
from fastvrf._triton.tiles import Tile

# Points, dimensions, and other points at a time. With more, three strided tiles' addresses spill.
WIDE_TILE = Tile(64, 32, 16, 4, 2)
NARROW_TILE = Tile(32, 4, 16, 4, 1)
LONGEST_RUN = tl.constexpr(128)  # direct terms that are summed from zero
# The dimensions, and the other points, that a task with near pairs takes at once. More would spill.
NEAR_STEP = tl.constexpr(4)


class Derivatives(NamedTuple):
    """Three matrices ``[T, n, m]``, with any strides."""

    grad: Matrix  # of the gram
    slopes: Matrix
    turns: Matrix  # or no rows


class Targets(NamedTuple):
    """Where one program stores: its task's gradient of x, and its own part of the other two."""

    x: View
    scales: View
    frequencies: View


@triton.jit
def pull_by_products(
    points: Points,
    given: Derivatives,
    task: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Four sums over pairs, with W = grad ⊙ slopes, V = grad ⊙ turns and τ = x − x′.

    They are Σ W τ and Σ V for each point, and this side's shares of Σ W τ² and Σ V τ.
    """
    x2 = aligned(points.x2, task)
    center = load_row(contiguous(points.center, task), column, COLUMNS)[None, :]
    pulled = tl.zeros((ROWS, COLUMNS), center.dtype)
    weight, turn = tl.zeros((ROWS,), center.dtype), tl.zeros((ROWS,), center.dtype)
    for j in tl.range(0, x2.rows, DEPTH, disable_licm=True):  # hoisted addresses would spill
        incoming = load(strided(given.grad, task), row, j, ROWS, DEPTH)
        weights = incoming * load(strided(given.slopes, task), row, j, ROWS, DEPTH)
        pulled += dot(weights, load(x2, j, column, DEPTH, COLUMNS) - center, PRECISION)
        weight += tl.sum(weights, 1)
        turn += tl.sum(incoming * load(strided(given.turns, task), row, j, ROWS, DEPTH), 1)
    x = load(aligned(points.x, task), row, column, ROWS, COLUMNS) - center
    pulled = weight[:, None] * x - pulled
    return pulled, turn, tl.sum(pulled * x, 0), tl.sum(turn[:, None] * x, 0)


@triton.jit
def pull_by_differences(
    points: Points,
    given: Derivatives,
    task: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The same from direct differences, where each side's share is a half."""
    x, x2 = load(aligned(points.x, task), row, column, ROWS, COLUMNS), aligned(points.x2, task)
    all_pulled, all_turn = tl.zeros((ROWS, COLUMNS), x.dtype), tl.zeros((ROWS,), x.dtype)
    of_scales, of_frequencies = tl.zeros((COLUMNS,), x.dtype), tl.zeros((COLUMNS,), x.dtype)
    for first in tl.range(0, x2.rows, LONGEST_RUN * DEPTH, disable_licm=True):
        pulled, turn = tl.zeros((ROWS, DEPTH, COLUMNS), x.dtype), tl.zeros((ROWS, DEPTH), x.dtype)
        squared, twisted = pulled, pulled
        last = tl.minimum(x2.rows, first + LONGEST_RUN * DEPTH)
        for j in tl.range(first, last, DEPTH, disable_licm=True):
            incoming = load(strided(given.grad, task), row, j, ROWS, DEPTH)
            weights = incoming * load(strided(given.slopes, task), row, j, ROWS, DEPTH)
            twists = incoming * load(strided(given.turns, task), row, j, ROWS, DEPTH)
            lag = x[:, None, :] - load(x2, j, column, DEPTH, COLUMNS)[None, :, :]
            terms = weights[:, :, None] * lag
            pulled += terms
            squared += terms * lag
            twisted += twists[:, :, None] * lag
            turn += twists
        all_pulled += tl.sum(pulled, 1)
        all_turn += tl.sum(turn, 1)
        of_scales += tl.sum(tl.sum(squared, 1), 0)
        of_frequencies += tl.sum(tl.sum(twisted, 1), 0)
    return all_pulled, all_turn, 0.5 * of_scales, 0.5 * of_frequencies


@triton.jit
def store_gradients(
    points: Points,
    targets: Targets,
    task: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    sign: tl.tensor,
    pulled: tl.tensor,
    turn: tl.tensor,
    squared: tl.tensor,
    twisted: tl.tensor,
) -> None:
    """Turn the four sums of a tile into gradients."""
    scales = load_row(contiguous(points.scales, task), column, pulled.shape[1])[None, :]
    frequencies = load_row(contiguous(points.frequencies, task), column, pulled.shape[1])[None, :]
    of_x = 2.0 * scales * pulled * scales + sign * turn[:, None] * frequencies
    store(targets.x, row, column, of_x)
    store(targets.scales, 0, column, 2.0 * scales * squared[None, :])
    store(targets.frequencies, 0, column, sign * twisted[None, :])


@triton.jit(do_not_specialize=["row_tiles", "column_tiles", "sign"])
def radial_gradients_kernel(
    points: Points,
    given: Derivatives,
    near: Matrix,  # of ``near_pairs``; left out for narrow points
    gradient: Matrix,  # [T, n, d]
    parts: Matrix,  # [2 · T · row_tiles, 1, d]: the gradient of the scales, then of the frequencies
    row_tiles: tl.int32,
    column_tiles: tl.int32,
    sign: tl.int32,
    NARROW: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    task, row_tile, column_tile = coordinates(row_tiles, column_tiles)
    row, column = row_tile * ROWS, column_tile * COLUMNS
    part, half = task * row_tiles + row_tile, tl.num_programs(0) // column_tiles
    targets = Targets(
        contiguous(gradient, task), contiguous(parts, part), contiguous(parts, half + part)
    )
    if NARROW:
        sums = pull_by_differences(points, given, task, row, column, ROWS, COLUMNS, DEPTH)
        store_gradients(points, targets, task, row, column, sign, *sums)
    elif has_near_pairs(near, task):
        for offset in tl.range(0, COLUMNS, NEAR_STEP, disable_licm=True):
            first = column + offset
            few = pull_by_differences(points, given, task, row, first, ROWS, NEAR_STEP, NEAR_STEP)
            store_gradients(points, targets, task, row, first, sign, *few)
    else:
        sums = pull_by_products(points, given, task, row, column, ROWS, COLUMNS, DEPTH, PRECISION)
        store_gradients(points, targets, task, row, column, sign, *sums)


def one_side(
    plan: Plan,
    points: Points,
    grad: Tensor,
    slopes: Tensor,
    turns: Tensor | None,
    near: Tensor | None,
    sign: int = 1,
) -> tuple[Tensor, Tensor]:
    """The gradient of ``points.x``, and its share ``[2, T, d]`` of the scales' and frequencies'.

    ``sign`` is that with which the phases of these points enter the differences.
    """
    (tasks, n, m), d = grad.shape, points.scales.start.shape[2]
    plan = plan.at_full_precision().for_width(m)
    if points.narrow():
        plan, tile = plan._replace(precision="ieee"), NARROW_TILE
    else:
        tile = PLAIN_TILE if plan.precision == "ieee" else WIDE_TILE
    tiles = ceil_div(n, tile.rows), ceil_div(d, tile.columns)
    gradient, parts = grad.new_empty(tasks, n, d), grad.new_empty(2 * tasks * tiles[0], 1, d)
    turned = matrix(slopes)._replace(rows=0) if turns is None else matrix(turns)
    given = Derivatives(matrix(grad), matrix(slopes), turned)
    matrices = optional(near, parts), matrix(gradient), matrix(parts)
    arguments = points, given, *matrices, *tiles, sign, points.narrow()
    programs = tasks * tiles[0] * tiles[1]
    launch(radial_gradients_kernel, programs, gradient, *arguments, **plan.options(tile))
    return gradient, sum_parts(parts, 2 * tasks, d).view(2, tasks, d)
