"""Powers of two that put the columns of the draws into like units, before they become pairs."""

import triton
import triton.language as tl
from torch import Tensor

from fastvrf._triton.halves import exponent_of, powers
from fastvrf._triton.launch import launch
from fastvrf._triton.matrix import Matrix, aligned, contiguous, coordinates, load, matrix, store
from fastvrf._triton.plan import ceil_div

GIVEN_UP = tl.constexpr(12)  # of a row's 17 spare bits, the most that the balance may use
ROWS, COLUMNS = 128, 16
PART_ROWS = 1024  # the draws that one program reads


@triton.jit(do_not_specialize=["parts", "column_tiles", "part_rows", "merging"])
def balance_kernel(
    source: Matrix,  # the draws, aligned; if merging, the parts' statistics [T, parts, 3 · d]
    result: Matrix,  # [T, 2, d]; with several parts, their statistics
    parts: tl.int32,
    column_tiles: tl.int32,
    part_rows: tl.int32,
    merging: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A column's statistics are its finite peak, and the sum and count of its exponents."""
    task, part, column_tile = coordinates(parts, column_tiles)
    rows, target, column = aligned(source, task), contiguous(result, task), column_tile * COLUMNS
    width = column_tiles * COLUMNS  # of each statistic
    peaks = tl.zeros((ROWS, COLUMNS), tl.float32)
    exponents = tl.zeros((ROWS, COLUMNS), tl.float32)
    counts = tl.zeros((ROWS, COLUMNS), tl.float32)
    first = part * part_rows
    for row in range(first, tl.minimum(first + part_rows, rows.rows), ROWS):
        size = tl.abs(load(rows, row, column, ROWS, COLUMNS))
        size = tl.where(size < float("inf"), size, 0.0)
        peaks = tl.maximum(peaks, size)
        if merging != 0:
            exponents += load(rows, row, width + column, ROWS, COLUMNS)
            counts += load(rows, row, 2 * width + column, ROWS, COLUMNS)
        else:
            exponents += exponent_of(size).to(tl.float32)
            counts += (exponent_of(size) > 0).to(tl.float32)
    peak, total, count = tl.max(peaks, 0), tl.sum(exponents, 0), tl.sum(counts, 0)
    if parts > 1:
        store(target, part, column, peak[None, :])
        store(target, part, width + column, total[None, :])
        store(target, part, 2 * width + column, count[None, :])
    else:
        excess = exponent_of(peak) - (total / tl.maximum(count, 1.0)).to(tl.int32)
        power, inverse = powers(peak, tl.minimum(excess // 2, GIVEN_UP))
        store(target, 0, column, power[None, :])
        store(target, 1, column, inverse[None, :])


def balance(draws: Tensor) -> Tensor:
    """``[T, 2, d]``: a power of two for each column's size, and its inverse.

    Points times the first and draws times the second have the same product, and no column of
    either is lost for being measured in other units than the rest. The size lies halfway from
    the finite peak to the geometric mean, so that an outlier costs each side half its bits.
    """
    tasks, count, d = draws.shape
    tiles, parts = ceil_div(d, COLUMNS), ceil_div(count, PART_ROWS)

    def run(source: Tensor, result: Tensor, pieces: int, rows: int) -> Tensor:
        merging = int(source is not draws)
        arguments = matrix(source), matrix(result), pieces, tiles, rows, merging, ROWS, COLUMNS
        launch(balance_kernel, tasks * pieces * tiles, result, *arguments, num_warps=4)
        return result

    source = draws
    if parts > 1:
        source = run(draws, draws.new_empty(tasks, parts, 3 * tiles * COLUMNS), parts, PART_ROWS)
    return run(source, draws.new_empty(tasks, 2, d), 1, source.shape[1])
