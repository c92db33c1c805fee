"""a b for stored matrices. Unlike ``torch.matmul``, it ignores autocast and the TF32 flags."""

import triton
import triton.language as tl
from torch import Tensor

from fastvrf._triton.arithmetic import dot
from fastvrf._triton.launch import launch
from fastvrf._triton.matrix import (
    Matrix,
    View,
    align,
    aligned,
    coordinates,
    empty_aligned,
    is_stacked,
    load,
    matrix,
    store,
    strided,
    transposed,
)
from fastvrf._triton.plan import Plan, ceil_div
from fastvrf._triton.sums import share, sum_parts


@triton.jit
def operand(m: Matrix, task: tl.tensor, LAYOUT: tl.constexpr) -> View:
    if LAYOUT == "aligned":
        view = aligned(m, task)
    elif LAYOUT == "transposed":
        view = transposed(aligned(m, task))
    else:
        view = strided(m, task)
    return view


@triton.jit(do_not_specialize=["row_tiles", "column_tiles", "splits", "steps", "symmetric"])
def product_kernel(
    a: Matrix,
    b: Matrix,
    parts: Matrix,  # [T · splits, rows, columns]; transposed if b is strided, and so narrow
    row_tiles: tl.int32,
    column_tiles: tl.int32,
    splits: tl.int32,
    steps: tl.int32,
    symmetric: tl.int32,
    A_LAYOUT: tl.constexpr,
    B_LAYOUT: tl.constexpr,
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
    left, right = operand(a, task, A_LAYOUT), operand(b, task, B_LAYOUT)
    total = tl.zeros((ROWS, COLUMNS), parts.start.dtype.element_ty)
    first, last = share(index % splits, steps, left.columns, DEPTH)
    for step in range(first, last):
        k = tl.cast(step, left.columns.dtype) * DEPTH
        a_tile, b_tile = load(left, row, k, ROWS, DEPTH), load(right, k, column, DEPTH, COLUMNS)
        total += dot(a_tile, b_tile, PRECISION)
    if B_LAYOUT == "strided":
        store(transposed(aligned(parts, index)), row, column, total)
    else:
        store(aligned(parts, index), row, column, total)


def product(plan: Plan, a: Tensor, b: Tensor, symmetric: bool = False) -> Tensor:
    """``[T, n, k]`` times ``[T, k, m]``. If b is aᵀ, ``symmetric`` halves the work and is exact."""
    (tasks, n, k), m = a.shape, b.shape[2]
    if tasks > 1 and b.stride(0) == 0 and is_stacked(a) and not symmetric:
        # One tall product has less padding than many short ones.
        return product(plan, a.view(1, tasks * n, k), b[:1]).view(tasks, n, m)
    swap = n <= m and n <= plan.tiles["product/small"].columns
    return _multiply(plan, b.mT, a.mT, symmetric).mT if swap else _multiply(plan, a, b, symmetric)


def _multiply(plan: Plan, a: Tensor, b: Tensor, symmetric: bool) -> Tensor:
    (tasks, n, k), m = a.shape, b.shape[2]
    narrow = m <= plan.tiles["product/small"].columns
    tile = plan.tiles["product/small" if narrow else "product/large"]
    a_layout, a = _vectors(a)
    if narrow:
        b_layout = "strided"  # little of the traffic, and seldom aligned: not worth a copy
    elif symmetric:
        b_layout, b = "aligned" if a_layout == "transposed" else "transposed", a
    elif a_layout == "transposed":
        b_layout, b = "aligned", align(b)  # to transpose both is rare: spare the compilation
    else:
        b_layout, b = _vectors(b)
    tiles = ceil_div(n, tile.rows), ceil_div(m, tile.columns)
    busy = tiles[0] * (tiles[1] + 1) // 2 if symmetric else tiles[0] * tiles[1]
    splits, steps = plan.split(tile, tasks * busy, k, tile.depth, tasks * n * m * a.itemsize)
    rows, columns = (m, n) if narrow else (n, m)
    parts = empty_aligned(a, tasks * splits, rows, columns)
    matrices = matrix(a), matrix(b), matrix(parts)
    arguments = *matrices, *tiles, splits, steps, int(symmetric), a_layout, b_layout
    programs = tasks * splits * tiles[0] * tiles[1]
    launch(product_kernel, programs, parts, *arguments, **plan.at_full_precision().options(tile))
    total = sum_parts(parts, tasks, columns, symmetric)
    return total.mT if narrow else total


def _vectors(tensor: Tensor) -> tuple[str, Tensor]:
    """The tensor or its transpose, aligned, whichever is nearer to that already."""
    if tensor.stride(1) == 1 and tensor.stride(2) != 1:
        return "transposed", align(tensor.mT)
    return "aligned", align(tensor)
