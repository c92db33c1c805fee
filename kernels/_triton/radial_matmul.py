"""A radial gram times few outputs: distances, formula and product, with the gram on chip only.

A program owns some rows of the result, so a self-gram's two triangles are both computed: to share
a tile between them would take atomics, whose order is not fixed.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from fastvrf._triton.arithmetic import cos, dot, shrink
from fastvrf._triton.distances import (
    Points,
    SplitPoints,
    by_differences,
    by_products,
    has_canceled,
    with_terms,
)
from fastvrf._triton.halves import multiply, paired
from fastvrf._triton.launch import launch
from fastvrf._triton.matrix import (
    Matrix,
    View,
    align,
    aligned,
    contiguous,
    coordinates,
    load,
    matrix,
    store,
    transposed,
)
from fastvrf._triton.plan import Plan, ceil_div
from fastvrf._triton.radial import PLAIN_TILE, height, profile
from fastvrf._triton.sums import share, sum_parts
from fastvrf._triton.tiles import Tile

OUTPUTS = 32  # more sums than this do not fit in registers beside the distances
FLOAT32_TILE = Tile(64, 32, 32, 4, 3, waves=2)
NEAR_STEP = tl.constexpr(16)  # columns that a tile with a near pair takes at once; more would spill


@triton.jit
def times_values(
    square: tl.tensor,
    phase: tl.tensor,
    values: View,
    column: tl.tensor,
    m: tl.tensor,
    FORMULA: tl.constexpr,
    OUTPUTS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """Apply the formula to a tile of squared distances and phases, and multiply by its values."""
    COLUMNS: tl.constexpr = square.shape[1]
    tile, _ = profile(square, FORMULA)
    if FORMULA == "spectrum":
        tile *= cos(shrink(phase))
    exists = tl.arange(0, COLUMNS)[None, :] < tl.minimum(m - column, COLUMNS).to(tl.int32)
    return dot(tl.where(exists, tile, 0.0), load(values, column, 0, COLUMNS, OUTPUTS), PRECISION)


@triton.jit
def expanded_squares(
    points: Points,
    split: SplitPoints,
    task: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    symmetric: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """A tile of wide points' squared distances and phases, and whether any pair has canceled."""
    if split.x.start.dtype.element_ty == tl.float16:
        x, x2 = paired(split.x, task), paired(split.x2, task)
        total = multiply(x, x2, row, column, 0, x.columns, ROWS, COLUMNS, 2 * DEPTH, "full")
        products, norms, phase = with_terms(split, task, row, column, total)
    else:
        products, norms, phase = by_products(points, task, row, column, ROWS, COLUMNS, DEPTH)
    square = tl.fma(products, -2.0, norms)
    same = height(row, column, square, symmetric) == 0
    canceled = tl.max((has_canceled(square, norms) & ~same).to(tl.int32)) > 0
    return tl.where(same | (square < 0.0), 0.0 * square, square), phase, canceled  # NaN stays


@triton.jit(do_not_specialize=["row_tiles", "splits", "steps", "symmetric"])
def radial_matmul_kernel(
    points: Points,
    split: SplitPoints,  # left out for narrow points and for float64
    values: Matrix,  # [T, C, m], aligned
    parts: Matrix,  # [T · splits, n, C]
    row_tiles: tl.int32,
    splits: tl.int32,
    steps: tl.int32,
    symmetric: tl.int32,
    FORMULA: tl.constexpr,
    NARROW: tl.constexpr,
    OUTPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    task, part, row_tile = coordinates(splits, row_tiles)
    row, m = row_tile * ROWS, points.x2.rows >> 4
    given = transposed(aligned(values, task))
    total = tl.zeros((ROWS, OUTPUTS), parts.start.dtype.element_ty)
    first, last = share(part, steps, m, COLUMNS)
    for step in tl.range(first, last, disable_licm=True):  # hoisted addresses would spill
        column = tl.cast(step, tl.int64) * COLUMNS
        if NARROW:
            square, phase = by_differences(points, task, row, column, ROWS, COLUMNS)
            total += times_values(square, phase, given, column, m, FORMULA, OUTPUTS, PRECISION)
        else:
            square, phase, canceled = expanded_squares(
                points, split, task, row, column, symmetric, ROWS, COLUMNS, DEPTH
            )
            if canceled:
                for across in tl.range(0, COLUMNS, NEAR_STEP, disable_licm=True):
                    j = column + across
                    few = by_differences(points, task, row, j, ROWS, NEAR_STEP)
                    total += times_values(*few, given, j, m, FORMULA, OUTPUTS, PRECISION)
            else:
                total += times_values(square, phase, given, column, m, FORMULA, OUTPUTS, PRECISION)
    store(contiguous(parts, task * splits + part), row, 0, total)


def gram_times(plan: Plan, points: Points, values: Tensor, formula: str, symmetric: bool) -> Tensor:
    """``[T, m, C]`` to ``[T, n, C]``, for C up to ``OUTPUTS``."""
    x = points.x.start
    (tasks, m, outputs), n = values.shape, x.shape[1]
    plan = plan.at_full_precision()
    tile = PLAIN_TILE
    if plan.precision != "ieee":  # as deep as the card's registers allow the gram's own tiles
        tile = FLOAT32_TILE._replace(
            depth=min(FLOAT32_TILE.depth, plan.tiles["radial/small"].depth)
        )
    if points.takes_pairs():
        split = SplitPoints.of(plan, points, symmetric, None)
    else:
        split = SplitPoints.left_out(x)
    row_tiles = ceil_div(n, tile.rows)
    result_bytes = tasks * n * outputs * values.itemsize
    splits, steps = plan.split(tile, tasks * row_tiles, m, tile.columns, result_bytes)
    parts = values.new_empty(tasks * splits, n, outputs)
    matrices = points, split, matrix(align(values.mT)), matrix(parts)
    counts = row_tiles, splits, steps, int(symmetric)
    options: dict[str, Any] = {"FORMULA": "spectrum" if points.frequencies.columns else formula}
    options |= {"NARROW": points.narrow(), "OUTPUTS": OUTPUTS} | plan.options(tile)
    launch(radial_matmul_kernel, tasks * splits * row_tiles, parts, *matrices, *counts, **options)
    return sum_parts(parts, tasks, outputs)
