"""The gram of a covariance that depends on distance, with its formula a compile-time argument."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from fastvrf._triton.arithmetic import cos, shrink, sin
from fastvrf._triton.distances import (
    Points,
    SplitPoints,
    by_differences,
    by_pairs,
    by_products,
    has_canceled,
)
from fastvrf._triton.launch import launch
from fastvrf._triton.matrix import (
    Matrix,
    View,
    contiguous,
    coordinates,
    locate,
    optional,
    store,
    transposed,
)
from fastvrf._triton.plan import Plan, ceil_div
from fastvrf._triton.tiles import Tile

PLAIN_TILE = Tile(32, 32, 16, 4, 2)  # for direct differences, and for float64
DIRECT_SIDE = tl.constexpr(32)
CROWDED_TILE = tl.constexpr(8192)  # pairs, whose addresses would not fit in registers all at once


class Results(NamedTuple):
    """The gram and its derivatives, each ``[T, n, m]``."""

    gram: Matrix
    slopes: Matrix  # by the squared distance, or left out
    turns: Matrix  # by the phase, or left out


# The names that ``profile`` has a branch for. Callers check them: a kernel that fails to compile
# is taken for a fault of the card, and the torch backend would run in its place.
PROFILES = ("rbf", "matern12", "matern32", "matern52")


@triton.jit
def profile(square: tl.tensor, FORMULA: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """k, and its derivative by the squared distance. A "spectrum" is the RBF times a wave."""
    if FORMULA == "rbf" or FORMULA == "spectrum":
        value = tl.exp(-0.5 * square)
        slope = -0.5 * value
    elif FORMULA == "matern12":
        s = tl.sqrt(square)
        value = tl.exp(-s)
        slope = tl.where(s == 0.0, 0.0, -0.5) * value / tl.where(s == 0.0, 1.0, s)
    elif FORMULA == "matern32":
        s = tl.sqrt(3.0 * square)
        decay = tl.exp(-s)
        value, slope = (1.0 + s) * decay, -1.5 * decay
    elif FORMULA == "matern52":
        s = tl.sqrt(5.0 * square)
        decay, third = tl.exp(-s), tl.full((), 5 / 3, square.dtype)
        value, slope = (1.0 + s + third * square) * decay, -0.5 * third * (1.0 + s) * decay
    else:
        tl.static_assert(False, "`profile` has no branch for this formula")
    return value, slope


@triton.jit
def height(row: tl.tensor, column: tl.tensor, tile: tl.tensor, symmetric: tl.tensor) -> tl.tensor:
    """How far below the diagonal each element of a tile lies; 1 if there is no diagonal."""
    within = tl.arange(0, tile.shape[0])[:, None] - tl.arange(0, tile.shape[1])[None, :]
    return ((row - column).to(tl.int32) + within) * symmetric + (1 - symmetric)


@triton.jit
def store_pairs(
    view: View,
    row: tl.tensor,
    column: tl.tensor,
    tile: tl.tensor,
    symmetric: tl.tensor,
    SIGN: tl.constexpr,
) -> None:
    """If the matrix is symmetric up to SIGN, the tile's lower part is stored on both sides."""
    ROWS: tl.constexpr = tile.shape[0]
    COLUMNS: tl.constexpr = tile.shape[1]
    if (symmetric != 0) & (column + COLUMNS > row):  # the tile reaches the diagonal
        below = height(row, column, tile, symmetric)
        addresses, inside = locate(view, row, column, ROWS, COLUMNS)
        tl.store(addresses, tile, inside & (below >= 0))
        mirror, _ = locate(transposed(view), row, column, ROWS, COLUMNS)
        tl.store(mirror, SIGN * tile, inside & (below > 0))
    else:
        store(view, row, column, tile)
        if symmetric != 0:
            store(transposed(view), row, column, SIGN * tile)


@triton.jit
def store_covariances(
    results: Results,
    task: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    square: tl.tensor,
    phase: tl.tensor,
    symmetric: tl.tensor,
    FORMULA: tl.constexpr,
) -> None:
    """Apply the formula to a tile of squared distances and phases, and store what is wanted."""
    same = height(row, column, square, symmetric) == 0
    square = tl.where(same | (square < 0.0), 0.0 * square, square)  # NaN stays
    value, slope = profile(square, FORMULA)
    if FORMULA == "spectrum":
        phase = shrink(phase)
        if results.turns.rows > 0:
            turn = -value * sin(phase)
            store_pairs(contiguous(results.turns, task), row, column, turn, symmetric, -1.0)
        value, slope = value * cos(phase), slope * cos(phase)
    store_pairs(contiguous(results.gram, task), row, column, value, symmetric, 1.0)
    if results.slopes.rows > 0:
        slope = tl.where(same, 0.0 * slope, slope)
        store_pairs(contiguous(results.slopes, task), row, column, slope, symmetric, 1.0)


@triton.jit
def store_by_differences(
    points: Points,
    results: Results,
    task: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    symmetric: tl.tensor,
    FORMULA: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A tile from direct differences, in parts whose addresses fit in registers."""
    HEIGHT: tl.constexpr = min(ROWS, DIRECT_SIDE)
    WIDTH: tl.constexpr = min(COLUMNS, DIRECT_SIDE)
    for down in tl.range(0, ROWS, HEIGHT, disable_licm=True):
        for across in tl.range(0, COLUMNS, WIDTH, disable_licm=True):
            i, j = row + down, column + across
            square, phase = by_differences(points, task, i, j, HEIGHT, WIDTH)
            store_covariances(results, task, i, j, square, phase, symmetric, FORMULA)


@triton.jit
def column_halves(tile: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The left and the right half of a tile."""
    return tl.split(tl.permute(tl.reshape(tile, tile.shape[0], 2, tile.shape[1] // 2), 0, 2, 1))


@triton.jit(do_not_specialize=["row_tiles", "column_tiles", "splits", "symmetric"])
def radial_kernel(
    points: Points,
    split: SplitPoints,  # left out for narrow points and for float64
    results: Results,
    row_tiles: tl.int32,
    column_tiles: tl.int32,
    splits: tl.int32,
    symmetric: tl.int32,
    FORMULA: tl.constexpr,
    NARROW: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    task, row_tile, column_tile = coordinates(row_tiles, column_tiles)
    row, column = row_tile * ROWS, column_tile * COLUMNS
    if (symmetric != 0) & (column >= row + ROWS):
        return
    if NARROW:
        store_by_differences(points, results, task, row, column, symmetric, FORMULA, ROWS, COLUMNS)
    else:
        if split.x.start.dtype.element_ty == tl.float16:
            products, norms, phase = by_pairs(
                split, task, row, column, splits, ROWS, COLUMNS, 2 * DEPTH
            )
        else:
            products, norms, phase = by_products(points, task, row, column, ROWS, COLUMNS, DEPTH)
        square = tl.fma(products, -2.0, norms)
        canceled = has_canceled(square, norms) & (height(row, column, square, symmetric) > 0)
        if tl.max(canceled.to(tl.int32)) > 0:
            store_by_differences(
                points, results, task, row, column, symmetric, FORMULA, ROWS, COLUMNS
            )
        elif ROWS * COLUMNS < CROWDED_TILE:
            store_covariances(results, task, row, column, square, phase, symmetric, FORMULA)
        else:
            squares, phases = column_halves(square), column_halves(phase)
            for half in tl.range(2, disable_licm=True):
                own_square = tl.where(half == 0, squares[0], squares[1])
                own_phase = tl.where(half == 0, phases[0], phases[1])
                first = column + half * (COLUMNS // 2)
                store_covariances(
                    results, task, row, first, own_square, own_phase, symmetric, FORMULA
                )


def gram(
    plan: Plan, points: Points, formula: str, symmetric: bool, keep: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The gram and, to ``keep``, its derivatives by the squared distance and by the phase."""
    x, waves = points.x.start, points.frequencies.columns > 0
    (tasks, n, _), m = x.shape, points.x2.start.shape[1]
    values = x.new_empty(tasks, n, m)
    slopes = x.new_empty(tasks, n, m) if keep else None
    turns = x.new_empty(tasks, n, m) if keep and waves else None
    results = Results(*(optional(tensor, values) for tensor in (values, slopes, turns)))

    tile = plan.tile("radial", n) if points.takes_pairs() else PLAIN_TILE
    tiles = ceil_div(n, tile.rows), ceil_div(m, tile.columns)
    programs = tasks * tiles[0] * tiles[1]
    if points.takes_pairs():
        split = SplitPoints.of(plan, points, symmetric, programs)
    else:
        split = SplitPoints.left_out(x)
    counts = *tiles, split.splits(), int(symmetric)
    options = {"FORMULA": "spectrum" if waves else formula, "NARROW": points.narrow()}
    options |= tile.options()
    launch(radial_kernel, programs, values, points, split, results, *counts, **options)
    return values, slopes, turns
