"""The middle of each task's points, as ``centered`` in ``covariances/geometry.py`` defines it."""

import triton
import triton.language as tl
from torch import Tensor

from fastvrf._triton.launch import launch
from fastvrf._triton.matrix import (
    Matrix,
    View,
    aligned,
    contiguous,
    coordinates,
    load,
    matrix,
    store,
)
from fastvrf._triton.plan import ceil_div

COLUMNS = 128


@triton.jit
def median(a: tl.tensor, b: tl.tensor, c: tl.tensor) -> tl.tensor:
    """If some are NaN, one of the others."""
    low, high = tl.where((a < b) | (b != b), a, b), tl.where((a > b) | (b != b), a, b)
    high = tl.where((high < c) | (c != c), high, c)
    return tl.where((low > high) | (high != high), low, high)


@triton.jit
def sample(
    x: View, x2: View, k: tl.constexpr, column: tl.tensor, COLUMNS: tl.constexpr
) -> tl.tensor:
    """The k-th of nine points, with NaN for infinity."""
    n = x.rows.to(tl.int64)
    row = (2 * k + 1) * tl.maximum(n, 3) // 18
    own = load(x, tl.minimum(row, n - 1), column, 1, COLUMNS)
    value = tl.where(row < tl.maximum(n, 2), own, load(x2, 0, column, 1, COLUMNS))
    return value + 0.0 * value


@triton.jit
def third(
    x: View, x2: View, k: tl.constexpr, column: tl.tensor, COLUMNS: tl.constexpr
) -> tl.tensor:
    a, b = sample(x, x2, k, column, COLUMNS), sample(x, x2, k + 3, column, COLUMNS)
    return median(a, b, sample(x, x2, k + 6, column, COLUMNS))


@triton.jit(do_not_specialize=["row_tiles", "column_tiles"])
def center_kernel(
    points: Matrix,
    others: Matrix,
    centers: Matrix,  # [T, 1, d]
    row_tiles: tl.int32,
    column_tiles: tl.int32,
    COLUMNS: tl.constexpr,
) -> None:
    task, _, column_tile = coordinates(row_tiles, column_tiles)
    x, x2, column = aligned(points, task), aligned(others, task), column_tile * COLUMNS
    a, b = third(x, x2, 0, column, COLUMNS), third(x, x2, 1, column, COLUMNS)
    middle = median(a, b, third(x, x2, 2, column, COLUMNS))
    store(contiguous(centers, task), 0, column, tl.where(middle == middle, middle, 0.0))


def center(x: Tensor, x2: Tensor) -> Tensor:
    """``[T, 1, d]``, for aligned points."""
    tasks, _, d = x.shape
    result, tiles = x.new_empty(tasks, 1, d), ceil_div(d, COLUMNS)
    matrices = map(matrix, (x, x2, result))
    launch(center_kernel, tasks * tiles, result, *matrices, 1, tiles, COLUMNS)
    return result
