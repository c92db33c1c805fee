"""a bᵀ for matrices that are stored as float16 pairs: large grams, and many outputs."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastvrf._triton.halves import multiply, paired
from fastvrf._triton.launch import launch
from fastvrf._triton.matrix import (
    Matrix,
    aligned,
    contiguous,
    coordinates,
    matrix,
    optional,
    store,
)
from fastvrf._triton.plan import Plan, ceil_div
from fastvrf._triton.split import FACTOR, term
from fastvrf._triton.sums import share, sum_parts


@triton.jit(do_not_specialize=["row_tiles", "column_tiles", "splits", "steps", "symmetric"])
def pair_product_kernel(
    a: Matrix,
    b: Matrix,
    b_terms: Matrix,  # optional
    parts: Matrix,  # [T · splits, rows, columns]
    scale: tl.float64,
    row_tiles: tl.int32,
    column_tiles: tl.int32,
    splits: tl.int32,
    steps: tl.int32,
    symmetric: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    index, row_tile, column_tile = coordinates(row_tiles, column_tiles)
    row, column = row_tile * ROWS, column_tile * COLUMNS
    if (symmetric != 0) & (column >= row + ROWS):  # the sum mirrors the lower triangle
        return
    task = index // splits
    left, right = paired(a, task), paired(b, task)
    STEP: tl.constexpr = 4 * DEPTH if PRECISION == "fast" else 2 * DEPTH  # the same bytes
    first, last = share(index % splits, steps, left.columns, STEP)
    first, last = first.to(left.columns.dtype) * STEP, last.to(left.columns.dtype) * STEP
    total = multiply(left, right, row, column, first, last, ROWS, COLUMNS, STEP, PRECISION)
    factors = term(contiguous(b_terms, task), column, COLUMNS, FACTOR)
    factors = tl.where(b_terms.rows > 0, factors, 1.0)
    total = total * tl.full((), scale, tl.float32) * factors[None, :]
    store(aligned(parts, index), row, column, total)


def pair_product(
    plan: Plan, a: Tensor, b: Tensor, scale: float, b_terms: Tensor | None = None
) -> Tensor:
    """scale · a bᵀ, ``[T, n, m]``. If b is a, it takes half the work and is exactly symmetric."""
    parts = partial_products(plan, a, b, scale, b_terms)
    return sum_parts(parts, len(a), b.shape[1], symmetric=b is a)


def partial_products(
    plan: Plan, a: Tensor, b: Tensor, scale: float, b_terms: Tensor | None = None
) -> Tensor:
    """The parts of that sum, ``[T · splits, n, m or more]``. If b is a, their lower triangles."""
    (tasks, n, width), m, tile = a.shape, b.shape[1], plan.tiles["pair_product"]
    tiles, symmetric = (ceil_div(n, tile.rows), ceil_div(m, tile.columns)), b is a
    busy = tiles[0] * (tiles[1] + 1) // 2 if symmetric else tiles[0] * tiles[1]
    step = (4 if plan.precision == "fast" else 2) * tile.depth
    splits, steps = plan.split(tile, tasks * busy, width // 2, step, 4 * tasks * n * m)
    parts = a.new_empty(tasks * splits, n, 4 * ceil_div(m, 4), dtype=torch.float32)
    matrices = matrix(a), matrix(b), optional(b_terms, parts), matrix(parts)
    arguments = *matrices, scale, *tiles, splits, steps, int(symmetric)
    programs = tasks * splits * tiles[0] * tiles[1]
    launch(pair_product_kernel, programs, parts, *arguments, **plan.options(tile))
    return parts
