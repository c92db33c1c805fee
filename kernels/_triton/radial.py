"""The gram of a covariance that depends on distance, with its formula a compile-time argument."""

from typing import NamedTuple, Self

import triton
import triton.language as tl
from torch import Tensor

from fastvrf._triton.arithmetic import cos, dot, shrink, sin
from fastvrf._triton.centre import centre
from fastvrf._triton.launch import launch
from fastvrf._triton.matrix import (
    Matrix,
    View,
    adjacent,
    align,
    aligned,
    contiguous,
    coordinates,
    load,
    load_row,
    locate,
    matrix,
    optional,
    transposed,
)
from fastvrf._triton.plan import Plan, ceil_div
from fastvrf._triton.tiles import Tile

SPLIT_TILE, PLAIN_TILE = Tile(64, 32, 32, 4, 2), Tile(32, 32, 16, 4, 2)


class Points(NamedTuple):
    """Both sets of points, aligned, and three rows ``[T, 1, d]`` that say how to measure them."""

    x: Matrix
    x2: Matrix
    centre: Matrix  # or no columns, for narrow points, whose differences are taken directly
    scales: Matrix
    frequencies: Matrix  # or no columns

    @classmethod
    def of(
        cls, x: Tensor, x2: Tensor | None, scales: Tensor, frequencies: Tensor | None, narrow: bool
    ) -> Self:
        x, row = align(x), matrix(adjacent(scales[:, None]))
        x2 = x if x2 is None else align(x2)
        return cls(
            matrix(x),
            matrix(x2),
            optional(None if narrow else centre(x, x2), x),
            row,
            row._replace(columns=0)
            if frequencies is None
            else matrix(adjacent(frequencies[:, None])),
        )

    def narrow(self) -> bool:
        return self.centre.columns == 0

    def swapped(self) -> Self:
        return self._replace(x=self.x2, x2=self.x)


@triton.jit
def profile(square: tl.tensor, FORMULA: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """k, and its derivative by the squared distance."""
    if FORMULA == "matern12":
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
        value = tl.exp(-0.5 * square)
        slope = -0.5 * value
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
    below = height(row, column, tile, symmetric)
    addresses, inside = locate(view, row, column, tile.shape[0], tile.shape[1])
    tl.store(addresses, tile, inside & (below >= 0))
    if symmetric != 0:
        mirror, _ = locate(transposed(view), row, column, tile.shape[0], tile.shape[1])
        tl.store(mirror, SIGN * tile, inside & (below > 0))


@triton.jit
def by_differences(
    points: Points,
    task: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The squared distance and the phase of each pair."""
    x, x2 = aligned(points.x, task), transposed(aligned(points.x2, task))
    scales, frequencies = contiguous(points.scales, task), contiguous(points.frequencies, task)
    square = tl.zeros((ROWS, COLUMNS), x.start.dtype.element_ty)
    phase = tl.zeros((ROWS, COLUMNS), square.dtype)
    for p in range(0, scales.columns):
        lag = load(x, row, p, ROWS, 1) - load(x2, p, column, 1, COLUMNS)
        scaled = lag * load(scales, 0, p, 1, 1)
        square += scaled * scaled
        phase += lag * load(frequencies, 0, p, 1, 1)
    return square, phase


@triton.jit
def by_products(
    points: Points,
    task: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    FORMULA: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The squared distance of each pair, and the phases of both sides' points."""
    x, x2 = aligned(points.x, task), aligned(points.x2, task)
    square = tl.zeros((ROWS, COLUMNS), x.start.dtype.element_ty)
    phase, phase2 = tl.zeros((ROWS,), square.dtype), tl.zeros((COLUMNS,), square.dtype)
    for p in range(0, x.columns, DEPTH):
        middle = load_row(contiguous(points.centre, task), p, DEPTH)[None, :]
        a, b = load(x, row, p, ROWS, DEPTH) - middle, load(x2, column, p, COLUMNS, DEPTH) - middle
        if FORMULA == "spectrum":
            frequencies = load_row(contiguous(points.frequencies, task), p, DEPTH)[None, :]
            phase += tl.sum(a * frequencies, 1)
            phase2 += tl.sum(b * frequencies, 1)
        scales = load_row(contiguous(points.scales, task), p, DEPTH)[None, :]
        a, b = a * scales, b * scales
        # Each step's terms cancel before they are added, which keeps the sum small for near points.
        norms = tl.sum(a * a, 1)[:, None] + tl.sum(b * b, 1)[None, :]
        square += tl.fma(dot(a, tl.trans(b), PRECISION), -2.0, norms)
    return square, phase, phase2


@triton.jit(do_not_specialize=["row_tiles", "column_tiles", "symmetric"])
def radial_kernel(
    points: Points,
    values: Matrix,  # [T, n, m]
    slopes: Matrix,  # the same, or no rows
    turns: Matrix,
    row_tiles: tl.int32,
    column_tiles: tl.int32,
    symmetric: tl.int32,
    FORMULA: tl.constexpr,
    NARROW: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    task, row_tile, column_tile = coordinates(row_tiles, column_tiles)
    row, column = row_tile * ROWS, column_tile * COLUMNS
    if (symmetric != 0) & (column >= row + ROWS):
        return
    if NARROW:
        square, phase = by_differences(points, task, row, column, ROWS, COLUMNS)
    else:
        square, phase, phase2 = by_products(
            points, task, row, column, FORMULA, ROWS, COLUMNS, DEPTH, PRECISION
        )
    same = height(row, column, square, symmetric) == 0
    square = tl.where(same | (square < 0.0), 0.0 * square, square)  # NaN stays
    value, slope = profile(square, FORMULA)
    if FORMULA == "spectrum":
        if NARROW:  # each pair has a phase of its own
            phase, phase2 = shrink(phase), tl.zeros((1, COLUMNS), square.dtype)
        else:
            phase, phase2 = shrink(phase)[:, None], shrink(phase2)[None, :]
        if turns.rows > 0:
            turn = value * (cos(phase) * sin(phase2) - sin(phase) * cos(phase2))
            store_pairs(contiguous(turns, task), row, column, turn, symmetric, -1.0)
        wave = cos(phase) * cos(phase2) + sin(phase) * sin(phase2)
        wave = tl.where(same, 0.0 * wave + 1.0, wave)
        value, slope = value * wave, slope * wave
    store_pairs(contiguous(values, task), row, column, value, symmetric, 1.0)
    if slopes.rows > 0:
        slope = tl.where(same, 0.0 * slope, slope)
        store_pairs(contiguous(slopes, task), row, column, slope, symmetric, 1.0)


def gram(
    plan: Plan, points: Points, formula: str, symmetric: bool, keep: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The gram and, to ``keep``, its derivatives by the squared distance and by the phase."""
    x, waves = points.x.start, points.frequencies.columns > 0
    (tasks, n, _), m = x.shape, points.x2.start.shape[1]
    values = x.new_empty(tasks, n, m)
    slopes = x.new_empty(tasks, n, m) if keep else None
    turns = x.new_empty(tasks, n, m) if keep and waves else None
    results = [optional(tensor, values) for tensor in (values, slopes, turns)]
    plan = plan._replace(precision="ieee") if points.narrow() else plan
    tile = tile_for(plan)
    tiles = ceil_div(n, tile.rows), ceil_div(m, tile.columns)
    arguments = (
        points,
        *results,
        *tiles,
        int(symmetric),
        "spectrum" if waves else formula,
        points.narrow(),
    )
    launch(radial_kernel, tasks * tiles[0] * tiles[1], values, *arguments, **plan.options(tile))
    return values, slopes, turns


def tile_for(plan: Plan) -> Tile:
    return PLAIN_TILE if plan.precision == "ieee" else SPLIT_TILE
